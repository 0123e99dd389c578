"""Do the work behind the routes: accept rows, count refusals, and report the status of monitors."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import msgspec
import numpy as np

from latentwatch.core import errors
from latentwatch.data.task import Task
from latentwatch.service.api.labels import accept_labels
from latentwatch.service.api.monitor_cache import MonitorCache, MonitorHandle
from latentwatch.service.api.quality import label_status, quality_status
from latentwatch.service.api.readiness import Readiness
from latentwatch.service.api.reading import read_rows
from latentwatch.service.api.shared_counters import SharedCounters
from latentwatch.service.ingest.batch_headers import BatchRequest
from latentwatch.service.ingest.payload import Payload
from latentwatch.service.notify import Notifier
from latentwatch.service.registry.operations import deployment_document
from latentwatch.service.status import (
    DeploymentReport,
    Health,
    IncidentReport,
    MonitorStatus,
    ProblemStatus,
    WindowReport,
)
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.deployments import MonitorPhase, is_placeholder
from latentwatch.service.store.monitor import ReferenceChanged, RefusalKind
from latentwatch.service.store.state import MonitorState
from latentwatch.service.store.state_hash import read_states

UNKNOWN = "(unknown)"  # Requests for monitors that do not exist are counted under this name, which none can have.

_ATTEMPTS = 4  # How often a request is read if the reference keeps changing. Chosen by hand; two is normally enough.
_REFUSAL_KINDS: dict[type, RefusalKind] = {errors.MissingColumn: "missing_column", errors.RedisFull: "redis_full"}


class Service:
    """The state and the operations that the routes of one API worker share.

    Args:
        store: The connection to Redis.
        monitor_cache: The monitors that are served.
        notifier: The sender of messages to receivers.
        counters: The counts of refusals that the workers of this replica share.
        has_scorers: Whether this replica runs scorers of its own.
    """

    def __init__(
        self,
        store: Store,
        monitor_cache: MonitorCache,
        notifier: Notifier,
        counters: SharedCounters,
        *,
        has_scorers: bool,
    ) -> None:
        self.store, self.monitor_cache, self.notifier, self.counters = store, monitor_cache, notifier, counters
        self.find, self.unknown_monitor_store = monitor_cache.find, MonitorStore(store, UNKNOWN)
        self.readiness = Readiness(store, monitor_cache, has_scorers=has_scorers)

    @property
    def monitors(self) -> dict[str, MonitorHandle]:
        """Return the served monitors, by name."""
        return self.monitor_cache.monitors

    async def start(self) -> None:
        """Load the monitors, and note the time from which the scorers' heartbeats count."""
        await self.monitor_cache.refresh_all()
        await self.readiness.start()

    async def accept(
        self, name: str, payload: Payload, *, large: bool, key: str | None = None, whole: BatchRequest | None = None
    ) -> int:
        """Store the rows of a request, and return their number. Every wire format ends here.

        Args:
            name: The monitor's name.
            payload: The decoded request.
            large: Whether to read the payload in a thread, and to store it apart from other requests.
            key: An idempotency key. A repeat under the same key stores nothing, and gets the same answer.
            whole: What the sender says about the batch, if the rows are to be judged as one window.
        """
        for _ in range(_ATTEMPTS):
            handle = self.find(name)
            try:
                batch, extra = await read_rows(payload, handle, large=large)
                if whole:
                    await handle.batcher.accept_batch(batch, key, extra, whole, handle.manifest.segment)
                elif payload.row_keys:
                    await handle.batcher.accept_new_rows(batch, payload.row_keys)
                elif len(batch):
                    await handle.batcher.accept(batch, key, extra, large=large)
                if len(batch):
                    self.readiness.record_success()
                return len(batch)
            except errors.Unavailable as error:
                self.readiness.record_failure(error)
                raise
            except ReferenceChanged:
                await self.monitor_cache.refresh(name)
            except (errors.MalformedBody, errors.TooLarge):
                raise
            except errors.BadInput:  # The rows may suit a new reference that this process has not seen yet.
                with suppress(errors.Unavailable):
                    await self.monitor_cache.refresh(name)
                if self.find(name).manifest.version == handle.manifest.version:
                    raise
        raise errors.Unavailable(f"the reference of {name!r} is being changed; retry")

    async def accept_labels(
        self, name: str, read: Callable[[Task | None], np.ndarray], *, large: bool, key: str | None = None
    ) -> int:
        """Store the labels that `read` returns for the monitor's task, and return their number."""
        return await accept_labels(self.store, self.monitor_cache, name, read, large=large, key=key)

    async def count_refusal(self, name: str, error: errors.LatentwatchError, status: int) -> None:
        """Count a refused request, and record its time, status and column for the monitor's status."""
        if isinstance(error, errors.Unavailable):
            self.counters.add("unavailable")
            if not isinstance(error, errors.RedisFull):  # A full Redis can still record the refusal.
                return
        # The message is not stored, because it may quote a value.
        column = getattr(error, "column", None)
        details = {"time": time.time(), "status": status, "column": column and column[:200]}
        monitor_store = self.monitors[name].store if name in self.monitors else self.unknown_monitor_store
        with suppress(errors.Unavailable):
            await monitor_store.record_rejection(_REFUSAL_KINDS.get(type(error), "rejected"), details)

    async def snapshots(self) -> dict[str, MonitorState]:
        """Read the stored state of every monitor. One that is removed during the read is left out."""
        found = await read_states(self.store, list(self.monitors), MonitorState)
        return {name: snapshot for name, snapshot in found.items() if name in self.monitors}

    async def statuses(self) -> list[MonitorStatus]:
        """Return the status of every served monitor."""
        return [self.describe(name, snapshot) for name, snapshot in (await self.snapshots()).items()]

    async def status(self, name: str) -> MonitorStatus:
        """Return the status of one monitor, under the reference that Redis says it serves."""
        handle = self.find(name)
        if (snapshot := await handle.store.snapshot()).reference != handle.manifest.version:
            await self.monitor_cache.refresh(name)
            snapshot = await handle.store.snapshot()
        return self.describe(name, snapshot)

    def describe(self, name: str, snapshot: MonitorState) -> MonitorStatus:
        """Make a monitor's status from its stored state."""
        manifest, problems = self.find(name).manifest, snapshot.problems
        incidents = [msgspec.convert(one, IncidentReport, from_attributes=True) for one in snapshot.open_incidents]
        settings, now = self.find(name).settings, time.time()
        latest, stale_before = snapshot.latest, now - settings.stale_after
        is_old = latest is not None and latest["time"] < stale_before and not snapshot.is_between_batches(now)
        is_stale = is_old or (latest is not None and "silent_feed" in problems)
        is_learning = is_placeholder(snapshot.reference) or is_placeholder(manifest.version)
        rows_learned = min(len(snapshot.rows_from(0)), manifest.rows)
        return MonitorStatus(
            name=name,
            state=_health(snapshot, is_stale=is_stale),
            stale=is_stale,
            problems=[ProblemStatus(kind, message) for kind, message in problems.items()],
            rows_total=snapshot.rows + snapshot.unsampled_rows,
            windows_total=snapshot.scored,
            judged_windows_total=snapshot.scored - snapshot.unjudged,
            pending_rows=snapshot.pending_rows,
            backlog_windows=snapshot.backlog_windows,
            kept_rows=snapshot.kept_rows,
            parked_windows_total=snapshot.parked,
            duplicate_requests_total=snapshot.duplicates,
            rejected_requests_total=snapshot.rejected,
            last_rejected=snapshot.last_rejected,
            last_extra_columns=snapshot.last_extra_columns,
            incident=incidents[0] if incidents else None,
            incidents=incidents,
            silence=snapshot.silence_in_force,
            column_silences=snapshot.silences.of_columns(now),
            silenced_incidents=snapshot.silences.silenced(snapshot.open_incidents, now),
            latest=cast("WindowReport | None", latest),
            quality=quality_status(manifest, snapshot),
            labels=label_status(manifest, snapshot),
            sources=snapshot.source_reports,
            learning={"rows": rows_learned, "needed": manifest.rows} if is_learning else None,
            change=cast("DeploymentReport | None", snapshot.change and deployment_document(snapshot.change, snapshot)),
            reference=manifest.version,
            reference_error=snapshot.reference_error,
            window=manifest.window,
            segment=manifest.segment,
            alpha=manifest.alpha,
            detector=manifest.detector,
            flow=manifest.flow,
            settings=settings.in_effect(manifest.false_alarm_every, self.notifier.receivers_of(name)),
        )

    async def redis_full(self) -> bool:
        """Return whether Redis refuses rows for lack of memory. Raise if it refuses writes for another reason."""
        try:
            await self.store.probe(self.monitors)
        except errors.RedisFull:
            return True
        return isinstance(self.readiness.recent_refusal, errors.RedisFull)


def _health(snapshot: MonitorState, *, is_stale: bool) -> Health:
    if snapshot.open_incidents:
        return Health.ALARM
    if snapshot.is_degraded:
        return Health.DEGRADED
    if snapshot.phase is MonitorPhase.LEARNING:
        return Health.LEARNING
    if snapshot.latest is None:
        return Health.WAITING
    return Health.STALE if is_stale else Health.OK
