"""Read a monitor's state hash into records, and name the problems that it shows."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import msgspec

from latentwatch.alarms import AlarmState
from latentwatch.alarms.events import Event, incident_event
from latentwatch.alarms.problems import MANY_REFUSALS, ProblemState
from latentwatch.core.results import Silence
from latentwatch.service.store.atomic import Fields, compare_and_set
from latentwatch.service.store.connection import STATE_FORMAT, Store, key
from latentwatch.service.store.deployments import Deployment, MonitorPhase
from latentwatch.service.store.migration import upgrade_monitor

_TEXT = {"reference", "alarm_reference", "folder_error", "load_error"}  # the other fields hold JSON
_PARKED_SECONDS = 3600
_FIRST_HEARTBEAT_SECONDS = 30


class ErrorStreak(msgspec.Struct, frozen=True):
    """A run of requests with one kind of fault. `record_fault` in shared.lua writes it."""

    run: int  # requests with the fault
    clean: int  # the monitor's count of requests without it, at the latest one with it
    clear_after: int = msgspec.field(name="mended_after")  # this many more good requests end the streak
    expires: float = 0  # from this time on, one good request ends it

    def lasts(self, clean: int) -> bool:
        since = clean - self.clean
        return since <= 0 or (since <= self.clear_after and time.time() < self.expires)

    def unbroken(self, clean: int) -> int:
        """Return the length of the run if no good request has come during it or since, and otherwise 0."""
        return self.run if clean <= self.clean and not self.clear_after else 0


@dataclass(frozen=True, slots=True, kw_only=True)
class PollState:
    """The few fields that every process polls."""

    format: int = STATE_FORMAT
    reference: str | None = None  # the version that is served
    alarm_reference: str | None = None  # the version that the alarm state comes from
    windows: int = 0
    scored: int = 0

    @property
    def phase(self) -> MonitorPhase:
        return MonitorPhase.of(self.reference) if self.format == STATE_FORMAT else MonitorPhase.UNREADABLE


@dataclass(frozen=True, slots=True, kw_only=True)
class RegistryState(PollState):
    """The fields that a deployment waits on. Rows are numbered from 0."""

    rows: int = 0
    scored_rows: int = 0
    dropped_rows: int = 0
    layout_from: int = 0  # the first row with the present columns
    reference_from: int = 0
    bytes: int = 0
    scored_bytes: int = 0
    alarm: AlarmState = AlarmState()  # noqa: RUF009 (frozen)
    change: Deployment | None = None
    folder_error: str | None = None

    @property
    def backlog_bytes(self) -> int:
        return self.bytes - self.scored_bytes

    def rows_from(self, first_row: int) -> range:
        """Return the numbers of the rows from `first_row` on that a fit can use."""
        return range(max(first_row, self.dropped_rows, self.layout_from), self.rows)


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitorState(RegistryState):
    """A monitor's whole state."""

    epoch: int = 0  # when it was added, in ms
    cut_rows: int = 0
    parked: int = 0
    events: int = 0  # ever put in the outbox
    incidents: int = 0  # ever opened
    requests: int = 0
    duplicates: int = 0
    rejected: int = 0  # requests refused with a 4xx status
    redis_full: int = 0  # requests refused because Redis was full
    missing_column: int = 0
    extra_columns: int = 0
    latest: dict[str, Any] | None = None
    silence: Silence | None = None
    last_parked: dict[str, Any] | None = None
    last_rejected: dict[str, Any] | None = None
    last_missing_column: dict[str, Any] | None = None
    last_extra_columns: dict[str, Any] | None = None
    rejected_fault: ErrorStreak | None = None
    missing_column_fault: ErrorStreak | None = None
    extra_columns_fault: ErrorStreak | None = None
    load_error: str | None = None
    watch: ProblemState = field(default_factory=ProblemState)
    watch_writes: int = 0  # the version of `watch`, for compare-and-set
    scorer_seen: float | None = None  # the time of a recent heartbeat, by Redis's clock

    @property
    def has_scorer(self) -> bool:
        return self.scorer_seen is not None

    @property
    def silence_in_force(self) -> Silence | None:
        return self.silence if self.silence and self.silence.seconds_left(time.time()) else None

    @property
    def pending_rows(self) -> int:
        return self.rows - self.cut_rows

    @property
    def kept_rows(self) -> int:
        return self.scored_rows - self.dropped_rows

    @property
    def backlog_windows(self) -> int:
        return 0 if self.phase is MonitorPhase.LEARNING else self.windows - self.scored

    @property
    def reference_error(self) -> str | None:
        return self.load_error or self.folder_error

    def open_events(self, monitor: str) -> list[Event]:
        """Return the start of every incident and every episode of a problem that is open."""
        incidents = [incident_event(monitor, self.alarm.incident)] if self.alarm.incident else []
        return incidents + [episode.event(monitor) for episode in self.watch.open.values()]

    @property
    def is_degraded(self) -> bool:
        """Whether a problem makes the verdicts doubtful. A silent feed or a failed update leaves them true."""
        return bool(self.problems.keys() - {"silent_feed", "failed_update"})

    @property
    def problems(self) -> dict[str, str]:
        """Describe what is wrong with the monitor at this moment, by kind."""
        return self._request_problems() | self._scoring_problems()

    def describe_refusals(self, streak: ErrorStreak) -> str:
        if streak is self.missing_column_fault:
            column = (self.last_missing_column or {}).get("column")
            return f"requests lack {f'the column {column!r}' if column else 'a column'}, and are refused"
        last = self.last_rejected or {}
        cause = f", for the column {last['column']!r}" if last.get("column") else ""
        cause = {429: ", because too many rows are waiting", 503: ", because Redis is full"}.get(
            last.get("status", 0), cause
        )
        return f"{streak.run:,} requests were refused, the last with {last.get('status')}{cause}"

    def _request_problems(self) -> dict[str, str]:
        found = {}
        if (streak := self.missing_column_fault) and streak.lasts(self.requests):
            found["missing_column"] = self.describe_refusals(streak)
        if (streak := self.extra_columns_fault) and streak.lasts(self.requests - self.extra_columns):
            columns = ", ".join(map(repr, (self.last_extra_columns or {}).get("columns", ())))
            found["extra_columns"] = f"requests have columns that the reference lacks, which go unwatched: {columns}"
        streak = self.rejected_fault
        if streak and streak.lasts(self.requests) and (streak.run >= MANY_REFUSALS or "refusals" in self.watch.open):
            found["refused_requests"] = self.describe_refusals(streak)
        episode, feed = self.watch.open.get("silent_feed"), self.watch.feed
        if episode and self.rows == feed.rows and feed.last_at < episode.opened_at:  # no row has come since it opened
            found["silent_feed"] = episode.summary
        return found

    def _scoring_problems(self) -> dict[str, str]:
        found, is_learning = {}, self.phase is MonitorPhase.LEARNING
        if self.last_parked and time.time() - self.last_parked["time"] < _PARKED_SECONDS:
            found["parked_window"] = f"window {self.last_parked['window']} was set aside, as scorers kept failing on it"
        is_new_learner = is_learning and time.time() - self.epoch / 1000 < _FIRST_HEARTBEAT_SECONDS
        is_needed = (self.windows > self.scored and not is_new_learner) or "no_scorer" in self.watch.open
        if not self.has_scorer and (self.load_error or is_needed):
            found["no_scorer"] = self.describe_no_scorer()
        if is_learning and self.change and (self.change.kind, self.change.state) == ("learn", "failed"):
            found["learning_failed"] = f"no reference could be fitted: {self.change.error}"
        if self.folder_error and not self.load_error:
            found["failed_update"] = (
                f"the reference in the models folder cannot be used, so the earlier one is served: {self.folder_error}"
            )
        return found

    def describe_no_scorer(self) -> str:
        if self.load_error:
            return f"no scorer can load the reference: {self.load_error}"
        return "rows are waiting, and no scorer is at work on them"


_View = TypeVar("_View", bound=PollState)


def decode_state(stored: Mapping[str, bytes | None], view: type[_View]) -> _View:
    """Decode fields of a state hash. Of a state in a later format, only the format is decoded."""
    if int(stored["format"] or 0) > STATE_FORMAT:
        stored = {"format": stored["format"]}
    values = {
        name: text.decode() if name in _TEXT else msgspec.json.decode(text) for name, text in stored.items() if text
    }
    return msgspec.convert(values, view)


async def read_states(store: Store, monitors: Sequence[str], view: type[_View]) -> dict[str, _View]:
    """Read the fields that `view` has for each monitor. A state in an earlier format is upgraded first."""
    names = [one.name for one in fields(view)]
    with_heartbeat = "scorer_seen" in names

    def ask(pipeline: Any, monitor: str) -> None:
        pipeline.hmget(key(monitor, "state"), names)
        if with_heartbeat:
            pipeline.get(key(monitor, "scorer"))

    replies, states = iter(await store.read_each(monitors, ask)), {}
    for monitor in monitors:
        stored = dict(zip(names, next(replies), strict=True))
        if with_heartbeat and (seen_ms := next(replies)):
            stored["scorer_seen"] = b"%.3f" % (int(seen_ms) / 1000)
        states[monitor] = decode_state(stored, view)
    if earlier := [monitor for monitor, state in states.items() if 1 == state.format < STATE_FORMAT]:
        for monitor in earlier:
            await upgrade_monitor(store, monitor)
        states |= await read_states(store, earlier, view)
    return states


async def write_problems(
    store: Store, monitor: str, seen: MonitorState, state: ProblemState, events: list[Event]
) -> bool:
    """Store the episodes of a monitor's problems, with their events. Return False if `seen` is out of date.

    A monitor that has never been served gets an epoch here, so that its outbox can be read.
    """
    expect = {"epoch": seen.epoch or None, "watch_writes": seen.watch_writes or None}
    values: Fields = {
        "format": STATE_FORMAT,
        "epoch": seen.epoch or int(time.time() * 1000),
        "watch": msgspec.json.encode(state),
        "watch_writes": seen.watch_writes + 1,
    }
    return await compare_and_set(store, monitor, "state", expect=expect, values=values, events=events)
