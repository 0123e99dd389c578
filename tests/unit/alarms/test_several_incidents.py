"""Test the rule on verdicts alone, as images, signals, plain detectors and format-1 references give them."""

import pytest

from latentwatch.alarms import AlarmState, ScoredWindow, reset, update_alarm
from latentwatch.alarms.budget import FalseAlarmBudget
from latentwatch.alarms.rule import MAX_OPEN
from latentwatch.core.results import Feature, MeanShifts, Verdict
from support.symptoms import incidents_of

CALM, STRONG = -1.7, 8.0


def verdict(evidence, scores=None, **fields):
    features = tuple(Feature(*pair) for pair in sorted((scores or {}).items(), key=lambda pair: -pair[1]))
    fields = {"rows": 100, "reference": "v", "effect": 1.0 if evidence > CALM else 0.3, "score": evidence, **fields}
    return Verdict(evidence=evidence, features=features, **fields)


def windows(verdicts):
    return [ScoredWindow(window=i, time=None, verdict=one) for i, one in enumerate(verdicts)]


def episodes(verdicts):
    incidents = incidents_of(windows(verdicts))
    return [(one.features[0].name, one.severity, one.opened_window, one.resolved_window) for one in incidents]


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
def test_one_cause_opens_and_resolves_when_the_first_release_did(evidence, fields, expected):
    incidents = incidents_of(windows(verdict(one, **fields) for one in evidence))
    assert [(one.began_window, one.opened_window, one.resolved_window) for one in incidents] == expected


def test_a_mended_fault_resolves_while_the_next_one_opens():
    first, second = verdict(STRONG, {"hours": 40, "age": 4.5}), verdict(STRONG, {"hours": 1, "plan": 40})
    expected = [("hours", "critical", 6, 11), ("plan", "critical", 10, None)]
    assert episodes([verdict(CALM)] * 5 + [first] * 4 + [second] * 10) == expected


def test_a_column_that_only_followed_another_can_have_its_own_incident():
    first, second = verdict(STRONG, {"hours": 40, "age": 4.5}), verdict(STRONG, {"hours": 4.5, "age": 40})
    expected = [("hours", "critical", 6, 12), ("age", "critical", 10, None)]
    assert episodes([verdict(CALM)] * 5 + [first] * 4 + [second] * 10) == expected


def test_a_step_in_a_column_with_a_warning_is_a_new_critical_incident():
    creep = [verdict(0.5, {"temp": 5}, effect=0.35)] * 30
    step = [verdict(STRONG, {"temp": 30}, effect=2.0)] * 30
    assert episodes(creep + step) == [("temp", "warning", 7, None), ("temp", "critical", 31, None)]


def test_a_column_that_leans_is_a_warning():
    leaning = verdict(CALM, levels=MeanShifts(("x",), (0.8,), (0.3,), (0.1,)))
    assert [episode[:2] for episode in episodes([leaning] * 60)] == [("x", "warning")]


def test_a_fault_in_more_columns_than_a_verdict_lists_is_one_incident():
    assert len(episodes([verdict(STRONG, {f"x{(7 * i + j) % 300}": 20 for j in range(20)}) for i in range(60)])) == 1


def test_the_number_of_open_incidents_is_bounded_and_a_reset_ends_them_all():
    state = AlarmState()
    for window in windows(verdict(STRONG, {f"x{j}": 20 for j in range(i // 8 + 1)}) for i in range(150)):
        state = update_alarm(state, window, FalseAlarmBudget()).state
    assert len(state.open) == MAX_OPEN["critical"]
    state, ended = reset(state, 150, None)
    assert not state.open
    assert [one.ending for one in ended] == ["replaced"] * MAX_OPEN["critical"]
