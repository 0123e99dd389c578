"""Move one topic's messages into one monitor, each exactly once, in the order in which they were produced.

Every replica fetches and decodes its own partitions. The one that has partition 0 is the *writer*. The others offer it
their next messages through Redis. It merges all of them, and stores the rows together with the position of every
partition, if that position is still the one that it read. So a stale consumer stores nothing, and whatever is lost on
the way is fetched again. The times were chosen by hand.
"""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from latentwatch.core.errors import BacklogFull, LatentwatchError, Unavailable, UnknownMonitor
from latentwatch.core.logs import describe_error
from latentwatch.data.label_ids import LABEL
from latentwatch.service.api.monitor_cache import MonitorCache, MonitorHandle
from latentwatch.service.sources.decoding import Decoder
from latentwatch.service.sources.health import STALL_SECONDS, make_report
from latentwatch.service.sources.kafka import KafkaClient
from latentwatch.service.sources.merge import Merged, merge
from latentwatch.service.sources.messages import Messages
from latentwatch.service.sources.partitions import PartitionBuffers
from latentwatch.service.sources.progress import Progress, TopicState, follow_topic
from latentwatch.service.sources.settings import KafkaSettings
from latentwatch.service.store import Store
from latentwatch.service.store.labels import add_labels
from latentwatch.service.store.monitor import AppendRequest, Position, PositionMoved, ReferenceChanged, pack_chunks
from latentwatch.service.store.sources import SourceStore

log = logging.getLogger(__name__)

LATE_SECONDS = 2.0  # A message may reach its broker this long after later ones, and still be stored in its place.

_FETCH_SECONDS = 0.1
_BUSY_MESSAGES = 1000  # After a step that stored this many, more are likely to be waiting.
_RETRY_SECONDS = 1.0
_LOG_SECONDS = 30
_ASK_SECONDS = 0.5  # The writer asks the brokers about the topic this often.
_REPEAT_SECONDS = 5  # The others ask this often. Offers, reports and committed offsets are renewed as often.

_Result = TypeVar("_Result")


class Source:
    """One replica's part in reading a topic."""

    def __init__(self, settings: KafkaSettings, store: Store, monitors: MonitorCache) -> None:
        self._settings, self._store, self._monitors = settings, store, monitors
        self._stored = SourceStore(store, settings.monitor, settings.name)
        self._client, self._decoder = KafkaClient(settings), Decoder(settings)
        self._buffers, self._thread = PartitionBuffers(self._client, self._decoder), ThreadPoolExecutor(1)
        self._progress: Progress | None = None
        self._topic: TopicState | None = None
        self._recent_ends: deque[tuple[float, dict[int, int]]] = deque()  # When the partitions ended where.
        self._earlier_ends: dict[int, int] = {}
        self._offered: dict[int, tuple[str, int]] = {}
        self._is_busy = False
        self._logged: str | None = None
        self._reported: object = None
        self._asked_at = self._repeated_at = self._reported_at = self._logged_at = self._skip_logged_at = -math.inf
        self._started_at = self._moved_at = time.monotonic()

    @property
    def _is_writer(self) -> bool:
        return 0 in self._client.assigned

    async def run(self) -> None:
        """Read until this is cancelled, and then leave the group."""
        try:
            while True:
                await self.step()
        finally:
            await self.close()

    async def close(self) -> None:
        """Leave the group."""
        await self._in_thread(self._client.leave)

    async def step(self) -> None:
        """Fetch once, and store or offer what can be. After a failure, wait for a moment and keep the position."""
        failure = None
        try:
            await self._read()
        except (PositionMoved, ReferenceChanged):  # The next step starts from what Redis has.
            self._is_busy = False
        except BacklogFull:  # The buffers fill up, which pauses their partitions.
            self._is_busy, self._moved_at = False, time.monotonic()
            await asyncio.sleep(_FETCH_SECONDS)
        except Exception as error:  # The other sources of this process go on, whatever it is.
            failure, self._moved_at = _describe(error), time.monotonic()
            await self._in_thread(self._buffers.wait, _RETRY_SECONDS)
        with suppress(Unavailable):
            await self._report(failure)

    async def _read(self) -> None:
        version, position = await self._stored.read()
        handle = await self._monitor(version)
        self._progress = progress = msgspec.json.decode(position, type=Progress) if position else None
        is_due = time.monotonic() - self._asked_at >= (_ASK_SECONDS if self._is_writer else _REPEAT_SECONDS)
        if is_due or progress is None or self._topic is None or progress.offsets.keys() != self._topic.ends.keys():
            followed = follow_topic(progress, await self._ask_brokers(), self._settings.start)
            if progress and followed.generation != progress.generation:  # This may read messages again, so ask twice.
                followed = follow_topic(progress, await self._ask_brokers(), self._settings.start)
            if followed != progress:
                await self._stored.move(self._position(position, followed), version)
                if progress and progress.generation != followed.generation:
                    log.warning(
                        "%s: the topic %s was made again or cut short", self._settings.monitor, self._settings.topic
                    )
                return
        assert progress is not None
        seconds, self._is_busy = 0 if self._is_busy else _FETCH_SECONDS, False
        own = await self._in_thread(self._buffers.fill, progress, handle.manifest, seconds)
        if time.monotonic() - self._repeated_at >= _REPEAT_SECONDS:
            self._repeated_at, self._offered = time.monotonic(), {}
            await self._in_thread(self._client.publish_offsets, progress.offsets)
        tag = f"{progress.generation} {version}"
        if self._is_writer:
            await self._write(await self._gather(own, progress, tag), progress, position, handle)
        elif fresh := {
            p: one for p, one in own.items() if one.stop > one.start and self._offered.get(p) != (tag, one.stop)
        }:
            await self._stored.offer({partition: one.pack(tag) for partition, one in fresh.items()})
            self._offered |= {partition: (tag, one.stop) for partition, one in fresh.items()}

    async def _monitor(self, version: str) -> MonitorHandle:
        """Return the monitor under the version that Redis serves."""
        name = self._settings.monitor
        if (handle := self._monitors.monitors.get(name)) is None or handle.manifest.version != version:
            await self._monitors.refresh(name)
            if (handle := self._monitors.find(name)).manifest.version != version:
                await asyncio.sleep(_FETCH_SECONDS)
                raise ReferenceChanged
        self._decoder.check(handle.manifest)
        return handle

    async def _ask_brokers(self) -> TopicState:
        self._topic, self._asked_at = None, time.monotonic()
        self._topic = topic = await self._in_thread(self._client.describe_topic)
        self._recent_ends.append((time.monotonic(), topic.ends))
        while self._recent_ends and self._recent_ends[0][0] <= self._asked_at - LATE_SECONDS:
            self._earlier_ends = self._recent_ends.popleft()[1]
        return topic

    async def _gather(self, own: dict[int, Messages], progress: Progress, tag: str) -> dict[int, Messages]:
        """Return the next messages of every partition, from this replica and from the offers of the others."""
        offers = await self._stored.offers([partition for partition in progress.offsets if partition not in own])
        waiting = {}
        for partition, offset in progress.offsets.items():
            found = Messages.unpack(offers[partition], tag) if partition in offers else own.get(partition)
            is_usable = found is not None and found.start <= offset
            waiting[partition] = (
                found.from_offset(offset) if found is not None and is_usable else Messages(offset, offset)
            )
        return waiting

    async def _write(
        self, waiting: dict[int, Messages], progress: Progress, stored: str, handle: MonitorHandle
    ) -> None:
        assert self._topic is not None
        merged = merge(waiting, self._topic.ends, self._earlier_ends)
        after = progress.after(merged, self._topic, time.time())
        if after.offsets != progress.offsets:
            await self._store_rows(merged, self._position(stored, after), handle)
            if after.skipped > progress.skipped and time.monotonic() - self._skip_logged_at >= _LOG_SECONDS:
                self._skip_logged_at, names = time.monotonic(), (self._settings.monitor, self._settings.name)
                log.warning("%s: the source %r skipped the message at %s", *names, after.last_skipped)
            self._progress, self._is_busy = after, len(merged.headers) >= _BUSY_MESSAGES
        if after.offsets != progress.offsets or not after.lag(self._topic):
            self._moved_at = time.monotonic()

    async def _store_rows(self, merged: Merged, position: Position, handle: MonitorHandle) -> None:
        manifest = handle.manifest
        if merged.rows is None:
            await self._stored.move(position, manifest.version)
        elif self._settings.carries == "labels":
            labels = merged.rows.numbers.ravel().view(LABEL)
            await add_labels(self._store, self._settings.monitor, manifest, labels, position=position)
        else:
            extra = [one.extra_columns for one in merged.taken.values() if len(one) and one.extra_columns][:1]
            request = AppendRequest(chunks=pack_chunks(merged.rows), extra_columns=extra, position=position)
            await handle.store.append(request, manifest.version, handle.settings.max_window_age)

    def _position(self, stored: str, progress: Progress) -> Position:
        return Position(self._stored.field, stored, msgspec.json.encode(progress).decode())

    async def _report(self, failure: str | None) -> None:
        """Log and store how the source is doing. Another replica's report is stored only if the writer gives none."""
        now, cause = time.monotonic(), self._client.recent_errors() or "does something else use its `group`?"
        if not self._is_writer:
            self._moved_at = now
        elif not failure and now - self._moved_at > STALL_SECONDS:
            failure = f"a partition has messages that no replica delivers ({cause})"
        report = make_report(self._progress, self._topic, failure, time.time())
        if report.error != self._logged and (not self._logged or now - self._logged_at >= _LOG_SECONDS):
            self._logged, self._logged_at, words = report.error, now, report.error or "has recovered"
            level = logging.ERROR if report.error else logging.INFO
            log.log(level, "%s: the source %r %s", self._settings.monitor, self._settings.name, words)
        content = msgspec.structs.replace(report, expires=0)
        if now - self._reported_at < (_REPEAT_SECONDS if content == self._reported else _ASK_SECONDS):
            return
        self._reported, self._reported_at = content, now
        if self._is_writer:
            await self._stored.report(report)
        elif failure or now - self._started_at > STALL_SECONDS:
            failure = failure or f"no replica has partition 0 ({cause})"
            report = make_report(self._progress, self._topic, failure, time.time())
            await self._stored.report(report, unless_later_than=report.expires - STALL_SECONDS)

    async def _in_thread(self, call: Callable[..., _Result], *arguments: Any) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, *arguments)


def _describe(error: Exception) -> str:
    if isinstance(error, UnknownMonitor):
        return "there is no such monitor"
    return str(error) if isinstance(error, LatentwatchError) else describe_error(error)
