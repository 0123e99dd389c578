"""Lease a monitor's windows to scorers. Any number of them test ranges at once, and they commit in order."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from latentwatch.alarms import AlarmRun, AlarmState, incident_document, reset
from latentwatch.alarms.events import incident_event
from latentwatch.core.results import Verdict
from latentwatch.core.verdict_encoding import decode_verdicts, encode_verdicts
from latentwatch.data.schema import Batch
from latentwatch.service.store import monitor
from latentwatch.service.store.atomic import EVENTS_KEPT, by_name
from latentwatch.service.store.connection import Store, key, translate_redis_errors
from latentwatch.service.store.deployments import is_placeholder

HEARTBEAT_SECONDS = 5

_TRIES_BEFORE_PARKING = 3
_BATCH_BYTES = 64 << 20
_MOST_CLAIMS = 256
_KEPT_BYTES_PER_ROW = 3 << 10  # of larger rows, fewer are kept


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueConfig:
    """The settings of a work queue. Times are in seconds."""

    max_age: float
    lease: float
    keep_rows: int
    keep_for: float


@dataclass(frozen=True, slots=True, kw_only=True)
class ClosedWindow:
    number: int
    time: float
    start: int
    stop: int
    through: int
    layout: str

    @property
    def rows(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True, slots=True, kw_only=True)
class Lease:
    """A lease on some windows of one reference. One with no windows only moves the alarm state to a new reference."""

    first: int
    windows: list[ClosedWindow]
    reference: str
    is_new_reference: bool
    learned_rows: int  # those before this number became the first reference
    state: AlarmState | None  # None while earlier windows are uncommitted
    verdicts: list[Verdict] | None  # if a scorer has left them
    tries: int  # this one included
    time: float
    incident_prefix: str
    epoch: bytes  # when this state began; tells it from one that was started afresh since
    fence: int

    @property
    def must_park(self) -> bool:
        """Whether scorers keep failing on this one window, so that it must be set aside."""
        return self.verdicts is None and self.tries > _TRIES_BEFORE_PARKING


class WorkQueue:
    def __init__(self, store: Store, name: str, config: QueueConfig) -> None:
        self._store, self.name, self._config = store, name, config
        self._retention = config.keep_rows, config.keep_rows * _KEPT_BYTES_PER_ROW, _ms(config.keep_for)

    async def claim(self, most: int) -> Lease | None:
        """Lease up to `most` windows. A range whose lease has lapsed comes first, and keeps its size."""
        limits = most, _BATCH_BYTES, _ms(self._config.lease), _MOST_CLAIMS, _TRIES_BEFORE_PARKING - 1
        if not (reply := await self._store.run("claim", self.name, "state windows claims verdicts", *limits)):
            return None
        claim = by_name(reply)
        entries = [by_name(fields) for _, fields in claim["windows"]]
        # The first fitted reference judges the windows that closed while the monitor was learning.
        has_own_reference = entries and not is_placeholder(entries[0]["reference"].decode())
        reference = entries[0]["reference"] if has_own_reference else claim["served"]
        is_new_reference = reference != claim["alarm_reference"]
        if is_placeholder(reference.decode()) or not (entries or is_new_reference):
            return None
        windows = [
            ClosedWindow(
                number=number,
                time=int(entry["closed_ms"]) / 1000,
                start=int(entry["start"]),
                stop=int(entry["stop"]),
                through=int(entry["through"]),
                layout=entry["layout"].decode(),
            )
            for number, entry in enumerate(entries, claim["first"])
        ]
        return Lease(
            first=claim["first"],
            windows=windows,
            reference=reference.decode(),
            is_new_reference=is_new_reference,
            learned_rows=claim["learned_rows"],
            state=claim["alarm"] and msgspec.json.decode(claim["alarm"], type=AlarmState),
            verdicts=claim["verdicts"] and decode_verdicts(claim["verdicts"]),
            tries=claim["tries"],
            time=claim["now_ms"] / 1000,
            # It is random, because window numbers are used again if Redis returns from an older snapshot.
            incident_prefix=f"{uuid.uuid4().hex[:10]}-",
            epoch=claim["epoch"],
            fence=claim["fence"],
        )

    async def rows(self, lease: Lease) -> list[Batch] | None:
        """Return the rows of each window, or None if they are gone, which means that the lease is out of date."""
        start, last = lease.windows[0].start, lease.windows[-1]
        first, rows = await monitor.MonitorStore(self._store, self.name).rows(start, last.through)
        if rows is None or first != start or len(rows) < last.stop - start:
            return None
        return [rows[window.start - start : window.stop - start] for window in lease.windows]

    async def renew(self, lease: Lease) -> bool:
        return await self._hold(lease, self._config.lease)

    async def release(self, lease: Lease) -> None:
        """End the lease at once. This counts as a try, as a lapsed lease does."""
        await self._hold(lease, 0)

    async def save_verdicts(self, lease: Lease, verdicts: Sequence[Verdict]) -> None:
        """Store the verdicts, for the scorer that commits the windows before these."""
        await self._hold(lease, 0, encode_verdicts(verdicts))

    async def _hold(self, lease: Lease, seconds: float, verdicts: bytes = b"") -> bool:
        claim = lease.epoch, lease.first, lease.fence
        return bool(
            await self._store.run("renew_lease", self.name, "state claims verdicts", *claim, _ms(seconds), verdicts)
        )

    async def commit(self, lease: Lease, alarm_run: AlarmRun) -> bool:
        """Store the verdicts and their events. Return False if the lease was out of date and nothing changed."""
        return await self._commit((lease.epoch, lease.first, lease.fence, lease.reference), alarm_run)

    async def end_incident(self) -> bool:
        """Resolve the incident of a monitor that is not scored any more. Return False if nothing changed."""
        with translate_redis_errors():
            fields = "alarm", "epoch", "scored", "fence", "alarm_reference"
            alarm, *seen = await self._store.redis.hmget(key(self.name, "state"), fields)
        if not alarm:
            return False
        state, ended = reset(msgspec.json.decode(alarm, type=AlarmState), int(seen[1]), time.time(), "removed")
        return bool(ended) and await self._commit(seen, AlarmRun(state, [], [], list(ended)))

    async def _commit(self, seen: Sequence[bytes | str | int], alarm_run: AlarmRun) -> bool:
        encode, documents = msgspec.json.encode, alarm_run.window_documents()
        latest = next((encode(d) for d in reversed(documents) if d["status"] == "judged"), b"")
        parked = sum(document["status"] == "parked" for document in documents)
        changes = (
            field
            for incident in alarm_run.changes
            for field in (
                incident.opened_window,
                encode(incident_document(incident)),
                encode(incident_event(self.name, incident)),
            )
        )
        return bool(
            await self._store.run(
                "commit",
                self.name,
                f"state rows windows history incidents events claims verdicts {monitor.STAGED_KEYS}",
                *(*seen, encode(alarm_run.state), latest, parked),
                *(*self._retention, monitor.HISTORY_WINDOWS, monitor.HISTORY_INCIDENTS, EVENTS_KEPT),
                sum(incident.is_open for incident in alarm_run.changes),
                *(len(documents), *map(encode, documents), *changes),
            )
        )

    async def maintain(self, version: str, error: str | None = None, fewest_rows: int = 0) -> None:
        """Close an old window and drop old data; and say that a scorer has `version`, or why it cannot.

        `fewest_rows` is the smallest window that this version can judge. No smaller one closes by age.
        """
        times = _ms(monitor.KEY_SECONDS), _ms(6 * HEARTBEAT_SECONDS)
        arguments = version, error or "", _ms(self._config.max_age), *self._retention, *times, fewest_rows
        await self._store.run(
            "maintain", self.name, f"state rows windows keys scorer {monitor.STAGED_KEYS}", *arguments
        )


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
