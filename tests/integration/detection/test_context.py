"""Test how a reference uses the calendar, context columns and slices, through the public functions."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

import latentwatch
from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate
from latentwatch.core.errors import BadInput
from latentwatch.core.results import Verdict
from latentwatch.core.verdict_encoding import decode_verdicts, encode_verdicts
from latentwatch.data.schema import Batch, Column, Schema
from latentwatch.data.sources import batch_from
from latentwatch.detection import refit
from latentwatch.detection.reference.symptom_models import SymptomModels
from latentwatch.fit_options import FitOptions
from support import ROOT

WINDOW, ROWS_A_DAY = 48, 96
QUICK = {"window": WINDOW, "flow": "whiten", "projections": 8}


def shop(first_day, days, seed, rate=1):
    """Return rows with a daily cycle and quiet weekends. A window holds half a day, so the cycle does not cancel."""
    rng, count = np.random.default_rng(seed), days * ROWS_A_DAY * rate
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(first_day + np.arange(count) / (ROWS_A_DAY * rate), unit="D")
    at = at.round("s")
    visits = 2 * np.sin(at.hour / 24 * 2 * np.pi) - 3 * (at.day_of_week >= 5) + rng.normal(size=count)
    return pd.DataFrame({"at": at, "hour": at.hour, "visits": visits, "basket": rng.normal(size=count)})


def regions(count, seed, north=0.5):
    rng = np.random.default_rng(seed)
    region, store = rng.choice(["north", "south"], count, p=[north, 1 - north]), rng.integers(30, size=count)
    rows = pd.DataFrame({"Region": region, "store": [f"s{one}" for one in store]})
    return rows.assign(price=rng.normal(size=count), items=rng.integers(1, 9, count))


def windows_of(rows):
    return [rows[start : start + WINDOW] for start in range(0, len(rows) - WINDOW + 1, WINDOW)]


def incidents(reference, rows):
    return opened(reference.test_many(windows_of(rows)))


def opened(verdicts):
    windows = [ScoredWindow(window=number, time=None, verdict=one) for number, one in enumerate(verdicts)]
    return [one for one in evaluate(AlarmState(), windows, FalseAlarmBudget()).changes if one.is_open]


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timed")
    latentwatch.fit(shop(0, 56, seed=0), time="at", **QUICK).save(folder)
    return latentwatch.load(folder, "cpu")


@pytest.fixture(scope="module")
def regional():
    return latentwatch.fit(regions(3000, seed=0), context="region", slices=["STORE"], **QUICK)


def test_a_column_that_restates_the_time_is_only_checked_against_it(timed):
    live = shop(56, 7, seed=1)
    assert (timed.manifest.whole_row_skips, incidents(timed, live)) == (("hour",), [])
    assert "hour" not in [one.name for one in timed.test(live[:WINDOW]).features]
    (incident,) = incidents(timed, live.assign(hour=(live.hour + 6) % 24))
    assert (incident.severity, incident.features[0].name) == ("critical", "hour")


def weekly(first_day, days, seed):
    """Return eight windows a day, so that a weekend is a clean step for a monitor that does not know the day."""
    rng, count = np.random.default_rng(seed), days * 8 * WINDOW
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(first_day + np.arange(count) / (8 * WINDOW), unit="D")
    return pd.DataFrame({"at": at.round("s"), "load": rng.normal(size=count) - 3 * (at.day_of_week >= 5)})


def test_healthy_rows_without_a_time_are_no_step():
    reference, live = latentwatch.fit(weekly(0, 28, seed=0), time="at", **QUICK), weekly(28, 14, seed=1)
    row = np.arange(len(live))
    window = row // WINDOW
    assert incidents(reference, live.drop(columns="at")) == []
    for has_time in window < 20, window < 50, window >= 50, window // 10 % 2 == 0, row % 3 > 0, row % 3 == 0:
        assert incidents(reference, live.assign(at=live["at"].where(has_time))) == []


def test_losing_the_time_in_summer_is_no_step():
    """Over a few days, a season moves too slowly to be noise for the model without times, yet its level differs."""
    rng, days = np.random.default_rng(0), np.arange(92_000) / 100
    heat = rng.normal(size=len(days)) - 2 * np.cos(days / 365.25 * 2 * np.pi)
    batch = replace(Batch.of_numbers(heat[:, None]), times=days * 86_400)
    schema, options = Schema(columns=(Column("heat", "number"),)), FitOptions(window=WINDOW)
    models, live = SymptomModels.fit(schema, batch[: -40 * WINDOW], options, ordered=True), batch[-40 * WINDOW :]
    windows = [replace(one, times=None) if number >= 20 else one for number, one in enumerate(windows_of(live))]
    verdicts = [Verdict(rows=WINDOW, reference="", evidence=-3, symptoms=one) for one in models.measure(windows)]
    assert opened(verdicts) == []
    unmarked = [replace(one, symptoms=replace(one.symptoms, without_times=False)) for one in verdicts]
    assert [one.severity for one in opened(unmarked)] == ["critical"]


def test_a_fault_is_still_found_in_rows_without_a_time(timed):
    live = shop(56, 14, seed=3).drop(columns="at")
    live.loc[20 * WINDOW :, "basket"] += 1
    first = incidents(timed, live)[0]
    assert (first.severity, first.features[0].name, 20 <= first.opened_window < 26) == ("critical", "basket", True)


def test_busier_traffic_is_thinned_but_its_rows_keep_their_count_and_numbers(timed):
    window = shop(56, 1, seed=4, rate=3)[:240].assign(basket=lambda rows: rows.basket + 3)
    window.loc[99, "basket"] = 1000
    verdict, thinned = timed.test(window, ids=range(240)), timed.test(window[::3])
    assert (verdict.rows, verdict.score) == (240, thinned.score)
    assert 99 in [one.row for one in verdict.unusual_rows]
    assert all(one.id == str(one.row) for one in verdict.unusual_rows)


def test_a_new_mix_of_a_context_column_is_healthy(regional):
    assert incidents(regional, regions(20 * WINDOW, seed=1, north=0.95)) == []


def test_a_slice_that_was_asked_for_is_measured_and_both_options_survive_a_refit(regional):
    again = refit(regional.manifest, batch_from(regional.manifest.schema, regions(1500, seed=2)))
    for reference in regional, again:
        subjects = reference.test(regions(WINDOW, seed=3)).symptoms.statistics.subjects
        assert ("store", "s0") in {one.slice for one in subjects}
        assert (reference.manifest.context, reference.manifest.slices) == (("Region",), ("store",))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": "nope"}, "context= names 'nope', but the columns are Region, "),
        ({"slices": "nope"}, "slices= names 'nope'"),
        ({"slices": "items"}, "give types={'items': 'category'}"),
        ({"context": "store", "ignore": "store"}, "'store' is left out"),
        ({"context": ["region", "store", "price", "items"]}, "none is left to monitor"),
        ({"context": "region", "window": 4}, "windows of at least 8 rows"),
    ],
)
def test_an_unsuitable_column_is_refused_by_name(options, message):
    with pytest.raises(BadInput, match=message):
        latentwatch.fit(regions(200, seed=0), **options)


def test_the_shift_that_fit_promises_for_each_column_raises_a_critical_alarm(timed):
    shifts, live, report = timed.manifest.smallest_shifts, shop(56, 13, seed=5), " ".join(timed.manifest.outlook)
    assert list(shifts) == ["visits", "basket"]
    for name, shift in shifts.items():
        late = np.arange(len(live)) >= 20 * WINDOW
        found = incidents(timed, live.assign(**{name: live[name] + late * shift * live[name].std()}))
        assert ("critical", name) in [(one.severity, one.features[0].name) for one in found]
        assert repr(name) in report
    assert f"{max(shifts, key=shifts.get)!r}. The monitor is weakest there." in report


def test_only_new_default_references_of_tables_are_rounded_and_have_symptoms(regional):
    rows = regions(WINDOW, seed=4)
    plain = latentwatch.fit(regions(200, seed=0), detector="god2ks", **QUICK)
    old = latentwatch.load(ROOT / "tests/fixtures/format-1/parcels")
    assert [(one.manifest.resolution, one.fitted.symptoms) for one in (plain, old)] == [(0, None)] * 2
    assert regional.test(rows.assign(items=rows["items"] + 1e-4)).score == regional.test(rows).score


def whole_numbers(count, seed):
    rng = np.random.default_rng(seed)
    width = rng.normal(57, 2.2, count)
    width = np.where(rng.random(count) < 0.95, width.round(), width.round(1))
    return pd.DataFrame({"width": width, "flag": rng.random(count).round(), "depth": width + rng.normal(size=count)})


def test_a_tiny_shift_of_tied_values_is_healthy_but_faults_in_that_column_are_seen():
    rows, live = whole_numbers(4000, seed=0), whole_numbers(60 * WINDOW, seed=1)
    reference, spread = latentwatch.fit(rows, **QUICK), rows.std()
    for column, shift in ("width", 0.03), ("width", -0.02), ("flag", 0.03):
        moved = live.assign(**{column: live[column] + shift * spread[column]})
        assert not reference.test(moved).drift
        assert incidents(reference, moved) == []
    filled = live.width.mask(np.random.default_rng(2).random(len(live)) < 0.4, 57.05)
    for fault in filled, 57.05, live.width + 0.5 * spread.width:
        first = incidents(reference, live.assign(width=fault))[0]
        assert (first.severity, "width" in [one.name for one in first.features[:2]]) == ("critical", True)


def test_an_element_of_a_vector_that_restates_the_time_stays_in_the_whole_row_test():
    rows = shop(0, 7, seed=0)
    rows["features"] = rows[["hour", "basket"]].to_numpy().tolist()
    reference = latentwatch.fit(rows.drop(columns="basket"), time="at", **QUICK)
    assert reference.manifest.whole_row_skips == ("hour",)


def test_windows_with_and_without_times_keep_their_own_statistics_for_another_scorer(timed):
    window = shop(56, 1, seed=1)[:WINDOW]
    verdicts = timed.test_many([window, window.drop(columns="at")])
    for sent, received in zip(verdicts, decode_verdicts(encode_verdicts(verdicts)), strict=True):
        np.testing.assert_equal(asdict(received.symptoms), asdict(sent.symptoms))
