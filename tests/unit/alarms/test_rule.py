import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import poisson

from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate
from latentwatch.alarms.budget import WindowRate
from latentwatch.core.errors import BadInput
from latentwatch.core.results import Verdict

CALM, STRONG = -1.7, 8.0


def windows(evidence, **fields):
    fields = {"rows": 100, "reference": "v", "effect": 1.0, **fields}
    return [ScoredWindow(window=i, time=None, verdict=Verdict(evidence=e, **fields)) for i, e in enumerate(evidence)]


def episodes(evidence, budget=None, **fields):
    alarm_run = evaluate(AlarmState(), windows(evidence, **fields), budget or FalseAlarmBudget())
    return [(one.began_window, one.opened_window, one.resolved_window) for one in alarm_run.incidents]


@pytest.mark.parametrize(
    ("evidence", "fields", "expected"),
    [
        ([CALM, 1000, CALM, CALM], {}, []),
        ([CALM] * 3 + [STRONG] * 10 + [CALM] * 10, {}, [(3, 4, 17)]),
        ([STRONG] * 5 + [CALM] * 2 + [STRONG] * 5, {}, [(0, 1, None)]),
        (([STRONG] * 3 + [CALM] * 7) * 2, {}, [(0, 1, 7), (10, 11, 17)]),
        ([STRONG, CALM] * 10, {}, [(0, 4, None)]),
        ([0.5] * 20, {}, [(0, 7, None)]),
        ([STRONG] * 2 + [CALM] * 9, {"weight": 0.5}, []),
        ([CALM] * 5, {"gross": True, "weight": 0.05}, [(0, 2, None)]),
        ([STRONG] * 50, {"effect": 0.03}, []),
        ([STRONG] * 50, {"status": "too_small"}, []),
    ],
)
def test_episodes(evidence, fields, expected):
    assert episodes(evidence, **fields) == expected


@pytest.mark.parametrize("correlation", [0, 0.6])
def test_healthy_windows_stay_within_the_budget(correlation):
    noise = np.random.default_rng(0).normal(scale=np.sqrt(1 - correlation**2), size=100_000)
    evidence = lfilter([1], [1, -correlation], noise) - 1.5
    weight = (1 - correlation) / (1 + correlation)
    assert 0 < len(episodes(evidence, FalseAlarmBudget.parse(200), weight=weight)) <= poisson.ppf(0.999, 100_000 / 200)
    assert len(episodes(evidence, weight=weight)) <= poisson.ppf(0.999, 1)


def test_a_drift_at_the_edge_of_detection_does_not_flap():
    assert len(episodes(np.random.default_rng(1).normal(0.1, size=3000))) == 1


def test_a_quiet_night_of_tiny_windows_does_not_resolve_an_incident():
    day = windows([STRONG] * 5, rows=256, effect=0.6) + windows([CALM] * 24, rows=5)
    assert len(evaluate(AlarmState(), day * 3, FalseAlarmBudget()).changes) == 1


@given(st.lists(st.floats(-4, 10), max_size=60), st.integers(0, 60))
def test_the_result_does_not_depend_on_batches_or_restarts(evidence, cut):
    scored = windows(evidence)
    whole, first = (evaluate(AlarmState(), some, FalseAlarmBudget()) for some in (scored, scored[:cut]))
    stored = msgspec.json.decode(msgspec.json.encode(first.state), type=AlarmState)
    second = evaluate(stored, scored[cut:], FalseAlarmBudget())
    assert (first.changes + second.changes, second.state) == (whole.changes, whole.state)
    assert [change.is_open for change in whole.changes] == [i % 2 == 0 for i in range(len(whole.changes))]


@pytest.mark.parametrize(
    ("budget", "gap", "expected"),
    [
        (None, 600, 100_000),
        (None, 1, 30 * 86_400),
        ("7d", 60, 7 * 1440),
        ("5,000", 1, 5000),
        ("1y", 86_400, 365),
    ],
)
def test_a_budget_in_time_follows_the_rate_of_windows(budget, gap, expected):
    window_rate = WindowRate()
    for window in range(5000):
        window_rate = window_rate.after(1e9 + window * gap)
    assert FalseAlarmBudget.parse(budget).in_windows(window_rate) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("text", ["soon", "0d", "-5", "3"])
def test_a_bad_budget_is_refused(text):
    with pytest.raises(BadInput, match="false_alarm_every"):
        FalseAlarmBudget.parse(text)
