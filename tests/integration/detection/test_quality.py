"""A reference that knows the model's prediction and label, from `fit` to the incidents of `check`."""

import json
from dataclasses import astuple, replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import latentwatch
from latentwatch.alarms import AlarmState, FalseAlarmBudget, evaluate
from latentwatch.backtest import replay, replay_batches
from latentwatch.cli.commands import app
from latentwatch.core.errors import BadInput
from latentwatch.core.results import Feature, Verdict
from latentwatch.core.verdict_encoding import decode_verdicts, encode_verdicts
from latentwatch.data.schema import Column
from latentwatch.data.sources import batch_from
from latentwatch.detection import refit
from latentwatch.detection.quality import QualityModel
from support.samples import customers
from support.scored import loans, quality_of

WINDOW = 250


@pytest.fixture(scope="module")
def reference():
    return latentwatch.fit(loans(8000, seed=0), WINDOW, flow="whiten", prediction="score", label="repaid")


def traffic(rows, seed, **changes):
    return loans(rows, seed, **changes).drop(columns="repaid")


def first_incident(reference, changed):
    return replay(reference, pd.concat([traffic(10 * WINDOW, seed=9), changed], ignore_index=True)).incidents[0]


@pytest.mark.parametrize("change", [{}, {"south": 0.9}, {"spread": 0.6}])
def test_estimates_follow_the_truth_from_scores_that_are_wrong_in_one_group(reference, change):
    rows = loans(100 * WINDOW, seed=1, **change)
    true = ((rows.score >= 0.5) == rows.repaid).to_numpy().reshape(-1, WINDOW).mean(1)
    model = reference.fitted.quality
    batch = batch_from(model.schema, rows.drop(columns="repaid"))
    found = [one["accuracy"] for one in model.estimate([batch[i : i + WINDOW] for i in range(0, len(batch), WINDOW)])]

    # The reference has 1,600 rows from the south, so its own error there is up to 0.011.
    assert np.mean([one.estimate for one in found]) == pytest.approx(true.mean(), abs=0.025)
    covered = np.mean([one.low <= value <= one.high for one, value in zip(found, true, strict=True)])
    assert covered >= 0.9 - 3 * 0.03
    assert (
        np.mean([one.high - one.low for one in found]) < 1.5 * 3.29 * (true.mean() * (1 - true.mean()) / WINDOW) ** 0.5
    )
    assert not change or abs(true.mean() - found[0].reference) > 0.04


def test_a_regression_is_estimated_where_its_errors_depend_on_an_input():
    rows = loans(9000, seed=0).assign(score=lambda rows: 10 + rows.income)
    noise = np.random.default_rng(1).normal(size=len(rows)) * np.where(rows.region == "south", 3, 1)
    model = quality_of(rows.assign(repaid=rows.score + noise))
    (found,) = model.estimate([batch_from(model.schema, rows[rows.region == "south"])])

    assert found["mae"].low < 3 * (2 / np.pi) ** 0.5 < found["mae"].high < 1.2 * found["mae"].low
    assert found["rmse"].low < 3 < found["rmse"].high


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows.assign(income=rows.income + 10), "outside what the labelled reference covers"),
        (lambda rows: rows.assign(region="abroad"), "outside"),
        (lambda rows: rows.assign(debt=np.nan), "outside"),
        (lambda rows: rows.assign(score=rows.score.to_numpy()[::-1]), "outside"),
        (lambda rows: rows.assign(score=np.nan), "100% of the rows have no prediction"),
    ],
)
def test_no_estimate_is_made_outside_the_labelled_reference(reference, change, words):
    performance = reference.test(change(traffic(WINDOW, seed=1))).performance

    assert list(performance) == ["accuracy", "roc_auc", "f1"]
    assert all(one.estimate is one.low is one.high is None and words in one.note for one in performance.values())


def test_no_estimate_is_made_for_a_gross_fault_in_a_column_that_the_estimates_do_not_read(reference):
    batch, model = batch_from(reference.manifest.schema, traffic(WINDOW, seed=1)), reference.fitted.quality
    gross = [
        Verdict(rows=WINDOW, reference="", gross=True, features=(Feature(name, 9, "x"),)) for name in ("noise", "text")
    ]

    assert [one.performance["f1"].estimate is None for one in model.add_to(gross, [batch] * 2)] == [False, True]


def test_windows_that_are_estimated_together_have_the_estimates_that_they_have_alone(reference):
    model, rows = reference.fitted.quality, traffic(700, seed=1)
    rows.loc[[*range(300, 310), *range(600, 700)], "score"] = np.nan
    batch = batch_from(model.schema, rows)
    windows = [batch[:100], batch[100:200], batch[600:], batch[300:410], batch[:0], batch[200:], batch[5:6]]

    for window, together in zip(windows, model.estimate(windows), strict=True):
        for metric, alone in model.estimate([window])[0].items():
            assert astuple(together[metric]) == pytest.approx(astuple(alone))


def test_a_saved_model_opens_if_a_note_on_a_column_names_an_option():
    rows = loans(1000, seed=0)
    model = quality_of(rows.assign(income=rows.income.abs().mask(rows.index % 20 == 0, 99999)))

    assert any("give missing=" in column.note for column in model.schema.columns)
    assert QualityModel.from_array(model.to_array()).schema == model.schema


def test_the_label_is_neither_needed_nor_read_in_traffic(reference):
    rows = loans(WINDOW, seed=1)
    forms = rows, rows.assign(repaid="anything"), rows.drop(columns="repaid").to_numpy().tolist()

    assert "repaid" not in reference.manifest.schema.monitored
    assert all(reference.test(form) == reference.test(rows.drop(columns="repaid")) for form in forms)


def test_a_saved_reference_and_a_stored_verdict_keep_the_estimates(reference, tmp_path):
    reference.save(tmp_path)
    verdict = latentwatch.load(tmp_path).test(traffic(WINDOW, seed=1))
    (stored,) = decode_verdicts(encode_verdicts([verdict]))

    assert verdict.performance == stored.performance == reference.test(traffic(WINDOW, seed=1)).performance
    assert stored.model == verdict.model


@pytest.mark.parametrize("left_out", [None, "income"])
def test_a_refit_on_unlabelled_rows_still_estimates_and_knows_what_the_labels_cover(reference, left_out):
    manifest, rows = reference.manifest, traffic(1000, seed=1).assign(region="abroad")
    columns = tuple(Column(one.name, "ignored") if one.name == left_out else one for one in manifest.schema.columns)
    manifest = replace(manifest, schema=manifest.schema.replace(columns=columns), detector="god1ks")  # It is quick.
    refitted = refit(manifest, batch_from(manifest.schema, rows), quality=reference.fitted.quality)
    before, after = (one.test(traffic(WINDOW, seed=2)).performance["accuracy"] for one in (reference, refitted))

    assert refitted.manifest.task == reference.manifest.task
    assert after.estimate == pytest.approx(before.estimate, abs=0.02 if left_out else 0)
    assert refitted.test(rows[:WINDOW]).performance["accuracy"].estimate is None


def test_an_incident_says_what_a_real_shift_costs(reference):
    incident = first_incident(reference, traffic(6 * WINDOW, seed=1, south=0.9))
    accuracy = incident.performance["accuracy"]

    assert f"accuracy about {accuracy.reference:.2f} → {accuracy.estimate:.2f}" in incident.summary
    assert accuracy.estimate < accuracy.reference - 0.03


def test_a_broken_input_that_the_model_ignores_has_no_effect_and_stays_critical(reference):
    incident = first_incident(reference, traffic(6 * WINDOW, seed=1).assign(noise=np.nan))

    assert incident.severity == "critical"
    assert incident.summary.endswith("no effect expected, as the prediction hardly depends on noise")


@pytest.mark.parametrize("broken", [np.nan, 0.0, lambda rows: rows.income + 0.5, lambda rows: rows.income * 1000])
def test_a_broken_input_that_the_model_uses_is_never_called_harmless(reference, broken):
    rows = traffic(6 * WINDOW, seed=1).assign(income=broken)
    incident = first_incident(reference, rows.assign(score=0.5 + np.tanh(2 * rows.income.fillna(0) - rows.debt) / 2))

    assert incident.severity == "critical"
    assert "the prediction depends strongly on income" in incident.summary
    assert "is unknown" in incident.summary or "if the change is real" in incident.summary
    assert "no effect" not in incident.summary


def test_a_prediction_alone_is_watched_more_keenly_than_the_same_column_as_an_input():
    def rows(count, seed):
        return traffic(count, seed).assign(score=lambda rows: rows.income + 0.3 * rows.noise)[["income", "score"]]

    reference = latentwatch.fit(rows(2000, 0), WINDOW, flow="whiten", prediction="score")
    moved = rows(6 * WINDOW, 2).assign(score=lambda rows: rows.score + 0.16)  # This is 0.15 standard deviations.
    run = replay(reference, pd.concat([rows(10 * WINDOW, 1), moved]))
    unnamed = [replace(one, verdict=replace(one.verdict, model=None)) for one in run.windows]
    verdict = reference.test(rows(WINDOW, 3).assign(income=np.nan))

    assert "critical" in [one.severity for one in run.incidents]
    assert "critical" not in [one.severity for one in evaluate(AlarmState(), unnamed, FalseAlarmBudget()).incidents]
    assert verdict.performance is None
    assert "the prediction depends strongly on it" in verdict.features[0].change


def test_a_reference_without_a_prediction_has_no_model_of_it(churn):
    verdict = churn.test(customers(100, seed=1))

    assert churn.fitted.quality is churn.manifest.task is verdict.model is verdict.performance is None


@pytest.fixture(scope="module")
def worse():
    rows = loans(16 * WINDOW, seed=1)
    return rows.assign(repaid=rows.repaid ^ ((rows.index >= 8 * WINDOW) & (rows.index % 6 == 0)))


def test_check_opens_an_incident_on_a_file_whose_labels_show_a_drop(reference, worse, tmp_path):
    reference.save(tmp_path / "loans")
    worse.to_csv(tmp_path / "rows.csv", index=False)
    command = ["check", "loans", str(tmp_path / "rows.csv"), "--models", str(tmp_path)]
    text = CliRunner().invoke(app, [*command, "--report", str(tmp_path / "report.html")])
    last = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout.splitlines()[-1])

    assert text.exit_code == 1
    assert "measured accuracy" in text.stdout
    assert "measured accuracy" in (tmp_path / "report.html").read_text()
    assert (last["alarm"], [one["kind"] for one in last["incidents"]]) == (True, ["performance"])
    assert last["performance"]["accuracy"]["low"] < last["performance"]["accuracy"]["estimate"]
    assert "model" not in last


def test_a_batch_with_labels_is_measured_in_any_order_of_its_rows(reference, worse):
    (healthy,) = replay_batches(reference, [worse[: 8 * WINDOW].sort_values("score")])
    (hurt,) = replay_batches(reference, [worse[8 * WINDOW :].sort_values("repaid")])

    assert (healthy.incidents, [one.kind for one in hurt.incidents]) == ([], ["performance"])


def test_labels_stay_with_their_rows_when_a_file_is_sorted_by_time(worse):
    def shuffled_with_times(rows):
        return rows.assign(at=pd.date_range("2024-01-01", periods=len(rows), freq="s")).sample(frac=1, random_state=0)

    timed = latentwatch.fit(
        shuffled_with_times(loans(2000, 0)), WINDOW, "god1ks", "whiten", time="at", prediction="score", label="repaid"
    )
    rows = replay(timed, shuffled_with_times(worse)).performance.rows

    assert timed.manifest.task.reference["accuracy"] > 0.75
    assert rows["label"].tolist() == worse.repaid[-len(rows) :].tolist()


def test_a_label_that_cannot_be_read_is_refused_with_its_row(reference):
    rows = loans(WINDOW, seed=1).astype({"repaid": object})
    rows.loc[17, "repaid"] = "soon"

    with pytest.raises(BadInput, match="row 17, column 'repaid'"):
        replay(reference, rows)
