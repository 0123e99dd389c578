"""Test the two-sided CUSUM of each column's mean."""

import math

import msgspec
import numpy as np
import pytest
from scipy.stats import norm, poisson

from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate
from latentwatch.alarms.column_cusum import EFFECT_FLOOR, ColumnCusum, update_column_cusums
from latentwatch.core.results import MeanShifts, Verdict

NOISE, ERROR = 0.4, 0.1  # The allowance is then 0.3.


def means(shifts, noise=NOISE, error=ERROR):
    count = len(shifts)
    return MeanShifts(tuple("abc"[:count]), tuple(map(float, shifts)), (noise,) * count, (error,) * count)


def follow(series, budget=1000, **scales):
    """Yield the sums after each row of `series`, which has one shift for each column."""
    cusums = ()
    for window, shifts in enumerate(series):
        yield (cusums := update_column_cusums(cusums, means(shifts, **scales), (window, None), budget))


def alarms(series, budget, **scales):
    """Return the windows in which a sum reaches its threshold. All sums start again after each."""
    cusums, found = (), []
    for window, shifts in enumerate(series):
        cusums = update_column_cusums(cusums, means(shifts, **scales), (window, None), budget)
        if cusums and cusums[0].cusum_ratio >= 1:
            cusums = ()
            found.append(window)
    return found


@pytest.mark.parametrize("sign", [1, -1])
def test_a_series_that_was_worked_out_by_hand(sign):
    # The steps are 0.5, 1.5 (capped from 4.25), −0.5, −1.75 and 1.
    states = list(follow(sign * np.array([[0.5], [2.0], [0.1], [-0.4], [0.7]])))
    own = [next((one for one in state if one.sign == sign), None) for state in states]
    assert [one.cusum_ratio * math.log(2000) if one else 0 for one in own] == pytest.approx([0.5, 2, 1.5, 0, 1])
    assert [(one.began[0], one.windows) for one in own if one] == [(0, 1), (0, 2), (0, 3), (4, 1)]
    assert (own[2].shift, own[2].score) == pytest.approx((2.6 / 3, 2.6 / (NOISE * math.sqrt(3))))
    assert [(one.sign, one.cusum_ratio * math.log(2000)) for one in states[3]] == [(-sign, pytest.approx(0.25))]


def test_each_sum_is_the_log_likelihood_ratio_of_the_best_change_point():
    series, budget = np.random.default_rng(0).normal([0.3, -0.3, 0], NOISE, (200, 3)), 1e300
    for window, state in enumerate(follow(series, budget)):
        found = {(one.column, one.sign): one.cusum_ratio * math.log(6 * budget) for one in state}
        for name, column in zip("abc", series[: window + 1].T, strict=True):
            for sign in 1, -1:
                ratios = ((sign * column - ERROR) ** 2 - (sign * column - ERROR - NOISE) ** 2) / (2 * NOISE**2)
                best = max(0, ratios.clip(max=1.5)[::-1].cumsum().max())
                assert found.get((name, sign), 0) == pytest.approx(best, abs=1e-9)
        assert list(found.values()) == sorted(found.values(), reverse=True)


def test_false_alarms_stay_within_the_budget_when_the_reference_is_off_by_its_whole_error():
    series = np.random.default_rng(1).normal([ERROR, -ERROR], NOISE, (30_000, 2))
    assert 0 < len(alarms(series, budget=100)) <= poisson.ppf(0.999, len(series) / 100)


@pytest.mark.parametrize("shift", [0.6, -0.6])
def test_the_delay_is_what_walds_identity_predicts(shift):
    delays = np.diff(alarms(np.random.default_rng(2).normal(shift, NOISE, (10_000, 1)), budget=100_000))
    mean = (abs(shift) - 0.3) / NOISE
    step = norm(mean).expect(lambda value: min(value, 1.5))
    margin = 4 * delays.std() / math.sqrt(len(delays))
    # The sum overshoots by at most one step. Its floor at zero saves it 1 / (2 × step) at most, by Kingman's bound.
    threshold = math.log(200_000)
    assert (threshold - 1 / (2 * step)) / step - margin < delays.mean() < (threshold + 1.5) / step + margin


def test_a_negligible_shift_never_adds_up_however_certain_it_is():
    assert not any(follow([[0.99 * EFFECT_FLOOR]] * 100, noise=1e-4, error=0.0))
    assert alarms([[1.1 * EFFECT_FLOOR]] * 10, 1000, noise=1e-4, error=0.0) == [5]


def test_a_sum_stops_at_its_threshold_so_that_a_long_fault_is_soon_forgotten():
    states = list(follow([[3.0]] * 100 + [[0.0]] * 11))
    assert (states[99][0].cusum_ratio, bool(states[-2]), states[-1]) == (1, True, ())


@pytest.mark.parametrize(("shift", "side"), [(0.8, "above"), (-0.8, "below")])
def test_a_lasting_shift_opens_an_incident_that_no_verdict_would(shift, side):
    shifts = [0.0] * 5 + [shift] * 20 + [0.0] * 40
    verdicts = (Verdict(rows=100, reference="v", evidence=-2.0, levels=means([0, one])) for one in shifts)
    windows = (ScoredWindow(window=i, time=None, verdict=verdict) for i, verdict in enumerate(verdicts))
    (incident,) = evaluate(AlarmState(), windows, FalseAlarmBudget()).incidents
    assert (incident.began_window, incident.opened_window) == (5, 4 + math.ceil(math.log(400_000) / 1.25))
    assert incident.summary == f"b: has stayed about 0.8 s.d. {side} its usual level for 11 windows"
    assert incident.resolved_window >= 24 + 0.85 * math.log(400_000) / 0.75, "the sum must first fall to 15%"


def test_the_stored_keys_are_those_of_format_1():
    cusum = {"column": "a", "sign": 1, "pressure": 0.5, "began": (3, None), "windows": 2, "total": 1.0, "variance": 0.3}
    state = msgspec.convert({"pace": {"windows": 7.0}, "leans": [cusum]}, AlarmState)
    assert (state.window_rate.windows, state.column_cusums[0].cusum_ratio) == (7, 0.5)
    assert msgspec.to_builtins(msgspec.convert(cusum, ColumnCusum)) == cusum
