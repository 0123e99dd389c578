"""Test which sudden changes are critical, and which are only warnings or nothing, from the symptoms alone."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from latentwatch.alarms import ScoredWindow
from latentwatch.core.steps import HISTORY, step_against_ramp
from latentwatch.detection.symptoms.calendar import DAY, HOUR
from support.symptoms import CALM, WINDOW, during, fit, incidents_of, scored

ROWS = 30 * WINDOW


def texts(rng, values, rows, shares=None):
    return rng.choice(np.array(values, object), rows, p=shares)


def orders(rows, rng):
    plan = texts(rng, ["free", "team", "pro"], rows, [0.6, 0.3, 0.1])
    size = rng.normal(size=rows)
    return {
        "size": size,
        "weight": size + 0.2 * rng.normal(size=rows),
        "delay": rng.normal(size=rows),
        "plan": plan,
        "model": np.full(rows, "a", object),
    }


@pytest.fixture(scope="module")
def model():
    return fit(orders(8000, np.random.default_rng(0)))


def severities(model, columns, times=None):
    return [(one.features[0].name, one.severity) for one in incidents_of(scored(model, columns, times))]


def test_a_step_fits_better_than_any_ramp_and_a_ramp_better_than_a_step():
    windows = np.arange(HISTORY, dtype=np.float32)
    for k, length in enumerate((3, 6)):
        ramps = [(windows - start).clip(0) for start in np.arange(0, HISTORY - length - 1.5, 0.7)]
        odds = step_against_ramp(np.stack([windows >= HISTORY - length, *ramps], 1), (3, 6))[k]
        assert odds[0] > 0 > odds[1:].max()


@pytest.mark.parametrize("column", ["size", "weight", "delay"])
def test_a_fast_creep_is_seldom_critical_but_the_same_change_at_once_is(model, column):
    """The creep is 2 standard deviations in 30 windows. Its start is noisy, so one run in four may pass for a step."""
    critical = 0
    for seed in range(4):
        live = orders(ROWS, np.random.default_rng(seed + 1))
        crept = live | {column: live[column] + 2 * np.arange(ROWS) / ROWS}
        critical += any(severity == "critical" for _, severity in severities(model, crept))
    assert critical <= 1
    assert severities(model, live | {column: live[column] + 2 * during(ROWS, 10)}) == [(column, "critical")]


@pytest.mark.parametrize(
    ("column", "share", "severity"),
    [
        ("model", 0.1, "warning"),
        ("model", 0.5, "warning"),
        ("model", 1, "critical"),
        ("plan", 0.1, "warning"),
        ("plan", 0.5, "critical"),
    ],
)
def test_a_new_value_is_critical_only_if_it_takes_over(model, column, share, severity):
    rng = np.random.default_rng(1)
    live = orders(ROWS, rng)
    is_new = during(ROWS, 10) & (rng.random(ROWS) < share)
    assert severities(model, live | {column: np.where(is_new, "new", live[column])}) == [(column, severity)]


def test_a_value_that_is_renamed_is_critical(model):
    live = orders(ROWS, np.random.default_rng(1))
    renamed = np.where(during(ROWS, 10) & (live["plan"] == "pro"), "PRO", live["plan"])
    assert severities(model, live | {"plan": renamed}) == [("plan", "critical")]


def test_a_slice_whose_spread_changes_is_named(model):
    live = orders(ROWS, np.random.default_rng(1))
    wider = np.where(during(ROWS, 10) & (live["plan"] == "pro"), 5 * live["delay"], live["delay"])
    (incident,) = incidents_of(scored(model, live | {"delay": wider}))
    assert (incident.features[0].name, incident.slice) == ("delay", {"plan": "pro"})


def test_a_step_resolves_in_windows_that_are_too_small_for_the_symptoms(model):
    live = orders(10 * WINDOW, np.random.default_rng(1))
    windows = scored(model, live | {"delay": live["delay"] + 3})
    small = [ScoredWindow(window=10 + i, time=None, verdict=replace(CALM, rows=5)) for i in range(40)]
    faulty = [replace(one, verdict=replace(one.verdict, evidence=1.0, effect=3.0)) for one in small[:4]]
    assert incidents_of(windows + faulty)[0].is_open
    assert not incidents_of(windows + small)[0].is_open


def shifts(first_day, days, rng, night=22):
    times = (first_day + np.arange(days * 96) / 96) * DAY
    hour = times // HOUR % 24
    shift = np.where((hour >= night) | (hour < 6), "night", np.where(hour < 14, "early", "late")).astype(object)
    return {"load": rng.normal(size=len(times)), "hour": hour, "shift": shift}, times


def test_a_new_schedule_is_a_warning_and_a_wrong_clock_is_critical():
    rng = np.random.default_rng(0)
    daily = fit(*shifts(0, 60, rng), ordered=True)
    assert severities(daily, *shifts(60, 20, rng, night=18)) == [("shift", "warning")]
    live, times = shifts(60, 20, rng)
    assert [one[1] for one in severities(daily, live, times + 6 * HOUR)] == ["critical"]


def weather(first_day, days, rng):
    day = first_day + np.arange(days * 192) / 192
    heat = -10 * np.cos(day / 365 * 2 * np.pi) + lfilter([0.3], [1, -0.95], rng.normal(size=len(day)))
    return {"heat": heat, "load": rng.normal(size=len(day))}, day * DAY


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("days", [60, 365])
def test_a_stream_may_start_in_another_season(days, has_times):
    rng = np.random.default_rng(0)
    (reference, times), (live, live_times) = weather(365 - days, days, rng), weather(545, 20, rng)
    seasonal = fit(reference, times if has_times else None, ordered=True)
    live_times = live_times if has_times else None
    # Only the longer reference has seen a summer.
    assert severities(seasonal, live, live_times) == [("heat", "warning")] * (days < 365)
    assert severities(seasonal, live | {"load": live["load"] + 1}, live_times)[0] == ("load", "critical")
    later = live | {"heat": live["heat"] - 60 * during(len(live["heat"]), 12)}
    assert severities(seasonal, later, live_times)[-1] == ("heat", "critical")


def test_a_step_at_the_start_is_critical_if_the_stream_follows_the_reference():
    rng = np.random.default_rng(0)
    seasonal, (live, times) = fit(*weather(0, 365, rng), ordered=True), weather(365, 10, rng)
    assert severities(seasonal, live | {"heat": live["heat"] - 15}, times) == [("heat", "critical")]


def test_a_campaign_in_time_order_is_a_warning():
    def calls(retired, rng):
        job = np.where(rng.random(len(retired)) < retired, "retired", "working").astype(object)
        return {"age": rng.normal(40, 10, len(job)) + 12 * (job == "retired"), "job": job}

    rng = np.random.default_rng(0)
    live = calls(np.where(during(ROWS, 10), 0.55, 0.1), rng)
    found = severities(fit(calls(np.full(10_000, 0.1), rng), ordered=True), live)
    assert [severity for _, severity in found] == ["warning"]


def test_a_wandering_column_may_be_rounded_but_not_given_another_unit():
    rng = np.random.default_rng(0)
    knots = (lfilter([0.5], [1, -0.995], rng.normal(size=300 * WINDOW)) + 20).round()
    windy, live = fit({"wind": knots[:-ROWS] * 1.15078}, ordered=True), knots[-ROWS:] * 1.15078
    for decimals in 0, 1, 2:
        assert severities(windy, {"wind": np.where(during(ROWS, 12), live.round(decimals), live)}) == []
    assert [one[0] for one in severities(windy, {"wind": live * np.where(during(ROWS, 12), 1.609, 1)})] == ["wind"]
