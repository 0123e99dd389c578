"""A batch gets one verdict, and an incident for each cause."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import latentwatch
from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate
from latentwatch.alarms.silences import incident_columns
from latentwatch.backtest import join_backtests, replay, replay_batches
from latentwatch.cli.check import check_files
from latentwatch.core.errors import BadInput
from latentwatch.core.monitor_settings import MonitorSettings
from latentwatch.service.notify.watcher import MonitorWatch
from latentwatch.service.store.state import MonitorState
from support import ROOT
from support.samples import autoregressive, broken_customers, customers

HEALTHY = customers(4000, seed=1).sort_values("height", ignore_index=True)
HOUR = 3600


def judged(reference, *batches):
    return join_backtests(replay_batches(reference, batches))


def nulls(frame, share, *columns):
    return frame.assign(**{name: frame[name].where(frame.index >= share * len(frame)) for name in columns})


def changes(run):
    return [
        (one.findings[0].subject.column, one.severity, one.opened_window, one.resolved_window) for one in run.incidents
    ]


def test_a_healthy_file_is_healthy_at_any_size(churn):
    run = judged(churn, HEALTHY, *(customers(rows, seed=rows) for rows in (20, 21, 150, 999, 70_000)))
    assert [(w.verdict.status, w.verdict.drift) for w in run.windows] == [("judged", False)] * 6
    assert (run.windows[-1].verdict.rows, run.windows[-1].verdict.sampled_rows) == (70_000, 50_000)


def test_the_verdict_does_not_depend_on_the_order(churn):
    rows = nulls(HEALTHY, 0.05, "age")
    first, *others = (w.verdict for w in judged(churn, rows, rows[::-1], rows.sample(frac=1, random_state=0)).windows)
    assert first.summary == "age: missing in 0% → 5% of rows"
    assert {(one.score, one.causes, one.unusual_rows) for one in others} == {
        (first.score, first.causes, first.unusual_rows)
    }


@pytest.mark.parametrize(
    ("fault", "summary"),
    [
        (lambda f: f.assign(score=0.25), "score: stuck at 0.25"),
        (lambda f: f.assign(weight=f.weight * 1.6), "weight × 1.6"),
        (lambda f: f.assign(age=f.age.where(f.plan != "d", f.age * 1.6)), "plan = d: age × 1."),
        (lambda f: f.assign(score=f.score.where(f.index % 4 > 0, 0.5)), "score: takes the value of about 0.5"),
        (lambda f: f.assign(plan=f.plan.replace("d", "a")), "plan: 'd' no longer occurs"),
        (lambda f: f.assign(plan=f.plan.where(f.index % 10 > 0, "A")), "plan: 'A' in 0% → 10% of rows"),
        (lambda f: f.assign(plan=f.plan.replace("a", "A")), "plan: 'a' no longer occurs, 'A' in 0% → 5"),
        (lambda f: f.iloc[[0] * 500], "one row is repeated 500 times in 500 rows"),
        (lambda f: nulls(f, 0.3, "age", "score"), "missing in 0% → 30% of rows; "),
    ],
)
def test_one_fault_makes_one_critical_incident(churn, fault, summary):
    (incident,) = judged(churn, fault(HEALTHY)).incidents
    assert incident.severity == "critical"
    assert summary in incident.summary


def test_each_cause_has_its_own_incident_until_a_batch_lacks_it(churn):
    one = nulls(HEALTHY, 0.2, "age")
    run = judged(churn, one.assign(weight=one.weight * 1.6), one, HEALTHY.assign(age=HEALTHY.age * 12), HEALTHY)
    assert sorted(changes(run)) == [("age", "critical", 0, 2), ("age", "critical", 2, 3), ("weight", "critical", 0, 1)]


def test_an_incident_names_every_column_so_that_a_silence_of_some_hides_no_other():
    def table(rows, seed):
        return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 8)), columns=list("abcdefgh"))

    reference = latentwatch.fit(table(500, 0), order="shuffle", flow="whiten", projections=10, window=50)
    six, seven = (nulls(table(500, 1), 0.3, *columns) for columns in ("abcdef", "abcdefg"))
    run = judged(reference, six, six, seven, seven, six)
    named = [(one.opened_window, "".join(sorted(incident_columns(one)))) for one in run.incidents]
    assert named == [(0, "abcdef"), (2, "abcdefg")]


def test_a_small_change_warns_and_pages_once_it_jumps(churn):
    run = judged(churn, *(nulls(HEALTHY, share, "age") for share in (0.015, 0.015, 0.3, 0.3, 0)))
    assert changes(run) == [("age", "warning", 0, 4), ("age", "critical", 2, 4)]


def test_batches_and_streams_leave_each_others_incidents_open(churn):
    bad, good = (w.verdict for w in judged(churn, nulls(HEALTHY, 0.2, "score"), HEALTHY).windows)
    calm, broken = (
        [w.verdict for w in replay(churn, rows(1200, seed=2)).windows] for rows in (customers, broken_customers)
    )
    verdicts = [bad, *calm, *broken, good]
    windows = (ScoredWindow(window=i, time=None, verdict=verdict) for i, verdict in enumerate(verdicts))
    of_batch, of_stream = changes(evaluate(AlarmState(), windows, FalseAlarmBudget()))
    assert of_batch == ("score", "critical", 0, 25)
    assert (of_stream[0], of_stream[3]) == ("age", None)


def test_a_reference_in_time_order_allows_for_its_own_wandering(tmp_path):
    series = pd.DataFrame(autoregressive(12_000, np.random.default_rng(0)), columns=list("abc"))
    latentwatch.fit(series[:6000], order="time", window=64, flow="whiten", projections=10).save(tmp_path)
    reference, later = latentwatch.load(tmp_path), series[6000:]
    days = [later[start : start + 300].sort_values("a") for start in range(0, 6000, 300)]
    run = judged(
        reference, *days, later.sort_values("b"), days[0].assign(c=1.5), nulls(days[1].reset_index(drop=True), 0.2, "b")
    )
    assert changes(run) == [("c", "critical", 21, 22), ("b", "critical", 22, None)]


def test_a_few_rows_of_an_unseen_category_do_not_break_an_exact_relation():
    def grades(levels):
        noise = np.random.default_rng(len(levels)).normal(size=len(levels))
        return pd.DataFrame({"grade": [f"g{level}" for level in levels], "years": levels, "noise": noise})

    levels = np.random.default_rng(0).integers(1, 12, 500)
    reference = latentwatch.fit(grades(levels), order="shuffle", flow="whiten", projections=10, window=50)
    (window,) = judged(reference, grades([0, *levels[:19]])).windows
    assert not [one for cause in window.verdict.causes for one in cause.findings if one.subject.symptom != "rows"]


def test_a_reference_of_format_1_judges_batches_too():
    reference = latentwatch.load(ROOT / "tests/fixtures/format-1-inputs/models/tiles")
    (incident,) = judged(reference, np.full((100, *reference.manifest.schema.image), 255, np.uint8)).incidents
    assert incident.severity == "critical"


def test_check_points_a_sorted_file_to_batch_and_takes_several_files_only_with_it(models, tmp_path, caplog, capsys):
    HEALTHY.to_csv(path := str(tmp_path / "a.csv"), index=False)
    options = {"budget": None, "device": "cpu", "as_json": False, "report": None}
    assert check_files(models, "churn", [path], **options)
    assert "sorted by 'height'" in caplog.text
    assert not check_files(models, "churn", [path, path], as_batches=True, **options)
    assert capsys.readouterr().out.count("a.csv: 4,000 rows. Healthy.") == 2
    with pytest.raises(BadInput, match="add --batch"):
        check_files(models, "churn", [path, path], **options)


def test_a_nightly_feed_is_not_silent_between_nights_but_is_when_it_stops():
    """Two trial batches a minute apart would pass for a stream."""
    state = MonitorState(reference="v1", epoch=1, scorer_seen=1.0)
    watch, silent = MonitorWatch(state, MonitorSettings(max_window_age=5), 0), []
    for now in range(60, 200 * HOUR, 60):
        rows, latest = state.rows, state.latest
        if now in (60, 120, 24 * HOUR, 49 * HOUR):
            rows, latest = rows + 100, {"window": 0, "time": now, "sampled_rows": 100}
        state = MonitorState(reference="v1", epoch=1, scorer_seen=1.0, rows=rows, latest=latest, watch=state.watch)
        episodes, started = watch.check(state, now)
        state = MonitorState(reference="v1", rows=rows, latest=latest, watch=episodes)
        silent += [now / HOUR for one in started if one.kind == "silent_feed"]
    assert len(silent) == 1
    assert 49 + 36 <= silent[0] <= 49 + 3 * 25


@pytest.mark.parametrize("as_batches", [False, True])
def test_check_names_a_photo_by_its_file(tmp_path, capsys, as_batches):
    models = ROOT / "tests/fixtures/format-1-inputs/models"
    manifest = latentwatch.load(models / "tiles").manifest
    (photos := tmp_path / "photos").mkdir()
    for number in range(3 * manifest.window):
        Image.fromarray(np.full(manifest.schema.image, 255 - number % 2, np.uint8)).save(photos / f"cat-{number}.png")
    check_files(models, "tiles", [str(photos)], None, "cpu", as_batches=as_batches, as_json=False, report=None)
    assert "Oddest   cat-" in capsys.readouterr().out
