"""Check, through the public API, the incidents and the words for streams on which a single sum went wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import latentwatch
from latentwatch.backtest import replay
from latentwatch.data.sources import batch_from
from latentwatch.detection.charts import build_chart_data

WINDOW = 256
CARRIERS = {"UA": 0.5, "DL": 0.405, "AA": 0.08, "VX": 0.015}
BUSY_HOURS = np.array([0] * 5 + [2, 8, 9, 9, 7, 6, 5, 6, 6, 7, 8, 8, 9, 8, 7, 5, 3, 1, 0.5])


def fit(rows, window=WINDOW, **options):
    return latentwatch.fit(rows, window, flow="whiten", projections=16, device="cpu", **options)


def incidents(reference, rows):
    return replay(reference, rows.reset_index(drop=True)).incidents


def during(rows, first, last=10**6, window=WINDOW):
    number = np.arange(len(rows)) // window
    return (first <= number) & (number < last)


def named(incident):
    return {feature.name for feature in incident.features[:2]}


def flights(days, seed, per_day=200, first_day=0):
    """Return departures in time order, with the day's weather and a model's score."""
    rng, count = np.random.default_rng(seed), days * per_day
    hours = rng.choice(24, count, p=BUSY_HOURS / BUSY_HOURS.sum()) + rng.random(count)
    hours = np.sort(24 * rng.integers(days, size=count) + hours)
    weather = lfilter([0.3], [1, -0.95], rng.normal(size=24 * days))[hours.astype(int)]
    carrier = rng.choice(list(CARRIERS), count, p=list(CARRIERS.values()))
    routes = np.random.default_rng(0).uniform(200, 2600, 60).round()
    distance = np.where(carrier == "VX", rng.choice(np.sort(routes)[-4:], count), rng.choice(routes, count))
    logit = -2 + 0.06 * (hours % 24 // 1) + 0.3 * (carrier == "AA") - distance / 8000 + rng.normal(0, 0.15, count)
    return pd.DataFrame(
        {
            "scheduled": pd.Timestamp("2024-01-01") + pd.to_timedelta(24 * first_day + hours, "h").round("min"),
            "carrier": carrier,
            "dest": [f"route {miles:.0f}" for miles in distance],
            "distance": distance,
            "temp": (38 + 8 * weather).round(1),
            "score": 1 / (1 + np.exp(-logit)),
        }
    ).assign(hour=lambda rows: rows.scheduled.dt.hour)


@pytest.fixture(scope="module")
def airline():
    return fit(flights(90, seed=1), time="scheduled")


@pytest.fixture(scope="module")
def spring():
    return flights(40, seed=2, first_day=90)


def people(count, seed):
    rng = np.random.default_rng(seed)
    age = rng.normal(40, 12, count).round()
    return pd.DataFrame(
        {
            "age": age,
            "hours": (30 + age / 4 + rng.normal(0, 9, count)).round(),
            "flag": (rng.random(count) < 0.02) * 1.0,
            "version": rng.choice(["ios", "web", "beta"], count, p=[0.6, 0.35, 0.05]),
            "model": "a",
            "score": rng.beta(6, 20, count),
        }
    )


@pytest.fixture(scope="module")
def census():
    return fit(people(7000, seed=1))


def test_summer_is_a_warning_and_a_later_break_is_a_critical_incident(airline):
    rows = flights(170, seed=3, first_day=90)
    rows["temp"] += np.minimum(np.arange(len(rows)) / (90 * WINDOW), 1) * 40
    broken = during(rows, 100, 120)
    summer, fault = incidents(
        airline, rows.assign(distance=rows.distance.mask(broken), score=rows.score.mask(broken, 0))
    )
    assert (summer.severity, summer.features[0].name, summer.is_open) == ("warning", "temp", True)
    assert (fault.severity, named(fault), fault.kind) == ("critical", {"distance", "score"}, "data")
    assert 100 <= fault.opened_window < 106
    assert 120 <= fault.resolved_window < 126


def test_a_fixed_fault_resolves_and_the_next_one_opens(census):
    rows = people(20 * WINDOW, seed=2)
    rows = rows.assign(hours=rows.hours * np.where(during(rows, 5, 9), 60, 1), age=rows.age.mask(during(rows, 9)))
    assert [(one.features[0].name, one.severity, one.is_open) for one in incidents(census, rows)] == [
        ("hours", "critical", False),
        ("age", "critical", True),
    ]


@pytest.mark.parametrize("start", [0, 20])
@pytest.mark.parametrize(("factor", "shift"), [(1.5, 0), (1, 0.5)])
def test_a_changed_score_is_critical_within_six_windows(airline, spring, start, factor, shift):
    score = spring.score.mask(during(spring, start), factor * spring.score + shift * spring.score.std())
    (incident,) = incidents(airline, spring.assign(score=score))
    assert (incident.severity, incident.features[0].name) == ("critical", "score")
    assert start <= incident.opened_window < start + 6


def test_half_a_mile_is_healthy(airline, spring):
    assert incidents(airline, spring.assign(distance=spring.distance + 0.5)) == []


@pytest.mark.parametrize(("offset", "pages"), [(0.05, False), (0.15, False), (1.05, True)])
def test_an_offset_in_a_column_with_few_values_pages_only_if_it_is_material(offset, pages):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"table": rng.normal(57, 1.5, 9000).round(), "depth": rng.normal(size=9000)})
    live = rows[4000:].assign(table=lambda rows: rows.table + offset * during(rows, 8))
    assert any(one.severity == "critical" for one in incidents(fit(rows[:4000]), live)) == pages


def test_rounded_probabilities_are_healthy():
    logits = np.exp(np.random.default_rng(0).normal(size=(10_000, 4)))
    rows = pd.DataFrame(logits / logits.sum(1, keepdims=True)).add_prefix("p")
    reference = fit(rows[:5000])
    assert incidents(reference, rows[5000:].round(4)) == incidents(reference, rows[5000:].round(6)) == []


def test_a_rare_flag_that_dies_is_an_incident(census):
    (incident,) = incidents(census, people(25_600, seed=3).assign(flag=0.0))
    assert (incident.features[0].name, incident.is_open) == ("flag", True)


def test_traffic_at_three_times_the_rate_of_a_sampled_reference_is_quiet(airline):
    assert incidents(airline, flights(20, seed=4, per_day=600, first_day=90)) == []


@pytest.mark.parametrize("carrier", ["VX", "AA"])
def test_one_carrier_in_kilometres_is_named_with_its_slice(airline, spring, carrier):
    factor = np.where(during(spring, 10) & (spring.carrier == carrier), 1.609, 1)
    (incident,) = incidents(airline, spring.assign(distance=spring.distance * factor))
    assert (incident.features[0].name, incident.slice) == ("distance", {"carrier": carrier})
    assert incident.is_open
    assert incident.summary.startswith(f"carrier = {carrier}: distance")


def test_one_version_that_sends_nulls_is_named_and_drawn_by_itself(census):
    rows = people(20 * WINDOW, seed=4)
    rows["age"] = rows.age.mask((rows.version == "beta") & during(rows, 5))
    run = replay(census, rows)
    (incident,) = run.incidents
    assert (incident.summary, incident.slice) == (
        "version = beta: age: missing in 100% of these rows",
        {"version": "beta"},
    )
    window = batch_from(census.manifest.schema, rows[during(rows, incident.unusual_window)][:WINDOW])
    chart = build_chart_data(census, window, run.windows[incident.unusual_window], incident).comparisons[0]
    assert chart.name == "age (version = beta)"
    assert [(bar.reference, bar.current) for bar in chart.bars if bar.label == "missing"] == [(0, 1)]


@pytest.mark.parametrize("start", [5, 25])
def test_a_canary_whose_score_doubles_is_compared_with_the_rest(census, start):
    rows = people(40 * WINDOW, seed=5)
    canary = (np.random.default_rng(0).random(len(rows)) < 0.1) & during(rows, 5)
    rows = rows.assign(model=np.where(canary, "b", "a"), score=rows.score * (1 + canary * during(rows, start)))
    incident = incidents(census, rows)[-1]
    assert (incident.features[0].name, incident.slice) == ("score", {"model": "b"})


def rentals(first_day, days, seed):
    """Return hourly counts that follow the hour and the weather. The time is only a date."""
    rng, hours = np.random.default_rng(seed), 24 * first_day + np.arange(24 * days)
    date, weather = pd.Timestamp("2023-01-01") + pd.to_timedelta(hours // 24, "D"), rng.normal(size=len(hours))
    temp = 15 + 4 * lfilter([0.3], [1, -0.95], weather) - 3 * np.cos(hours / 24 * 2 * np.pi)
    riders = rng.poisson((5 + 20 * BUSY_HOURS[hours % 24]) * np.exp(temp / 30))
    return pd.DataFrame(
        {"date": date, "season": date.quarter, "hr": hours % 24, "temp": temp.round(1), "riders": riders}
    )


@pytest.mark.parametrize("has_hours", [False, True])
def test_a_clock_that_is_moved_by_six_hours_is_named_within_days(has_hours):
    before, rows = (
        some.assign(date=some.date + pd.to_timedelta(some.hr * has_hours, "h"))
        for some in (rentals(0, 365, seed=1), rentals(365, 60, seed=2))
    )
    moved = rows.assign(hr=(rows.hr + 6 * during(rows, 15, window=48)) % 24)
    (incident,) = incidents(fit(before, 48, time="date"), moved)
    assert (incident.features[0].name, incident.severity) == ("hr", "critical")
    assert 15 <= incident.opened_window <= 17
