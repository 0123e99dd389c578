"""Test changes that both the whole-row test and the symptoms see, through the public functions."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import latentwatch
from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate

WINDOW = 64
QUICK = {"window": WINDOW, "flow": "whiten", "projections": 8}
ROWS = 24 * WINDOW
IS_LATE = np.arange(ROWS) >= 10 * WINDOW


def incidents(reference, rows):
    verdicts = reference.test_many([rows[start : start + WINDOW] for start in range(0, len(rows), WINDOW)])
    windows = [ScoredWindow(window=number, time=None, verdict=one) for number, one in enumerate(verdicts)]
    return evaluate(AlarmState(), windows, FalseAlarmBudget()).incidents


def causes(reference, rows):
    return [(one.features[0].name, one.severity) for one in incidents(reference, rows)]


def sales(count, seed, north=0.3):
    rng = np.random.default_rng(seed)
    is_north = rng.random(count) < north
    return pd.DataFrame(
        {
            "region": np.where(is_north, "north", "south"),
            "price": rng.normal(size=count) + 3 * is_north,
            "wait": rng.normal(size=count) * (1 + 2 * is_north),
            "paid": np.where(rng.random(count) < 0.2 + 0.6 * is_north, "card", "cash"),
            "table": rng.normal(57, 2.2, count).round(),
            "model": "a",
        }
    )


@pytest.fixture(scope="module")
def reference():
    return latentwatch.fit(sales(4000, seed=0), context="region", **QUICK)


def test_a_new_mix_of_the_context_is_healthy_in_the_columns_that_depend_on_it(reference):
    assert causes(reference, sales(3 * ROWS, seed=1, north=np.repeat([0.3, 0.95, 0.02], ROWS))) == []


@pytest.mark.parametrize("column", ["price", "table"])
def test_a_fault_is_found_and_resolves_under_a_new_mix_of_the_context(reference, column):
    live = sales(ROWS, seed=2, north=0.95)
    live.loc[5 * WINDOW : 12 * WINDOW - 1, column] -= 3
    (incident,) = incidents(reference, live)
    assert (incident.features[0].name, incident.severity, incident.is_open) == (column, "critical", False)


@pytest.mark.parametrize("share", [0.1, 0.3])
def test_a_healthy_canary_is_a_warning(reference, share):
    live = sales(ROWS, seed=3)
    live.loc[IS_LATE & (np.random.default_rng(0).random(ROWS) < share), "model"] = "b"
    assert causes(reference, live) == [("model", "warning")]


def test_an_offset_of_tied_values_is_judged_by_its_size(reference):
    live = sales(ROWS, seed=4)
    found = {size: causes(reference, live.assign(table=live.table + size * 2.2)) for size in (0.06, 0.08, 0.13, 0.6)}
    assert (found[0.06], found[0.08], found[0.6]) == ([], [], [("table", "critical")])
    assert found[0.13] in ([], [("table", "warning")])


def test_an_incident_names_a_stuck_value_and_new_values(reference):
    live = sales(ROWS, seed=5)
    assert incidents(reference, live.assign(table=-5))[0].summary.startswith("table: stuck at -5")
    assert "'CA" in incidents(reference, live.assign(paid=live.paid.str.upper()))[0].summary


def test_a_step_in_an_element_of_a_short_vector_is_critical_in_time_order():
    values = lfilter([0.6], [1, -0.8], np.random.default_rng(0).normal(size=(4000 + ROWS, 4)), axis=0)
    values[4000:, 2] += 4 * IS_LATE
    rows = pd.DataFrame({"sensors": values.tolist()})
    fitted = latentwatch.fit(rows[:4000], **QUICK)
    assert (fitted.manifest.order, causes(fitted, rows[4000:])) == ("time", [("sensors[2]", "critical")])
