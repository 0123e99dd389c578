"""What the routes do."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from latentwatch.alarms import incident_document
from latentwatch.api.ingest.payload import Payload
from latentwatch.api.intake import Intake
from latentwatch.errors import LatentwatchError, Unavailable, UnknownMonitor
from latentwatch.manifest import Manifest
from latentwatch.notify import Notifier
from latentwatch.schema import Batch
from latentwatch.store import Monitor, MonitorStore, Store
from latentwatch.store.monitor import Snapshot

UNKNOWN = "(unknown)"  # where requests for monitors that do not exist are counted; no monitor can have this name

_INLINE_BYTES = 256 << 10
_STALE_AFTER_AGES = 3


@dataclass(frozen=True, slots=True)
class Served:
    manifest: Manifest
    store: MonitorStore
    intake: Intake


class Service:
    def __init__(
        self,
        store: Store,
        manifests: dict[str, Manifest],
        broken: dict[str, str],
        notifier: Notifier,
        max_age: float,
    ) -> None:
        """`broken` says, by name, why a reference could not be opened."""
        self._max_age = max_age
        self.broken, self.notifier = broken, notifier
        self.outboxes = [outbox for name in manifests for outbox in notifier.outboxes(name)]
        self.monitors: dict[str, Served] = {}
        for name, manifest in manifests.items():
            kept = MonitorStore(store, Monitor.of(name, manifest, max_age))
            self.monitors[name] = Served(manifest, kept, Intake(kept))
        self.strays = MonitorStore(store, Monitor(name=UNKNOWN, layout="", width=0, window=0, max_age=0))
        self.unavailable_requests = 0

    def find(self, name: str) -> Served:
        if name in self.monitors:
            return self.monitors[name]
        if name in self.broken:
            raise Unavailable(f"monitor {name!r} is not being served: {self.broken[name]}")
        raise UnknownMonitor(f"there is no monitor {name[:80]!r}; GET /v1/monitors lists them")

    async def accept(self, name: str, decode: Callable[[], Payload], *, size: int, key: str | None = None) -> int:
        """The one ingest path. `size` is the body's, in bytes: a large one is decoded off the event loop.

        A request whose `key` was seen before stores nothing, and gets the same answer.
        """
        served = self.find(name)

        def read() -> tuple[Batch, list[str]]:
            return decode().batch(served.manifest.schema)

        batch, extra = read() if size <= _INLINE_BYTES else await asyncio.to_thread(read)
        if len(batch):
            await served.intake.accept(batch, key)
        if extra:
            with suppress(Unavailable):  # the rows are stored, so the reply must say so
                await served.store.note("extra_columns", {"time": time.time(), "columns": [n[:80] for n in extra[:20]]})
        return len(batch)

    async def count_refusal(self, name: str, error: LatentwatchError, status: int) -> None:
        if isinstance(error, Unavailable):
            self.unavailable_requests += 1
            return
        # Not the message, which may quote a value.
        details = {"time": time.time(), "status": status, "column": getattr(error, "column", None)}
        with suppress(Unavailable):
            await (self.monitors[name].store if name in self.monitors else self.strays).note("rejected", details)

    def state(self, snapshot: Snapshot) -> Literal["waiting", "ok", "alarm", "stale"]:
        if snapshot.alarm.incident:
            return "alarm"
        if snapshot.latest is None:
            return "waiting"
        return "stale" if time.time() - snapshot.latest["time"] > _STALE_AFTER_AGES * self._max_age else "ok"

    async def snapshots(self) -> dict[str, Snapshot]:
        return {name: await served.store.snapshot() for name, served in self.monitors.items()}

    async def statuses(self) -> list[dict[str, Any]]:
        return [await self.status(name) for name in self.monitors]

    async def status(self, name: str) -> dict[str, Any]:
        served = self.find(name)
        snapshot, manifest = await served.store.snapshot(), served.manifest
        return {
            "name": name,
            "state": self.state(snapshot),
            "rows_total": snapshot.rows,
            "windows_total": snapshot.scored,
            "pending_rows": snapshot.pending_rows,
            "backlog_windows": snapshot.backlog_windows,
            "rejected_requests_total": snapshot.rejected,
            "last_rejected": snapshot.last_rejected,
            "last_extra_columns": snapshot.last_extra_columns,
            "incident": snapshot.alarm.incident and incident_document(snapshot.alarm.incident),
            "latest": snapshot.latest,
            "reference": manifest.version,
            "window": manifest.window,
            "alpha": manifest.alpha,
            "detector": manifest.detector,
            "flow": manifest.flow,
            "named_columns": manifest.schema.named,
        }

    async def check_ready(self) -> None:
        unscored = [name for name, served in self.monitors.items() if not (await served.store.snapshot()).has_scorer]
        if unscored:
            raise Unavailable(f"no scorer is ready for {', '.join(unscored)}")
