"""One monitor's rows, windows, verdicts and incidents."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, Literal, Self

import msgspec

from latentwatch.alarms import AlarmState, Incident, Ledger, incident_document
from latentwatch.errors import BacklogFull
from latentwatch.manifest import Manifest
from latentwatch.records import Silence
from latentwatch.schema import Batch
from latentwatch.store.connection import Store, key, reaching_redis

HISTORY_WINDOWS = 10_000
HISTORY_INCIDENTS = 1000
HEARTBEAT_SECONDS = 5

_BACKLOG_VALUES = 1 << 26  # about 512 MiB of unscored rows
_BATCH_VALUES = 1 << 23
_BATCH_WINDOWS = 2000
_ROW_OVERHEAD = 8  # in values


@dataclass(frozen=True, slots=True, kw_only=True)
class Monitor:
    name: str
    layout: str
    width: int
    window: int
    max_age: float  # seconds

    @classmethod
    def of(cls, name: str, manifest: Manifest, max_age: float) -> Self:
        schema = manifest.schema
        return cls(name=name, layout=schema.layout, width=schema.width, window=manifest.window_rows, max_age=max_age)


@dataclass(frozen=True, slots=True, kw_only=True)
class ClosedWindow:
    number: int
    time: float
    rows: int
    batch: Batch | None  # None if its rows were stored under another layout


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    windows: list[ClosedWindow]
    state: AlarmState
    incident_prefix: str
    epoch: bytes  # when this state began; tells it from one that was started afresh since
    stop: int  # rows scored once this is committed


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    """The counters of the state hash, and its JSON fields."""

    format: int | None = None
    rows: int = 0
    cut_rows: int = 0
    windows: int = 0
    scored: int = 0
    events: int = 0
    rejected: int = 0
    extra_columns: int = 0
    alarm: AlarmState = AlarmState()  # noqa: RUF009 (frozen)
    latest: dict[str, Any] | None = None
    last_rejected: dict[str, Any] | None = None
    last_extra_columns: dict[str, Any] | None = None
    silence: Silence | None = None
    has_scorer: bool = False

    @property
    def pending_rows(self) -> int:
        return self.rows - self.cut_rows

    @property
    def backlog_windows(self) -> int:
        return self.windows - self.scored


class MonitorStore:
    def __init__(self, store: Store, monitor: Monitor) -> None:
        self._store, self._redis, self.monitor = store, store.redis, monitor
        self._max_age_ms = round(monitor.max_age * 1000)
        self._max_backlog = max(2 * monitor.window, _BACKLOG_VALUES // (monitor.width + _ROW_OVERHEAD))

    def _key(self, name: str) -> str:
        return key(self.monitor.name, name)

    async def append(self, batch: Batch, keys: Collection[bytes] = ()) -> list[bytes]:
        """All of the rows, or none. Returns those of the keys that were seen before, and then stores nothing."""
        monitor = self.monitor
        settings = monitor.layout, monitor.window, self._max_age_ms, self._max_backlog
        rows = len(batch), batch.pack()
        seen = await self._store.run("append", monitor.name, "state rows windows keys", *settings, *rows, *keys)
        if seen == 0:
            raise BacklogFull(f"{self._max_backlog:,} rows are already waiting to be scored")
        return seen

    async def waiting(self) -> Work | None:
        """The oldest unscored windows, as many as make one batch."""
        monitor = self.monitor
        most = max(1, min(_BATCH_WINDOWS, _BATCH_VALUES // (monitor.window * (monitor.width + _ROW_OVERHEAD))))
        reply = await self._store.run("waiting", monitor.name, "state windows", self._max_age_ms, most)
        if not reply:
            return None
        entries, alarm, epoch = reply
        layout = entries[0][1][-1]
        ranges = [
            (_number(entry) - 1, *map(int, fields[1:8:2]))
            for entry, fields in takewhile(lambda entry: entry[1][-1] == layout, entries)
        ]
        first, (_, _, last, through, _) = ranges[0][1], ranges[-1]
        rows = None
        if layout.decode() == monitor.layout:
            with reaching_redis():
                chunks = await self._redis.xrange(self._key("rows"), first + 1, through)
            joined = Batch.join([Batch.unpack(fields[b"batch"]) for _, fields in chunks]) if chunks else None
            if joined is None or len(joined) < through - first:  # another scorer has just committed some
                return None
            rows = joined[len(joined) - (through - first) :]
        windows = [
            ClosedWindow(
                number=number,
                time=closed_ms / 1000,
                rows=stop - start,
                batch=None if rows is None else rows[start - first : stop - first],
            )
            for number, start, stop, _, closed_ms in ranges
        ]
        state = msgspec.json.decode(alarm, type=AlarmState) if alarm else AlarmState()
        prefix = hashlib.sha256(monitor.name.encode() + epoch).hexdigest()[:10] + "-"
        return Work(windows=windows, state=state, incident_prefix=prefix, epoch=epoch, stop=last)

    async def commit(self, work: Work, ledger: Ledger) -> bool:
        """False if this work was stale, in which case nothing changed."""
        encode, documents = msgspec.json.encode, ledger.window_documents()
        latest = next((encode(d) for d in reversed(documents) if d["status"] == "judged"), b"")
        changes = (
            field
            for incident in ledger.changes
            for field in (
                incident.opened_window,
                encode(incident_document(incident)),
                encode(self._event(incident)),
            )
        )
        return bool(
            await self._store.run(
                "commit",
                self.monitor.name,
                "state rows windows history incidents events",
                *(work.epoch, work.windows[0].number, work.stop, encode(ledger.state), latest),
                *(HISTORY_WINDOWS, HISTORY_INCIDENTS, len(documents), *map(encode, documents), *changes),
            )
        )

    def _event(self, incident: Incident) -> dict[str, Any]:
        details = incident_document(incident)
        time = incident.opened_at if incident.is_open else incident.resolved_at
        return {
            "type": "drift.started" if incident.is_open else "drift.resolved",
            "timestamp": datetime.fromtimestamp(time or 0, UTC).isoformat(timespec="milliseconds"),
            "data": {"monitor": self.monitor.name, "incident": details.pop("id"), **details},
        }

    async def heartbeat(self) -> None:
        with reaching_redis():
            await self._redis.set(self._key("scorer"), self.monitor.layout, ex=6 * HEARTBEAT_SECONDS)

    async def forget_scorer(self) -> None:
        """A scorer that is still alive says so again within a heartbeat."""
        with reaching_redis():
            await self._redis.delete(self._key("scorer"))

    async def snapshot(self) -> Snapshot:
        names = [name for name in Snapshot.__dataclass_fields__ if name != "has_scorer"]
        with reaching_redis():
            pipeline = self._redis.pipeline(transaction=False)
            values, scorer = await pipeline.hmget(self._key("state"), names).get(self._key("scorer")).execute()
        fields = {name: msgspec.json.decode(value) for name, value in zip(names, values, strict=True) if value}
        return msgspec.convert(fields | {"has_scorer": scorer == self.monitor.layout.encode()}, Snapshot)

    async def windows(self, limit: int) -> list[bytes]:
        """As JSON, newest first."""
        with reaching_redis():
            return await self._redis.lrange(self._key("history"), 0, limit - 1)

    async def incidents(self, limit: int) -> list[bytes]:
        """As JSON, newest first."""
        with reaching_redis():
            return await self._redis.zrevrange(self._key("incidents"), 0, limit - 1)

    async def note(self, counter: Literal["rejected", "extra_columns"], details: dict[str, Any]) -> None:
        await self._store.run("note", self.monitor.name, "state", counter, msgspec.json.encode(details))


def _number(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[0])
