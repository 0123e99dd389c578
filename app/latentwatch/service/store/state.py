"""Define the records of a monitor's state, and name the problems that they show."""

import time
from dataclasses import dataclass, field
from typing import Any

import msgspec

from latentwatch.alarms import AlarmState, Incident
from latentwatch.alarms.events import Event, incident_event
from latentwatch.alarms.problems import MANY_REFUSALS, ProblemState
from latentwatch.alarms.silences import ColumnSilence, Silences
from latentwatch.core.results import Silence
from latentwatch.service.store.connection import STATE_FORMAT
from latentwatch.service.store.deployments import Deployment, MonitorPhase
from latentwatch.service.store.label_summary import LabelSummary
from latentwatch.service.store.source_report import SourceReport

# These times were chosen by hand. A heartbeat outlasts several missed ones, so that a busy scorer is not thought dead.
HEARTBEAT_SECONDS = 5
HEARTBEAT_LIFETIME_SECONDS = 6 * HEARTBEAT_SECONDS
_PARKED_SECONDS = 3600  # A parked window is shown as a problem for this long.
_BETWEEN_BATCHES = 36 * 3600  # The next batch may take at least this long, so that a nightly job can run late.

_CAUSES = {429: ", because too many rows are waiting", 503: ", because Redis is full"}


class ErrorStreak(msgspec.Struct, frozen=True):
    """Describe a run of requests with one kind of fault. `record_fault` in shared.lua writes it.

    Attributes:
        run: The number of requests with the fault.
        clean: The monitor's count of requests without the fault, at the time of the latest one with it.
        clear_after: The streak ends after this many more good requests.
        expires: From this time on, one good request ends the streak.
    """

    run: int
    clean: int
    clear_after: int = msgspec.field(name="mended_after")
    expires: float = 0

    def lasts(self, clean: int) -> bool:
        """Return whether the streak goes on, given the monitor's present count of good requests."""
        since = clean - self.clean
        return since <= 0 or (since <= self.clear_after and time.time() < self.expires)

    def unbroken(self, clean: int) -> int:
        """Return the length of the run if no good request has come during it or since, and otherwise 0."""
        return self.run if clean <= self.clean and not self.clear_after else 0


@dataclass(frozen=True, slots=True, kw_only=True)
class PollState:
    """Hold the few fields that every process polls. Each attribute is named after its field in the state hash.

    Attributes:
        reference: The version that is being served.
        alarm_reference: The version from which the alarm state comes.
        windows: The number of windows that were ever closed.
        scored: The number of those whose verdicts are committed.
        join_due: The time from which the join of labels has work, or 0 if it has none.
    """

    format: int = STATE_FORMAT
    reference: str | None = None
    alarm_reference: str | None = None
    windows: int = 0
    scored: int = 0
    join_due: int = 0

    @property
    def phase(self) -> MonitorPhase:
        """Return the stage of the monitor's life."""
        return MonitorPhase.of(self.reference) if self.format == STATE_FORMAT else MonitorPhase.UNREADABLE


@dataclass(frozen=True, slots=True, kw_only=True)
class RegistryState(PollState):
    """Add the fields that a deployment depends on. Rows are numbered from 0.

    Attributes:
        rows: The number of rows that were ever accepted. `bytes` is their size.
        scored_rows: The number of those in scored windows. `scored_bytes` is their size.
        dropped_rows: The number of those that have expired.
        layout_from: The first row that has the present columns.
        reference_from: The first row that the present reference judges.
        filled_share: Whether rows were ever refused because the backlog filled the monitor's share of Redis's memory.
        alarm: A summary of the alarm rule's state, as `encode_alarm` makes it.
        change: The latest deployment.
        folder_error: Why the version in the models folder cannot be served.
    """

    rows: int = 0
    scored_rows: int = 0
    dropped_rows: int = 0
    layout_from: int = 0
    reference_from: int = 0
    bytes: int = 0
    scored_bytes: int = 0
    filled_share: bool = False
    alarm: AlarmState = AlarmState()  # noqa: RUF009 (frozen)
    change: Deployment | None = None
    folder_error: str | None = None

    @property
    def backlog_bytes(self) -> int:
        """Return the size of the rows that are not scored yet."""
        return self.bytes - self.scored_bytes

    @property
    def open_incident_ids(self) -> tuple[str, ...]:
        """Return the ids of the open incidents, oldest first."""
        return tuple(one.incident.id for one in self.alarm.open)

    def rows_from(self, first_row: int) -> range:
        """Return the numbers of the rows from `first_row` on that a fit can use."""
        return range(max(first_row, self.dropped_rows, self.layout_from), self.rows)


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitorState(RegistryState):
    """Hold a monitor's whole state.

    Attributes:
        epoch: The time in ms at which this state began. It changes if the monitor is added again or Redis is emptied.
        cut_rows: The number of rows in closed windows.
        unsampled_rows: The number of rows of batches that were not in their samples. `rows` does not count them.
        events: The number of events that were ever put in the outbox.
        incidents: The number of incidents that were ever opened.
        rejected: The number of requests that were refused with a 4xx status.
        redis_full: The number of requests that were refused because Redis was full.
        latest: The verdict of the latest window that was judged.
        performance_incidents: The open incidents that labels have opened, newest first. `alarm` has the others.
        watch: The open problems. `watch_writes` counts the writes to it, for compare-and-set.
        scorer_seen: The time of a recent heartbeat, by Redis's clock.
    """

    epoch: int = 0
    cut_rows: int = 0
    unsampled_rows: int = 0
    parked: int = 0
    unjudged: int = 0
    events: int = 0
    incidents: int = 0
    requests: int = 0
    duplicates: int = 0
    rejected: int = 0
    redis_full: int = 0
    missing_column: int = 0
    extra_columns: int = 0
    latest: dict[str, Any] | None = None
    labels_received: int = 0
    labels: LabelSummary = field(default_factory=LabelSummary)
    performance_incidents: tuple[Incident, ...] = ()
    silence: Silence | None = None
    column_silences: dict[str, ColumnSilence] = field(default_factory=dict)
    last_parked: dict[str, Any] | None = None
    last_rejected: dict[str, Any] | None = None
    last_missing_column: dict[str, Any] | None = None
    last_extra_columns: dict[str, Any] | None = None
    rejected_fault: ErrorStreak | None = None
    missing_column_fault: ErrorStreak | None = None
    extra_columns_fault: ErrorStreak | None = None
    sources: dict[str, SourceReport] = field(default_factory=dict)
    load_error: str | None = None
    watch: ProblemState = field(default_factory=ProblemState)
    watch_writes: int = 0
    scorer_seen: float | None = None

    @property
    def has_scorer(self) -> bool:
        """Return whether a scorer that has loaded the reference has sent a heartbeat recently."""
        return self.scorer_seen is not None

    @property
    def open_incidents(self) -> list[Incident]:
        """Return the open incidents of both kinds, the critical ones first, and the newest first among equals."""
        both = *self.alarm.incidents, *self.performance_incidents
        return sorted(both, key=lambda one: (one.severity != "critical", -one.opened_window))

    @property
    def silences(self) -> Silences:
        """Return the latest silences of the monitor and of its columns, even those that have ended."""
        return Silences(self.silence, self.column_silences)

    @property
    def silence_in_force(self) -> Silence | None:
        """Return the silence of the whole monitor, unless it has ended."""
        return self.silences.of_monitor(time.time())

    @property
    def source_reports(self) -> dict[str, SourceReport]:
        """Return the report of each source that a replica is running, by name."""
        return {name: report for name, report in self.sources.items() if report.expires > time.time()}

    @property
    def pending_rows(self) -> int:
        """Return the number of rows in the open window."""
        return self.rows - self.cut_rows

    @property
    def kept_rows(self) -> int:
        """Return the number of scored rows that are kept for a refit."""
        return self.scored_rows - self.dropped_rows

    @property
    def backlog_windows(self) -> int:
        """Return the number of windows that wait for a scorer. Those of a learning monitor do not count."""
        return 0 if self.phase is MonitorPhase.LEARNING else self.windows - self.scored

    @property
    def reference_error(self) -> str | None:
        """Return why the served reference or its replacement cannot be used, if that is so."""
        return self.load_error or self.folder_error

    def is_between_batches(self, now: float) -> bool:
        """Say whether the latest verdict is on a batch, and the next batch is not overdue."""
        if self.latest is None or not self.latest.get("sampled_rows"):
            return False
        return now - self.latest["time"] < max(_BETWEEN_BATCHES, 1.5 * self.watch.feed.usual_gap)

    def open_events(self, monitor: str) -> list[Event]:
        """Return the start of every incident and every episode of a problem that is open."""
        both = *(one.incident for one in self.alarm.open), *reversed(self.performance_incidents)
        incidents = [incident_event(monitor, one) for one in both]
        return incidents + [episode.event(monitor) for episode in self.watch.open.values()]

    @property
    def is_degraded(self) -> bool:
        """Return whether a problem makes the verdicts doubtful. A silent feed or a failed update does not."""
        return bool(self.problems.keys() - {"silent_feed", "failed_update"})

    @property
    def problems(self) -> dict[str, str]:
        """Describe what is wrong with the monitor at this moment, by kind."""
        return self._request_problems() | self._scoring_problems()

    def describe_refusals(self, streak: ErrorStreak) -> str:
        """Describe a streak of refused requests in one sentence."""
        if streak is self.missing_column_fault:
            column = (self.last_missing_column or {}).get("column")
            return f"requests lack {f'the column {column!r}' if column else 'a column'}, and are refused"
        last = self.last_rejected or {}
        cause = f", for the column {last['column']!r}" if last.get("column") else ""
        cause = _CAUSES.get(last.get("status", 0), cause)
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
        if errors := [f"the source {name!r} {one.error}" for name, one in self.source_reports.items() if one.error]:
            found["failing_source"] = "; ".join(errors)
        episode, feed = self.watch.open.get("silent_feed"), self.watch.feed
        # No row has come since the episode opened.
        if episode and self.rows == feed.rows and feed.last_at < episode.opened_at:
            found["silent_feed"] = episode.summary
        return found

    def _scoring_problems(self) -> dict[str, str]:
        found, is_learning = {}, self.phase is MonitorPhase.LEARNING
        if self.last_parked and time.time() - self.last_parked["time"] < _PARKED_SECONDS:
            found["parked_window"] = f"window {self.last_parked['window']} was set aside, as scorers kept failing on it"
        is_new_learner = is_learning and time.time() - self.epoch / 1000 < HEARTBEAT_LIFETIME_SECONDS
        is_needed = (self.windows > self.scored and not is_new_learner) or "no_scorer" in self.watch.open
        if not self.has_scorer and (self.load_error or is_needed):
            found["no_scorer"] = self.describe_no_scorer()
        if is_learning and self.change and (self.change.kind, self.change.state) == ("learn", "failed"):
            kept = ". Then start learning again, which keeps the rows" if self.change.lacks_encoder else ""
            found["learning_failed"] = f"no reference could be fitted: {self.change.error}{kept}"
        if self.folder_error and not self.load_error:
            found["failed_update"] = (
                f"the reference in the models folder cannot be used, so the earlier one is served: {self.folder_error}"
            )
        return found

    def describe_no_scorer(self) -> str:
        """Describe why the monitor's rows are not being scored."""
        if self.load_error:
            return f"no scorer can load the reference: {self.load_error}"
        return "rows are waiting, and no scorer is at work on them"
