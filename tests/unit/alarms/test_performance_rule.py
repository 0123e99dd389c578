"""The rule for measured quality, on labels that are late, selected, corrected or missing."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from latentwatch.alarms.performance import (
    LabelRule,
    PerformanceState,
    end_performance,
    measured_quality,
    update_performance,
    with_labels,
)
from latentwatch.data.sources import batch_from
from support.scored import loans, quality_of

WINDOW = 256


@pytest.fixture(scope="module")
def model():
    return quality_of(loans(12_000, seed=0))


@pytest.fixture(scope="module")
def rule(model):
    return LabelRule(model.estimator.baseline, "v1", 100_000, "run-")


def labelled(model, rows):
    batch = batch_from(model.schema, rows)
    windows = [batch[start : start + WINDOW] for start in range(0, len(batch), WINDOW)]
    records = model.records(windows, 0, 0, 60.0 * np.arange(len(windows)))
    return with_labels(records, rows.repaid.to_numpy(float))


@pytest.fixture(scope="module")
def healthy(model):
    return labelled(model, loans(100_000, seed=1))


def flipped(rows, share, start=0, stop=None):
    rows = rows.copy()
    labels = rows["label"][start:stop]
    labels[:] = np.where(np.random.default_rng(0).random(len(labels)) < share, 1 - labels, labels)
    return rows


def run(rule, rows, at_once=5000):
    state, changes = PerformanceState(), []
    for start in range(0, len(rows), at_once):
        state, changed = update_performance(state, rule, rows[start : start + at_once])
        state = msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=PerformanceState)
        changes += changed
    return state, changes


def arriving(rows, positives, negatives):
    """Return the rows in the order of their labels' arrival. The delays are in rows."""
    due = rows["row"] + np.where(rows["label"] == 1, positives, negatives)
    return rows[np.argsort(due, kind="stable")[: np.isfinite(due).sum()]]


@pytest.mark.parametrize("delays", [(0, 0), (0, 30_000), (30_000, 0), (0, np.inf), (np.inf, 0)])
def test_a_healthy_model_opens_nothing_whatever_the_delay_of_each_outcome(rule, healthy, delays):
    assert run(rule, arriving(healthy, *delays))[1] == []


def test_a_drop_of_five_points_opens_one_incident_soon_and_it_resolves(rule, healthy):
    accuracy = rule.baseline.task.reference["accuracy"]
    state, (opened, resolved) = run(rule, flipped(healthy[:20_000], 0.05 / (2 * accuracy - 1), 5120, 10_240))

    assert (opened.id, opened.kind, opened.severity, opened.slice) == ("run-p1", "performance", "critical", None)
    assert 20 <= opened.opened_window < 20 + 1500 / WINDOW
    assert opened.opened_at == 60 * opened.opened_window
    assert opened.summary.startswith(f"measured accuracy {accuracy:.2f} → ")
    assert opened.performance["accuracy"].high < accuracy
    assert (resolved.id, resolved.ending, state.incidents) == (opened.id, "recovered", [])
    assert resolved.resolved_window >= 40


def test_the_result_does_not_depend_on_how_many_labels_come_at_once(rule, healthy):
    rows = flipped(healthy[:4000], 0.1, 1000)

    assert run(rule, rows, 37) == run(rule, rows, 4000)


def test_a_drop_is_found_from_positives_alone_and_says_that_they_are_not_typical(rule, healthy):
    _, (opened,) = run(rule, arriving(flipped(healthy[:12_000], 0.1, 5000), 0, np.inf))

    assert "not typical of the traffic" in opened.summary
    assert "not typical" in opened.performance["accuracy"].note


def test_a_drop_is_found_soon_among_older_labels_that_come_out_of_order(rule, healthy):
    rows = flipped(healthy[:60_000], 0.3, 30_000, 40_000)
    delays = np.random.default_rng(0).exponential(20_000, len(rows))
    rows = arriving(rows, delays, delays)
    # Until 400 labels have come from after the change, four in five of those that arrive are still older.
    _, changes = run(rule, rows[: np.flatnonzero(rows["row"] >= 30_000)[400]], 64)

    assert [one.is_open for one in changes] == [True]
    assert changes[0].began_window >= 29_000 // WINDOW


@pytest.mark.parametrize("kept", [(0, 1), (0,), (1,)])
def test_the_ratios_for_random_labels_have_a_mean_of_one_in_other_traffic_and_for_either_class(model, rule, kept):
    rows, baseline = labelled(model, loans(30_000, seed=4, spread=0.6)), rule.baseline
    positive = np.where(rows["decision"] == 1, 1 - rows["expected"], rows["expected"])
    rows["label"] = np.random.default_rng(0).random(len(rows)) < positive
    rows, groups = rows[np.isin(rows["label"], kept)], len(baseline.noise.weights)
    exact = replace(baseline.noise, offsets=np.zeros(groups), errors=np.zeros(groups), weights=np.ones(groups))
    ratios = np.exp(exact.evidence(baseline.statistics, rows, np.full(len(rows), len(kept) == 2), np.array(15.0)))

    assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / len(ratios) ** 0.5)
    assert ratios.std() > 0.01


def test_a_change_in_the_mix_of_labels_is_found_from_a_random_tenth_of_them(rule, healthy):
    rows, rng = healthy.copy(), np.random.default_rng(0)
    rows["label"][rng.random(len(rows)) < 0.25] = 1

    assert [one.kind for one in run(rule, rows[rng.random(len(rows)) < 0.1])[1]] == ["performance"]


def test_a_drop_in_one_slice_names_it_and_does_not_mask_a_later_drop_everywhere(model, rule):
    rows = loans(12_000, seed=2)
    rows.loc[(rows.region == "east") & (rows.index % 4 == 0), "repaid"] ^= 1
    _, (first, second) = run(rule, flipped(labelled(model, rows), 0.15, 8000))

    assert (first.slice, second.slice) == ({"region": "east"}, None)
    assert first.summary.startswith("region = east: measured accuracy")
    assert second.opened_window >= 8000 // WINDOW


def test_easier_traffic_opens_nothing_and_harder_traffic_does(model, rule):
    assert run(rule, labelled(model, loans(20_000, seed=3, spread=1.5)))[1] == []
    assert len(run(rule, labelled(model, loans(3000, seed=3, spread=0.6)))[1]) == 1


def test_corrected_labels_replace_the_wrong_ones_and_resolve_their_incident(rule, healthy):
    right = healthy[:2048]
    state, (opened,) = run(rule, flipped(right, 0.5, 1024))
    state, (resolved,) = update_performance(state, rule, right[:0], right[1024:], now=(9, 600.0))

    assert (resolved.id, resolved.resolved_window, resolved.resolved_at) == (opened.id, 9, 600.0)
    assert state.labelled == right.tobytes()


def test_a_withdrawn_label_and_a_row_without_a_prediction_do_not_count(rule, healthy):
    rows, withdrawn = healthy[:100].copy(), healthy[:10].copy()
    rows["value"][90:], withdrawn["label"] = np.nan, np.nan
    state = update_performance(run(rule, rows)[0], rule, rows[:0], withdrawn).state

    assert state.rows["row"].tolist() == list(range(10, 90))


def test_another_model_ends_the_incident_and_ids_are_not_used_again(rule, healthy):
    rows = flipped(healthy[:1000], 0.5)
    state, (opened,) = run(rule, rows)
    _, (ended, again) = update_performance(msgspec.structs.replace(state, version="old"), rule, rows, now=(5, None))

    assert (ended.id, ended.ending, again.id) == (opened.id, "replaced", "run-p2")
    assert [one.ending for one in end_performance(state, (5, None), "removed").changes] == ["removed"]


def test_measured_intervals_cover_the_true_metric_nine_times_in_ten(rule, healthy):
    task, samples = rule.baseline.task, np.split(healthy, 100)
    truth = measured_quality(task, healthy)
    measured = [measured_quality(task, rows) for rows in samples]

    assert truth["accuracy"].estimate == pytest.approx(((healthy["value"] >= 0.5) == healthy["label"]).mean())
    for metric, true in truth.items():
        covered = np.mean([one[metric].low <= true.estimate <= one[metric].high for one in measured])
        assert covered == pytest.approx(0.9, abs=3 * (0.09 / len(samples)) ** 0.5)
