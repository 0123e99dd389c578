"""Lease a monitor's windows to scorers. Any number of them test ranges at once, and they commit in order."""

import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from latentwatch.alarms import AlarmRun, AlarmState, Incident, incident_document, reset
from latentwatch.alarms.events import incident_event
from latentwatch.core.results import Verdict
from latentwatch.core.verdict_encoding import decode_verdicts, encode_verdicts
from latentwatch.data.schema import Batch
from latentwatch.service.store import monitor
from latentwatch.service.store.alarm_state import decode_alarm, encode_alarm
from latentwatch.service.store.atomic import EVENTS_KEPT
from latentwatch.service.store.connection import Store, by_name, key, translate_redis_errors
from latentwatch.service.store.deployments import is_placeholder
from latentwatch.service.store.state import HEARTBEAT_LIFETIME_SECONDS

# These limits were chosen by hand. They bound the time lost to a poison window, and the memory of scorers and Redis.
_TRIES_BEFORE_PARKING = 3
_BATCH_BYTES = 64 << 20
_MOST_CLAIMS = 256
_FEW_BYTES = 80 << 10  # Up to this size, the rows come with the lease.
_KEPT_BYTES_PER_ROW = 3 << 10  # If rows are larger than this, fewer of them are kept.


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueConfig:
    """Hold the settings of a work queue. Times are in seconds."""

    max_age: float
    lease: float
    keep_rows: int
    keep_for: float


@dataclass(frozen=True, slots=True, kw_only=True)
class ClosedWindow:
    """Describe a window with the rows from `start` up to `stop`. The chunk `through` has or follows its last row.

    If the rows are the sample of a batch, `batch_rows` is the size of the whole batch. Otherwise it is 0.
    """

    number: int
    time: float
    start: int
    stop: int
    through: int
    layout: str
    batch_rows: int = 0

    @property
    def rows(self) -> int:
        """Return the number of rows."""
        return self.stop - self.start


@dataclass(frozen=True, slots=True, kw_only=True)
class Lease:
    """Hold a lease on some windows of one reference. One with no windows resets the alarm for a new reference.

    Attributes:
        first: The number of the first window.
        learned_rows: The rows before this number were used to fit the first reference.
        state: The alarm state, or None while earlier windows are not committed.
        has_performance_incident: Whether labels have opened an incident that is still open.
        verdicts: The verdicts, if another scorer has saved them already.
        tries: The number of attempts at these windows, including this one.
        epoch: The epoch of the monitor's state. Redis refuses the lease if the state has begun again since.
        fence: The fencing token. Redis refuses the lease once a later one covers these windows.
        chunks: The stored chunks of the windows' rows, if they were few enough to come with the lease.
    """

    first: int
    windows: list[ClosedWindow]
    reference: str
    is_new_reference: bool
    learned_rows: int
    state: AlarmState | None
    has_performance_incident: bool
    verdicts: list[Verdict] | None
    tries: int
    time: float
    incident_prefix: str
    epoch: bytes
    fence: int
    chunks: list[monitor.Chunk] = field(repr=False)

    @property
    def must_park(self) -> bool:
        """Return whether scorers keep failing on this one window, so that it must be set aside."""
        return self.verdicts is None and self.tries > _TRIES_BEFORE_PARKING


class Predictions(NamedTuple):
    """Hold what is kept of some rows for their labels. Each chunk has the number of rows up to its end, and its bytes.

    `task` is the `Task.version` that they belong to, and `is_sample` says that they come from a sampled batch.
    """

    task: str
    is_sample: bool
    chunks: Sequence[tuple[int, bytes]]


class WorkQueue:
    """Give a scorer access to the unscored windows of one monitor."""

    def __init__(self, store: Store, name: str, config: QueueConfig) -> None:
        self._store, self.name, self._config = store, name, config
        self._retention = config.keep_rows, config.keep_rows * _KEPT_BYTES_PER_ROW, _ms(config.keep_for)
        # This is the alarm state that was last sent to Redis, which stores its random id if it stores the state.
        self._sent: tuple[str, AlarmState] = "", AlarmState()

    async def claim(self, most: int) -> Lease | None:
        """Lease up to `most` windows. A range whose lease has expired comes first, and keeps its size."""
        limits = most, _BATCH_BYTES, _ms(self._config.lease), _MOST_CLAIMS, _TRIES_BEFORE_PARKING - 1, _FEW_BYTES
        keys, (rule_id, known) = "state windows claims verdicts rows", self._sent
        if not (reply := await self._store.run("claim", self.name, keys, *limits, rule_id)):
            return None
        claim = by_name(reply)
        entries = [by_name(fields) for _, fields in claim["windows"]]
        # The first fitted reference judges the windows that closed while the monitor was learning.
        has_own_reference = entries and not is_placeholder(entries[0]["reference"].decode())
        reference = entries[0]["reference"] if has_own_reference else claim["served"]
        is_new_reference = reference != claim["alarm_reference"]
        if is_placeholder(reference.decode()) or not (entries or is_new_reference):
            return None
        state = claim["alarm"] and (known if claim["is_known"] else decode_alarm(claim["alarm"], claim["rule_state"]))
        windows = [
            ClosedWindow(
                number=number,
                time=int(entry["closed_ms"]) / 1000,
                start=int(entry["start"]),
                stop=int(entry["stop"]),
                through=int(entry["through"]),
                layout=entry["layout"].decode(),
                batch_rows=int(entry.get("batch_rows", 0)),
            )
            for number, entry in enumerate(entries, claim["first"])
        ]
        return Lease(
            first=claim["first"],
            windows=windows,
            reference=reference.decode(),
            is_new_reference=is_new_reference,
            learned_rows=claim["learned_rows"],
            state=state,
            has_performance_incident=bool(claim["has_performance_incident"]),
            verdicts=claim["verdicts"] and decode_verdicts(claim["verdicts"]),
            tries=claim["tries"],
            time=claim["now_ms"] / 1000,
            # It is random, because window numbers are used again if Redis returns from an older snapshot.
            incident_prefix=f"{uuid.uuid4().hex[:10]}-",
            epoch=claim["epoch"],
            fence=claim["fence"],
            chunks=[(entry_id, {form: value}) for entry_id, (form, value) in claim["chunks"] or ()],
        )

    async def rows(self, lease: Lease) -> list[Batch] | None:
        """Return the rows of each window, or None if they are gone, which means that the lease is out of date."""
        start, last = lease.windows[0].start, lease.windows[-1]
        first, rows = await monitor.MonitorStore(self._store, self.name).rows(start, last.through, lease.chunks)
        if rows is None or first != start or len(rows) < last.stop - start:
            return None
        return [rows[window.start - start : window.stop - start] for window in lease.windows]

    async def renew(self, lease: Lease) -> bool:
        """Extend the lease. Return False if it has passed to another scorer."""
        return await self._renew(lease, self._config.lease)

    async def release(self, lease: Lease, *, is_untried: bool = False) -> None:
        """End the lease at once. This counts as a try, as an expired lease does, unless its windows are untried."""
        await self._renew(lease, 0, is_untried=is_untried)

    async def save_verdicts(self, lease: Lease, verdicts: Sequence[Verdict]) -> None:
        """Store the verdicts, for the scorer that commits the windows before these."""
        await self._renew(lease, 0, encode_verdicts(verdicts))

    async def _renew(self, lease: Lease, seconds: float, verdicts: bytes = b"", *, is_untried: bool = False) -> bool:
        arguments = lease.epoch, lease.first, lease.fence, _ms(seconds), verdicts, int(is_untried)
        return bool(await self._store.run("renew_lease", self.name, "state claims verdicts", *arguments))

    async def commit(self, lease: Lease, alarm_run: AlarmRun, predictions: Predictions | None = None) -> bool:
        """Store the verdicts and their events. Return False if the lease was out of date and nothing changed."""
        return await self._commit((lease.epoch, lease.first, lease.fence, lease.reference), alarm_run, predictions)

    async def end_incidents(self) -> bool:
        """Resolve the open incidents of a monitor that is not scored any more. Return False if nothing changed."""
        names = "alarm", "epoch", "scored", "fence", "alarm_reference"
        with translate_redis_errors():
            alarm, epoch, scored, fence, reference = await self._store.redis.hmget(key(self.name, "state"), names)
        if not alarm:
            return False
        state, ended = reset(decode_alarm(alarm), int(scored), time.time(), "removed")
        seen = epoch, scored, fence, reference
        return bool(ended) and await self._commit(seen, AlarmRun(state, [], [], list(ended)))

    async def _commit(
        self, seen: Sequence[bytes | str | int], alarm_run: AlarmRun, predictions: Predictions | None = None
    ) -> bool:
        encode, documents = msgspec.json.encode, alarm_run.window_documents()
        latest = next((encode(d) for d in reversed(documents) if d["status"] == "judged"), b"")
        parked = sum(document["status"] == "parked" for document in documents)
        unjudged = sum(document["status"] != "judged" for document in documents)
        opened = sum(incident.is_open for incident in alarm_run.changes)
        limits = *self._retention, monitor.HISTORY_WINDOWS, monitor.HISTORY_INCIDENTS, EVENTS_KEPT
        arguments: list[Any] = [*seen, *encode_alarm(alarm_run.state), latest, parked, *limits, opened, len(documents)]
        task, is_sample, chunks = predictions or ("", False, ())
        self._sent = uuid.uuid4().hex, alarm_run.state
        arguments += task, int(is_sample), len(chunks), unjudged, self._sent[0], *map(encode, documents)
        arguments += *(part for chunk in chunks for part in chunk), *incident_arguments(self.name, alarm_run.changes)
        keys = f"state rows windows history incidents events claims verdicts prediction_queue {monitor.STAGED_KEYS}"
        return bool(await self._store.run("commit", self.name, keys, *arguments))

    async def maintain(self, version: str, error: str | None = None, fewest_rows: int = 0) -> None:
        """Close an old window, drop old data, and record that a scorer has loaded `version`, or why it cannot.

        `fewest_rows` is the smallest window that this version can judge. No smaller window is closed for its age.
        """
        times = _ms(monitor.KEY_SECONDS), _ms(HEARTBEAT_LIFETIME_SECONDS)
        arguments = version, error or "", _ms(self._config.max_age), *self._retention, *times, fewest_rows
        keys = f"state rows windows keys scorer {monitor.STAGED_KEYS}"
        await self._store.run("maintain", self.name, keys, *arguments)


def incident_arguments(name: str, changes: Sequence[Incident]) -> Iterator[int | bytes]:
    """Yield the first window, the record and the event of each changed incident, as the scripts take them."""
    for one in changes:
        yield one.opened_window
        yield from map(msgspec.json.encode, (incident_document(one), incident_event(name, one)))


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
