"""When a problem becomes an episode, and when it ends. The rules are given the time, so no test waits."""

import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from latentwatch.alarms.feed import FeedHistory
from latentwatch.alarms.problems import Observation, Problem, ProblemState, update_episodes
from latentwatch.core.monitor_settings import MonitorSettings
from latentwatch.service.notify.watcher import MonitorWatch
from latentwatch.service.store.deployments import LEARNING, Deployment
from latentwatch.service.store.state import ErrorStreak, MonitorState

MINUTE, HOUR, DAY = 60, 3600, 86_400
MONDAY = datetime(2027, 1, 4, tzinfo=UTC).timestamp()
MAX_AGE = 15 * MINUTE
HEALTHY = MonitorState(reference="v1", epoch=1, scorer_seen=1.0)


def episodes(*replicas, seconds, restarts=()):
    """Each replica is a list of the spans in which it sees the problem. Return the times of the starts and ends."""
    state, times = ProblemState(), []
    for now in range(seconds):
        if now == 0 or now in restarts:
            seen = [Observation(now)] * len(replicas)
        for number, spans in enumerate(replicas):
            is_present = any(start <= now < stop for start, stop in spans)
            seen[number] = seen[number].after({"cause": Problem("kind", "")} if is_present else {}, now)
            state, changes = update_episodes(state, seen[number], now)
            times += [now] * len(changes)
    return times


@pytest.mark.parametrize(
    ("replicas", "restarts", "expected"),
    [
        pytest.param([[(10, 69)]], (), [], id="a deployment of under a minute"),
        pytest.param([[(10, 300)]], (), [70, 360], id="a lasting problem"),
        pytest.param([[(10, 300)]] * 3, (), [70, 360], id="three replicas"),
        pytest.param([[(10, 300)], []], (), [70, 355], id="only one replica sees it"),
        pytest.param([[(10, 300)]], (100, 200), [70, 360], id="restarts during it"),
        pytest.param([[(10, 100), (140, 300)]], (100,), [70, 360], id="not seen just after a restart"),
        pytest.param([[(10, 100)]], (40,), [], id="a restart begins the wait again"),
        pytest.param([[(0, 70), (120, 130), (180, 190)]], (), [60, 250], id="short pauses"),
        pytest.param(
            [[(start, start + 100) for start in range(0, 2000, 200)]], (), [60, 160, 260, 360, 460, 2800], id="flapping"
        ),
    ],
)
def test_a_problem_has_one_start_and_one_end(replicas, restarts, expected):
    assert episodes(*replicas, seconds=3000, restarts=restarts) == expected


def watch(snapshots, **options):
    """Look at a monitor once a second. Return each episode's start and end as (time, kind, ending)."""
    state, changes, monitor = ProblemState(), [], None
    for now, snapshot in enumerate(snapshots):
        monitor = monitor or MonitorWatch(snapshot, MonitorSettings(max_window_age=MAX_AGE), MONDAY)
        state, new = monitor.check(replace(snapshot, watch=state), MONDAY + now, **options)
        changes += [(now, one.kind, one.ending) for one in new]
    return changes


def traffic(seconds):
    """Turn each second's requests, a string of "." for good and "x" for refused, into what Redis would hold."""
    snapshot = HEALTHY
    for requests in seconds:
        for request in requests:
            if request == ".":
                snapshot = replace(snapshot, requests=snapshot.requests + 1)
                continue
            last = snapshot.rejected_fault or ErrorStreak(0, snapshot.requests, 0)
            clear_after = max(4 * (snapshot.requests - last.clean), int(0.9 * last.clear_after))
            streak = ErrorStreak(last.run + 1, snapshot.requests, clear_after, expires=float("inf"))
            snapshot = replace(snapshot, rejected=snapshot.rejected + 1, rejected_fault=streak)
        yield snapshot


@pytest.mark.parametrize(
    ("seconds", "started", "resolved"),
    [
        pytest.param(["...", "x", *[""] * 600], None, None, id="one bad request, then nothing"),
        pytest.param(["...", "xxx", *[""] * 600], None, None, id="three at once, then nothing"),
        pytest.param(["...", *["x" * 50] * 45, *["."] * 600], None, None, id="a burst of 45 s"),
        pytest.param(["." * 19 + "x"] * 600, None, None, id="one in twenty"),
        pytest.param([*["."] * 9, "x"] * 60, None, None, id="one in ten, slowly"),
        pytest.param(["...", *["x"] * 200, *["."] * 100], 61, 261, id="all, then fixed"),
        pytest.param(["...", *["x", *[""] * 49] * 5], 101, None, id="all, one in 50 s"),
        pytest.param(["." * 500, "x" * 30, *[""] * 600], 61, None, id="a whole nightly job"),
        pytest.param(["...", *["x."] * 200, *["."] * 100], 62, 264, id="one sender of two"),
        pytest.param([*["." * 49 + "x"] * 500, *["x" * 50] * 100], 560, None, id="a few for long, then all"),
        pytest.param([*["x" * 50] * 200, *["." * 49 + "x"] * 100], 60, 261, id="all, then a few for good"),
    ],
)
def test_refusals_are_an_episode_when_they_are_many_and_last(seconds, started, resolved):
    times = [now for now, _, _ in watch(traffic(seconds))]
    assert times == pytest.approx([one for one in (started, resolved) if one], abs=1)


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({}, None),
        ({"scorer_seen": None}, None),
        ({"scorer_seen": None, "rows": 1}, "no_scorer"),
        ({"scorer_seen": None, "load_error": "damaged", "folder_error": "damaged"}, "no_scorer"),
        ({"folder_error": "damaged"}, "failed_update"),
        ({"reference": LEARNING, "change": Deployment(kind="learn", state="failed", error="a row")}, "learning_failed"),
        ({"change": Deployment(kind="refit", state="failed", error="a row")}, None),
        ({"extra_columns_fault": ErrorStreak(900, 0, 0)}, None),
        ({"scored": 9, "latest": {"window": 7}, "parked": 1, "last_parked": {"window": 8, "time": 0}}, None),
        ({"scored": 9, "latest": {"window": 5}, "parked": 3, "last_parked": {"window": 8, "time": 0}}, "parked_window"),
    ],
)
def test_only_what_blinds_a_monitor_or_undoes_a_deployment_is_told(fields, kind):
    assert watch([replace(HEALTHY, **fields)] * 200) == ([(60, kind, None)] if kind else [])


def test_a_removal_begins_the_wait_again():
    assert watch([HEALTHY] * 50 + [MonitorState()] * 50, error="damaged") == []


def silences(arrivals, until, max_age=MAX_AGE):
    """Return when each silence was first found, in hours from Monday 00:00. The feed is looked at every 5 minutes."""
    feed, rows, found, was_silent = FeedHistory(), 0, [], False
    for now in range(0, int(until), 5 * MINUTE):
        rows += arrivals(now)
        feed = feed.after(rows, MONDAY + now, max_age)
        is_silent = feed.is_silent(rows, MONDAY + now, max_age)
        found += [now / HOUR] * (is_silent and not was_silent)
        was_silent = is_silent
    assert len(feed.gaps) < 20
    return found


def is_weekday(now, zone=0):
    return (now + zone * HOUR) // DAY % 7 < 5


SCHEDULES = {
    "steady": lambda now: True,
    "hourly": lambda now: now % HOUR == 0,
    "nightly, for three hours": lambda now: now % DAY < 3 * HOUR,
    "nightly, once": lambda now: now % DAY == 2 * HOUR,
    "nightly on weekdays": lambda now: now % DAY == 2 * HOUR and is_weekday(now),
    "office hours": lambda now: 9 * HOUR <= now % DAY < 17 * HOUR and is_weekday(now),
    "weekdays in Auckland": lambda now: is_weekday(now, 13),
    "weekdays in Honolulu": lambda now: is_weekday(now, -10),
    "weekdays, with a Monday holiday": lambda now: is_weekday(now) and now // DAY % 14 != 7,
}


@pytest.mark.parametrize("first_day", range(7))
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_feed_that_keeps_its_schedule_is_never_silent_whichever_day_it_begins(name, first_day):
    assert silences(lambda now: now >= first_day * DAY and SCHEDULES[name](now), 23 * DAY) == []


@pytest.mark.parametrize("mean", [HOUR, 6 * HOUR])
def test_a_sparse_random_feed_is_not_silent_once_it_has_a_history(mean):
    """After n exponential gaps, the next is over three times the longest with probability 6 / n³ or less."""
    rng = random.Random(0)
    assert [one for one in silences(lambda _: rng.random() < 5 * MINUTE / mean, 60 * DAY) if one > 14 * 24] == []


@pytest.mark.parametrize(
    ("name", "stops", "hours"),
    [
        ("steady", 10 * DAY, 0.75),
        ("steady", 1.5 * DAY, 0.75),  # it has shown that it has no nights, and Tuesday is no weekend
        ("steady", 3 * HOUR, 120),  # it may be a nightly job on weekdays
        ("hourly", 10 * DAY, 2),
        ("nightly, once", 10 * DAY, 50),
    ],
)
def test_a_feed_that_stops_is_silent_once(name, stops, hours):
    found = silences(lambda now: now < stops and SCHEDULES[name](now), 30 * DAY)
    assert found == pytest.approx([stops / HOUR + hours], abs=0.1)


def test_one_outage_does_not_become_usual_but_a_repeated_one_does():
    found = silences(lambda now: now < 10 * DAY or now % DAY >= 4 * HOUR, 20 * DAY)
    assert found == pytest.approx([240.75, 264.75], abs=0.1)


def test_a_weekly_job_is_silent_only_in_its_first_week():
    assert silences(lambda now: now % (7 * DAY) == 0, 60 * DAY) == pytest.approx([120], abs=0.1)


def test_a_monitor_that_has_had_no_row_is_not_silent():
    assert silences(lambda now: False, 30 * DAY) == []
