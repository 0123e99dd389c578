"""Put faults into synthetic tables, and check the incidents that the symptom statistics open."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from scipy.signal import lfilter

from latentwatch.alarms import AlarmState, ScoredWindow, update_alarm
from latentwatch.alarms.budget import FalseAlarmBudget
from latentwatch.detection.symptoms.calendar import DAY, HOUR
from latentwatch.detection.symptoms.sensitivity import smallest_shifts
from support.symptoms import CALM, WINDOW, during, fit, incidents_of, scored, table

ROWS = 40 * WINDOW


def trips(rows, rng):
    distance = rng.choice(np.arange(100.0, 3000, 37), rows)
    return {
        "distance": distance,
        "minutes": distance / 8 + 30 + rng.normal(0, 10, rows),
        "age": rng.normal(40, 12, rows).round(),
        "score": rng.beta(2, 6, rows),
        "refund": rng.lognormal(size=rows) * (rng.random(rows) < 0.05),
        "flag": (rng.random(rows) < 0.02) * 1.0,
        "carrier": rng.choice(np.array(["AA", "UA", "WN", "HA"], object), rows, p=[0.5, 0.445, 0.05, 0.005]),
        "model": np.full(rows, "a", object),
    }


@pytest.fixture(scope="module")
def model():
    return fit(trips(10_000, np.random.default_rng(0)))


@pytest.fixture
def live():
    return trips(ROWS, np.random.default_rng(1))


def changed(live, column, cells, rows):
    return live | {column: np.where(rows, cells, live[column])}


FAULTS = {
    "unit": ("distance", lambda cells, rng: cells * 1.609, "distance × 1.6"),
    "gross unit": ("age", lambda cells, rng: cells * 60, "age × "),
    "offset": ("score", lambda cells, rng: cells + 0.15, "score × "),
    "stuck": ("age", lambda cells, rng: cells[0], "age: repeats the value before it"),
    "default": ("score", lambda cells, rng: np.where(rng.random(ROWS) < 0.3, 0.25, cells), "score: "),
    "nulls": ("minutes", lambda cells, rng: np.where(rng.random(ROWS) < 0.2, np.nan, cells), "minutes: missing in 0%"),
    "null text": ("carrier", lambda cells, rng: np.full(ROWS, None), "carrier: missing in 0% → 100%"),
}


@pytest.mark.parametrize(("column", "fault", "words"), FAULTS.values(), ids=FAULTS)
def test_a_clear_fault_is_one_critical_incident_after_two_windows(model, live, column, fault, words):
    cells = fault(live[column], np.random.default_rng(2))
    (incident,) = incidents_of(scored(model, changed(live, column, cells, during(ROWS, 10, 25))))
    assert (incident.severity, incident.began_window, incident.opened_window) == ("critical", 10, 11)
    assert (incident.features[0].name, incident.slice, incident.resolved_window) == (column, None, 27)
    assert incident.summary.startswith(words)


def test_a_later_cause_opens_its_own_incident_and_each_resolves(model, live):
    live = changed(live, "minutes", live["minutes"] * 60, during(ROWS, 5, 9) | during(ROWS, 16, 20))
    incidents = incidents_of(scored(model, changed(live, "age", np.nan, during(ROWS, 9))))
    episodes = [(one.features[0].name, one.opened_window, one.resolved_window) for one in incidents]
    assert episodes == [("minutes", 6, 11), ("age", 10, None), ("minutes", 17, 22)]


def test_three_hundred_columns_are_one_incident():
    rng = np.random.default_rng(0)
    wide = fit({f"x{j}": rng.normal(size=2000) for j in range(300)})
    live = {f"x{j}": rng.normal(size=ROWS) + during(ROWS, 5, 25) for j in range(300)}
    (incident,) = incidents_of(scored(wide, live))
    assert (incident.opened_window, incident.resolved_window) == (6, 27)
    assert not any("×" in one.change for one in incident.features), "a shift from a mean of zero is no factor"


@pytest.mark.parametrize("column", ["distance", "score"])
def test_a_creep_is_not_critical(model, column):
    live = trips(100 * WINDOW, np.random.default_rng(1))
    live[column] = live[column] + np.linspace(0, 2, 100 * WINDOW) * live[column].std()
    assert not [one for one in incidents_of(scored(model, live)) if one.severity == "critical"]


def test_rounding_half_precision_and_half_a_mile_are_healthy(model, live):
    halved = {name: live[name].astype(np.float16).astype(float) for name in ("distance", "minutes", "score", "refund")}
    for change in halved, {"score": live["score"].round(2)}, {"distance": live["distance"] + 0.5}:
        assert not incidents_of(scored(model, live | change))


def test_a_rare_value_that_dies_opens_an_incident(model, live):
    (incident,) = incidents_of(scored(model, changed(live, "flag", 0, during(ROWS, 5, 30))))
    assert incident.findings[0].subject.symptom == "absent"
    assert incident.features[0].name == "flag"
    assert not incident.is_open


@pytest.mark.parametrize("factor", [1.609, np.nan])
def test_a_fault_in_one_slice_names_it(model, live, factor):
    faulty = changed(live, "distance", live["distance"] * factor, during(ROWS, 10) & (live["carrier"] == "WN"))
    (incident,) = incidents_of(scored(model, faulty))
    assert (incident.slice, incident.features[0].name) == ({"carrier": "WN"}, "distance")
    assert incident.summary.startswith("carrier = WN: distance")


def test_a_fault_in_one_slice_resolves_after_it_is_fixed(model, live):
    faulty = changed(live, "distance", live["distance"] * 1.609, during(ROWS, 10, 25) & (live["carrier"] == "WN"))
    (incident,) = incidents_of(scored(model, faulty))
    assert 25 < incident.resolved_window < 25 + 6 + 3


def test_a_canary_is_compared_with_the_rest(model, live):
    canary = (np.random.default_rng(2).random(ROWS) < 0.2) & during(ROWS, 3)
    live = changed(changed(live, "model", "b", canary), "score", 2 * live["score"], canary & during(ROWS, 20))
    incident = incidents_of(scored(model, live))[-1]
    assert (incident.slice, incident.features[0].name) == ({"model": "b"}, "score")


def test_a_healthy_canary_differs_from_the_rest_in_no_column():
    def rows(count, share, rng):
        numbers = {f"x{j}": np.where(rng.random(count) < 0.1 * j, np.nan, rng.normal(size=count)) for j in range(6)}
        return numbers | {"model": np.where(rng.random(count) < share, "b", "a").astype(object)}

    rng = np.random.default_rng(0)
    incidents = incidents_of(scored(fit(rows(5000, 0, rng)), rows(1000 * WINDOW, 0.2, rng)))
    assert [(one.features[0].name, one.slice) for one in incidents] == [("model", None)]


def test_a_healthy_column_is_not_shown_for_its_partners_fault(model, live):
    (incident,) = incidents_of(scored(model, changed(live, "minutes", live["minutes"] * 100, during(ROWS, 10))))
    assert [feature.name for feature in incident.features] == ["minutes"]
    assert [finding.subject.column for finding in incident.findings] == ["minutes"]


def test_two_faults_that_begin_together_are_both_shown(model, live):
    live = changed(live, "minutes", live["minutes"] + 25, during(ROWS, 10))  # Only its relation shows so small a shift.
    (incident,) = incidents_of(scored(model, changed(live, "age", np.nan, during(ROWS, 10))))
    assert [feature.name for feature in incident.features][:1] == ["age"]
    assert "minutes" in [feature.name for feature in incident.features]


def test_a_context_column_explains_the_others():
    def sales(rows, share, rng):
        north = rng.random(rows) < share
        return {"price": rng.normal(size=rows) + 3 * north, "region": np.where(north, "north", "south").astype(object)}

    rng = np.random.default_rng(0)
    reference, live = sales(5000, 0.3, rng), sales(ROWS, 0.9, rng)
    assert incidents_of(scored(fit(reference), live))
    assert not incidents_of(scored(fit(reference, context=["region"]), live))


def hourly(days, rate, rng, first_day=20_000):
    """Return rows at `rate` an hour, whose load follows the time of day and whose weather wanders."""
    hours = np.sort(rng.random(days * 24 * rate)) * days * 24
    weather = lfilter([0.3], [1, -0.95], rng.normal(size=days * 24))[hours.astype(int)].round(1)
    load = 2 * np.sin(hours / 24 * 2 * np.pi) + rng.normal(size=len(hours))
    return {"hour": hours // 1 % 24, "weather": weather, "load": load}, first_day * DAY + hours * HOUR


def test_tripled_traffic_is_healthy():
    rng = np.random.default_rng(0)
    daily = fit(*hourly(90, 5, rng), ordered=True)
    live, times = hourly(40, 15, rng, 20_090)
    assert daily.thinning(table(live, times)[:WINDOW]) in (2, 3)
    assert not incidents_of(scored(daily, live, times))


@pytest.mark.parametrize("has_times", [True, False])
def test_a_clock_that_is_moved_by_six_hours_is_named(has_times):
    rng = np.random.default_rng(0)
    (reference, times), (live, live_times) = hourly(90, 5, rng), hourly(32, 5, rng, 20_090)
    daily = fit(reference, times if has_times else None, ordered=True)
    live = changed(live, "hour", (live["hour"] + 6) % 24, during(len(live_times), 10))
    (incident,) = incidents_of(scored(daily, live, live_times if has_times else None))
    assert (incident.features[0].name, incident.severity, incident.opened_window) == ("hour", "critical", 12)


def test_healthy_windows_of_changing_size_are_quiet(model):
    rng = np.random.default_rng(3)
    sizes = np.repeat(rng.choice([3, 10, 40, WINDOW, 500], 60), 10)
    rows = table(trips(sizes.sum(), rng))
    measured = model.measure([rows[end - size : end] for size, end in zip(sizes, sizes.cumsum(), strict=True)])
    assert not incidents_of(
        ScoredWindow(window=i, time=None, verdict=replace(CALM, symptoms=one)) for i, one in enumerate(measured)
    )


def test_a_looser_budget_sees_smaller_steps(model, live):
    def named(budget):
        shifted = (changed(live, "age", live["age"] + 4, during(ROWS, first)) for first in range(5, 35, 2))
        found = (incidents_of(scored(model, rows), budget) for rows in shifted)
        # A level that stays far from the reference gets a warning under any budget, so only steps are counted.
        return sum(any(one.severity == "critical" for one in some) for some in found)

    assert named(FalseAlarmBudget.parse(100)) > named(FalseAlarmBudget.parse(10**9))


def test_the_state_survives_json_at_every_window(model, live):
    live = changed(changed(live, "flag", 0, during(ROWS, 3)), "age", np.nan, during(ROWS, 20, 30))
    kept, stored = AlarmState(), AlarmState()
    for window in scored(model, live):
        (kept, changes), (stored, same) = (
            update_alarm(kept, window, FalseAlarmBudget()),
            update_alarm(stored, window, FalseAlarmBudget()),
        )
        stored = msgspec.json.decode(msgspec.json.encode(stored), type=AlarmState)
        assert (stored, same) == (kept, changes)
    assert kept.open


def test_the_promised_shift_of_each_column_is_named(model, live):
    reference = trips(10_000, np.random.default_rng(0))
    for column, shift in smallest_shifts(model, table(reference), FalseAlarmBudget().windows).items():
        faulty = changed(live, column, live[column] + shift * reference[column].std(), during(ROWS, 10))
        incident = next(one for one in incidents_of(scored(model, faulty)) if one.severity == "critical")
        assert incident.opened_window < 16
        assert column in [feature.name for feature in incident.features[:2]]


@pytest.mark.parametrize(("stations", "rate", "stride"), [("abcd", 15, 1), ("abcd", 40, 3), ("abc", 40, 4)])
def test_thinning_keeps_every_station_of_those_that_report_in_turn(stations, rate, stride):
    rng = np.random.default_rng(0)

    def readings(first_day, days, rate):
        count = days * 24 * rate
        columns = {"station": np.resize(np.array(list(stations), object), count), "load": rng.normal(size=count)}
        return columns, first_day * DAY + np.arange(count) // len(stations) * len(stations) * HOUR / rate

    model, live = fit(*readings(0, 30, 6), ordered=True), readings(30, 6, rate)
    assert model.thinning(table(*live)[:WINDOW]) == stride
    assert not incidents_of(scored(model, *live))
