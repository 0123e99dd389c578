"""A feed that sends at most one row in each `max_window_age`."""

import time

import numpy as np
import pytest

import latentwatch
from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate
from latentwatch.service.runtime.harness import LocalReceiver, LocalService, wait_for
from support.serving import cheap_reference, gauges, post, verdicts

MAX_AGE = 0.05


@pytest.fixture(scope="module")
def table():
    return latentwatch.fit(gauges(2000, 0), flow="identity", projections=8)


@pytest.fixture(scope="module")
def site(tmp_path_factory, table):
    folder = tmp_path_factory.mktemp("slow")
    table.save(folder / "models" / "table")
    cheap_reference(gauges(1000, 0), detector="klod").save(folder / "models" / "klod")
    cheap_reference(gauges(1200, 0), segment=3, window=8).save(folder / "models" / "signal")
    with (
        LocalReceiver() as receiver,
        LocalService(folder / "models", folder, f"--max-window-age={MAX_AGE}s", f"--webhook={receiver.url}") as service,
    ):
        yield service, receiver


# KLOD needs 3 × 2 + 2 rows for two columns, and the signal needs two segments of three rows.
@pytest.mark.parametrize(("name", "fewest"), [("table", 2), ("klod", 8), ("signal", 6)])
def test_single_rows_wait_until_they_can_be_judged_and_then_page(site, name, fewest):
    service, receiver = site
    for row in range(3 * fewest):
        post(service, name, gauges(1, row, shift=1000))
        time.sleep(1.5 * MAX_AGE)  # The row is now old enough to close its window.
        wait_for(lambda: service.get(name)["pending_rows"] < fewest, "the window to close")
    assert [(one["rows"], one["status"]) for one in verdicts(service, name)] == [(fewest, "judged")] * 3
    paged = ("drift.started", name)
    wait_for(lambda: paged in [(one["type"], one["data"]["monitor"]) for one in receiver.events], "the page", 60)


def test_a_healthy_slow_feed_stays_quiet_for_a_year(table):
    """Fifty rows a day make a window of two rows about every hour."""
    tested = table.test_many(gauges(2 * 25 * 365, 1).to_numpy().reshape(-1, 2, 2))
    windows = (ScoredWindow(window=i, time=i * 86_400 / 25, verdict=one) for i, one in enumerate(tested))
    assert evaluate(AlarmState(), windows, FalseAlarmBudget()).incidents == []
    assert np.mean([one.drift for one in tested]) < 2 * table.manifest.alpha
