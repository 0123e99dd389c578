"""A monitor's state hash, as records."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import msgspec

from latentwatch.alarms import AlarmState
from latentwatch.records import Silence
from latentwatch.store.connection import STATE_FORMAT, Store, key
from latentwatch.store.deployments import LEARNING, Change, MonitorPhase  # noqa: F401

_TEXT = {"reference", "alarm_reference", "folder_error", "load_error"}  # the other fields hold JSON
_REFUSALS_IN_A_RUN = 5
_FAULT_SECONDS = 300
_PARKED_SECONDS = 3600
_FIRST_HEARTBEAT_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Fault:
    """Requests with one kind of fault; see `record_fault` in shared.lua."""

    run: int
    clean: int
    mended_after: int
    time: float

    def lasts(self, clean: int) -> bool:
        since = clean - self.clean
        return since <= 0 or (since <= self.mended_after and time.time() - self.time < _FAULT_SECONDS)


@dataclass(frozen=True, slots=True, kw_only=True)
class Glance:
    """The few fields that are polled."""

    format: int = STATE_FORMAT
    reference: str | None = None  # the version that is served
    alarm_reference: str | None = None  # the version that the alarm state comes from
    windows: int = 0
    scored: int = 0

    @property
    def phase(self) -> MonitorPhase:
        return MonitorPhase.of(self.reference) if self.format == STATE_FORMAT else MonitorPhase.UNREADABLE


@dataclass(frozen=True, slots=True, kw_only=True)
class Progress(Glance):
    """What a change of reference waits on. Rows are numbered from 0."""

    rows: int = 0
    scored_rows: int = 0
    dropped_rows: int = 0
    layout_from: int = 0  # the first row with the present columns
    reference_from: int = 0
    bytes: int = 0
    scored_bytes: int = 0
    events: int = 0
    alarm: AlarmState = AlarmState()  # noqa: RUF009 (frozen)
    change: Change | None = None
    folder_error: str | None = None

    @property
    def backlog_bytes(self) -> int:
        return self.bytes - self.scored_bytes

    def rows_from(self, first_row: int) -> range:
        """Those that a fit can have."""
        return range(max(first_row, self.dropped_rows, self.layout_from), self.rows)


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot(Progress):
    epoch: int = 0  # when it was added, in ms
    cut_rows: int = 0
    parked: int = 0
    requests: int = 0
    duplicates: int = 0
    rejected: int = 0
    missing_column: int = 0
    extra_columns: int = 0
    latest: dict[str, Any] | None = None
    silence: Silence | None = None
    last_parked: dict[str, Any] | None = None
    last_rejected: dict[str, Any] | None = None
    last_missing_column: dict[str, Any] | None = None
    last_extra_columns: dict[str, Any] | None = None
    rejected_fault: Fault | None = None
    missing_column_fault: Fault | None = None
    extra_columns_fault: Fault | None = None
    load_error: str | None = None
    scorer_seen: float | None = None  # by Redis's clock, if lately

    @property
    def has_scorer(self) -> bool:
        return self.scorer_seen is not None

    @property
    def silence_in_force(self) -> Silence | None:
        return self.silence if self.silence and self.silence.until > time.time() else None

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

    @property
    def problems(self) -> dict[str, str]:
        """Why the verdicts may not speak for the traffic, by kind."""
        found = {}
        if (fault := self.missing_column_fault) and fault.lasts(self.requests):
            column = (self.last_missing_column or {}).get("column")
            found["missing_column"] = (
                f"requests lack {f'the column {column!r}' if column else 'a column'}, and are refused"
            )
        if (fault := self.extra_columns_fault) and fault.lasts(self.requests - self.extra_columns):
            columns = ", ".join(map(repr, (self.last_extra_columns or {}).get("columns", ())))
            found["extra_columns"] = f"requests have columns that the reference lacks, which go unwatched: {columns}"
        if (fault := self.rejected_fault) and fault.run >= _REFUSALS_IN_A_RUN and fault.lasts(self.requests):
            last = self.last_rejected or {}
            place = f", for the column {last['column']!r}" if last.get("column") else ""
            found["refused_requests"] = (
                f"{fault.run:,} requests were refused, the last with {last.get('status')}{place}"
            )
        if self.last_parked and time.time() - self.last_parked["time"] < _PARKED_SECONDS:
            found["parked_window"] = f"window {self.last_parked['window']} was set aside, as scorers kept failing on it"
        is_new_learner = (
            self.phase is MonitorPhase.LEARNING and time.time() - self.epoch / 1000 < _FIRST_HEARTBEAT_SECONDS
        )
        if not self.has_scorer and (self.load_error or (self.windows > self.scored and not is_new_learner)):
            found["no_scorer"] = self.load_error or "windows are waiting, and no scorer is at work on them"
        if (
            self.phase is MonitorPhase.LEARNING
            and self.change
            and (self.change.kind, self.change.state) == ("learn", "failed")
        ):
            found["learning_failed"] = f"no reference could be fitted: {self.change.error}"
        return found


_View = TypeVar("_View", bound=Glance)


async def read_states(store: Store, monitors: Sequence[str], view: type[_View]) -> dict[str, _View]:
    """Of a state in another format, only the format is read."""
    names = [one.name for one in fields(view)]
    with_heartbeat = "scorer_seen" in names

    def ask(pipeline: Any, monitor: str) -> None:
        pipeline.hmget(key(monitor, "state"), names)
        if with_heartbeat:
            pipeline.get(key(monitor, "scorer"))

    replies, states = iter(await store.read_each(monitors, ask)), {}
    for monitor in monitors:
        stored = {name: value for name, value in zip(names, next(replies), strict=True) if value}
        if int(stored.get("format", STATE_FORMAT)) != STATE_FORMAT:
            stored = {"format": stored["format"]}
        values = {
            name: value.decode() if name in _TEXT else msgspec.json.decode(value) for name, value in stored.items()
        }
        if with_heartbeat and (seen_ms := next(replies)):
            values["scorer_seen"] = int(seen_ms) / 1000
        states[monitor] = msgspec.convert(values, view)
    return states
