"""What the routes do."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from latentwatch.alarms import incident_document
from latentwatch.core.errors import (
    BadInput,
    LatentwatchError,
    MalformedBody,
    MissingColumn,
    RedisFull,
    TooLarge,
    Unavailable,
)
from latentwatch.data.schema import Batch
from latentwatch.service.api.monitor_cache import MonitorCache, MonitorHandle
from latentwatch.service.api.readiness import Readiness
from latentwatch.service.api.shared_counters import SharedCounters
from latentwatch.service.ingest.payload import Payload
from latentwatch.service.notify import Notifier
from latentwatch.service.registry.operations import deployment_document
from latentwatch.service.registry.warmup import encode_raw_rows
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.deployments import MonitorPhase, is_placeholder
from latentwatch.service.store.monitor import ReferenceChanged, RefusalKind
from latentwatch.service.store.state import MonitorState, read_states

UNKNOWN = "(unknown)"  # where requests for monitors that do not exist are counted; no monitor can have this name
STATES = "waiting", "learning", "ok", "alarm", "stale", "degraded"

_STALE_AFTER_AGES = 3
_SWAPS_PER_REQUEST = 4
_REFUSAL_KINDS: dict[type, RefusalKind] = {MissingColumn: "missing_column", RedisFull: "redis_full"}


class Service:
    def __init__(
        self,
        store: Store,
        monitor_cache: MonitorCache,
        notifier: Notifier,
        counts: SharedCounters,
        max_age: float,
        *,
        scores: bool,
    ) -> None:
        """`scores` says whether this replica has scorers of its own."""
        self.store, self.monitor_cache, self.notifier, self.counts = store, monitor_cache, notifier, counts
        self.find, self.unknown_monitor_store = monitor_cache.find, MonitorStore(store, UNKNOWN)
        self.readiness, self._max_age = Readiness(store, monitor_cache, scores=scores), max_age

    @property
    def monitors(self) -> dict[str, MonitorHandle]:
        return self.monitor_cache.monitors

    @property
    def broken(self) -> dict[str, str]:
        return self.monitor_cache.broken

    async def start(self) -> None:
        await self.monitor_cache.refresh_all()
        await self.readiness.start()

    async def accept(self, name: str, payload: Payload, *, large: bool, key: str | None = None) -> int:
        """The one ingest path. A `large` payload is read off the event loop, and stored by itself.

        A request whose `key` was seen before stores nothing, and gets the same answer.
        """
        for _ in range(_SWAPS_PER_REQUEST):
            served = self.find(name)
            try:
                batch, extra = await asyncio.to_thread(_read, payload, served) if large else _read(payload, served)
                if len(batch):
                    await served.batcher.accept(batch, key, extra, large=large)
                    self.readiness.note_stored()
                return len(batch)
            except Unavailable as error:
                self.readiness.note_failure(error)
                raise
            except ReferenceChanged:
                await self.monitor_cache.refresh(name)
            except (MalformedBody, TooLarge):
                raise
            except BadInput:  # the rows may suit a reference that this process has yet to hear of
                with suppress(Unavailable):
                    await self.monitor_cache.refresh(name)
                if self.find(name).manifest.version == served.manifest.version:
                    raise
        raise Unavailable(f"the reference of {name!r} is being changed")

    async def count_refusal(self, name: str, error: LatentwatchError, status: int) -> None:
        if isinstance(error, Unavailable):
            self.counts.add("unavailable")
            if not isinstance(error, RedisFull):  # a full Redis still takes the note
                return
        # Not the message, which may quote a value.
        column = getattr(error, "column", None)
        details = {"time": time.time(), "status": status, "column": column and column[:200]}
        kept = self.monitors[name].store if name in self.monitors else self.unknown_monitor_store
        with suppress(Unavailable):
            await kept.record_rejection(_REFUSAL_KINDS.get(type(error), "rejected"), details)

    def state(self, snapshot: MonitorState) -> str:
        if snapshot.alarm.incident:
            return "alarm"
        if snapshot.is_degraded:
            return "degraded"
        if snapshot.phase is MonitorPhase.LEARNING:
            return "learning"
        if snapshot.latest is None:
            return "waiting"
        return "stale" if self.is_stale(snapshot) else "ok"

    def is_stale(self, snapshot: MonitorState) -> bool:
        if snapshot.latest is None:
            return False
        is_old: bool = time.time() - snapshot.latest["time"] > _STALE_AFTER_AGES * self._max_age
        return is_old or "silent_feed" in snapshot.problems

    async def snapshots(self) -> dict[str, MonitorState]:
        """Of the monitors that are still served when it returns."""
        found = await read_states(self.store, list(self.monitors), MonitorState)
        return {name: snapshot for name, snapshot in found.items() if name in self.monitors}

    async def statuses(self) -> list[dict[str, Any]]:
        return [self._describe(name, snapshot) for name, snapshot in (await self.snapshots()).items()]

    async def status(self, name: str) -> dict[str, Any]:
        served = self.find(name)
        if (snapshot := await served.store.snapshot()).reference != served.manifest.version:
            await self.monitor_cache.refresh(name)
            snapshot = await served.store.snapshot()
        return self._describe(name, snapshot)

    def _describe(self, name: str, snapshot: MonitorState) -> dict[str, Any]:
        manifest = self.find(name).manifest
        progress = {"rows": min(len(snapshot.rows_from(0)), manifest.rows), "needed": manifest.rows}
        return {
            "name": name,
            "state": self.state(snapshot),
            "stale": self.is_stale(snapshot),
            "problems": [{"kind": kind, "message": message} for kind, message in snapshot.problems.items()],
            "rows_total": snapshot.rows,
            "windows_total": snapshot.scored,
            "pending_rows": snapshot.pending_rows,
            "backlog_windows": snapshot.backlog_windows,
            "kept_rows": snapshot.kept_rows,
            "parked_windows_total": snapshot.parked,
            "duplicate_requests_total": snapshot.duplicates,
            "rejected_requests_total": snapshot.rejected,
            "last_rejected": snapshot.last_rejected,
            "last_extra_columns": snapshot.last_extra_columns,
            "incident": snapshot.alarm.incident and incident_document(snapshot.alarm.incident),
            "silence": snapshot.silence_in_force,
            "latest": snapshot.latest,
            "learning": progress if is_placeholder(snapshot.reference) or is_placeholder(manifest.version) else None,
            "change": snapshot.change and deployment_document(snapshot.change, snapshot),
            "reference": manifest.version,
            "reference_error": snapshot.reference_error,
            "window": manifest.window,
            "segment": manifest.segment,
            "alpha": manifest.alpha,
            "detector": manifest.detector,
            "flow": manifest.flow,
        }

    async def redis_full(self) -> bool:
        """Tell whether Redis refuses rows for lack of memory. Raise if it cannot take a write for another reason."""
        try:
            await self.store.probe(self.monitors)
        except RedisFull:
            return True
        return isinstance(self.readiness.recent_refusal, RedisFull)

    async def check_ready(self) -> None:
        await self.readiness.check()


def _read(payload: Payload, served: MonitorHandle) -> tuple[Batch, list[str]]:
    if served.learning:
        return encode_raw_rows(payload.records(), payload.ids), []
    return payload.batch(served.manifest.schema)
