"""Test the rule on verdicts alone, as images, signals, plain detectors and format-1 references give them."""

import msgspec

from latentwatch.alarms import AlarmState, ScoredWindow, evaluate, reset, update_alarm
from latentwatch.alarms.budget import FalseAlarmBudget
from latentwatch.alarms.rule import MAX_OPEN
from latentwatch.alarms.upgrade import state_from_format_1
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


def test_a_fixed_fault_resolves_while_the_next_one_opens():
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


def test_a_small_shift_that_lasts_is_a_warning():
    shifted = verdict(CALM, levels=MeanShifts(("x",), (0.8,), (0.3,), (0.1,)))
    assert [episode[:2] for episode in episodes([shifted] * 60)] == [("x", "warning")]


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


def format_1_state(**fields):
    pace = {"windows": 3.0, "seconds": 9.0, "latest": None}
    state = {
        "pace": pace,
        "pressure": 0.0,
        "began": None,
        "strongest": None,
        "leans": [],
        "calm": 0.0,
        "incident": None,
    }
    return state_from_format_1(state | fields)


def test_a_sum_that_format_1_stored_goes_on():
    run = windows(verdict(one, {"x": 2 * one}) for one in [CALM] * 3 + [STRONG] * 10 + [CALM] * 10)
    state = format_1_state(pressure=0.6, began=[3, None], strongest=msgspec.to_builtins(run[3]))
    changes = evaluate(state, run[4:], FalseAlarmBudget()).changes
    assert [(one.id, one.began_window, one.resolved_window) for one in changes] == [("4", 3, None), ("4", 3, 17)]


def test_an_incident_that_format_1_stored_is_critical_and_resolves_under_its_id():
    times = {"began_window": 3, "began_at": None, "opened_window": 4, "opened_at": None, "unusual_window": 3}
    figures = {"reference": "v", "rows": 100, "score": 8.0, "p_value": 1e-8, "effect": 1.0, "summary": "x: moved"}
    incident = {"id": "old-4", **times, **figures, "features": [{"name": "x", "score": 16.0}], "unusual_rows": []}
    run = windows(verdict(one, {"x": 2 * one}) for one in [CALM] * 3 + [STRONG] * 10 + [CALM] * 10)
    (change,) = evaluate(format_1_state(pressure=1.0, incident=incident), run[8:], FalseAlarmBudget()).changes
    assert (change.id, change.severity, change.kind, change.resolved_window) == ("old-4", "critical", "data", 17)
