"""Queue the calls for one monitor, and pass them to the gate process in groups.

The times and the sizes were chosen by hand. A caller is inside a request of its own, so a refusal is more use to it
than a late answer.
"""

import asyncio
import logging
import math
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from latentwatch.core.errors import BacklogFull, BadReference, Unavailable
from latentwatch.data.manifest import Manifest
from latentwatch.data.schema import Batch
from latentwatch.service.gate.messages import LENGTH, Load, Reply, Score, frame
from latentwatch.service.gate.process import GateProcess

log = logging.getLogger(__name__)

WAIT_SECONDS = 0.5  # A call waits this long for its turn.
LOAD_WAIT_SECONDS = 45  # It waits this long for a reference to load. Common clients give up after 60 s.
MOST_CALLS = 256
_GROUP_SIZE = 1 << 13  # In the unit of `Schema.row_size`: one photo, 64 texts, or 800 rows of ten columns.
# A process that takes longer than these is stuck, and is replaced. Each text or photo adds to the time for scoring.
_LOAD_SECONDS, _SCORE_SECONDS, _CELL_SECONDS = 600, 45, 0.5
_RELOAD_SECONDS = 5  # A reference that failed to load is tried again after this long.

_decode = msgspec.msgpack.Decoder(Reply).decode


@dataclass(eq=False)
class _Call:
    manifest: Manifest
    rows: Batch
    answer: asyncio.Future[list[float]]
    arrived: float = field(default_factory=time.monotonic)

    def fail(self, error: Exception) -> None:
        if not self.answer.done():
            self.answer.set_exception(error)


class CallQueue:
    """The calls for one monitor. A group is whatever arrived while the group before it was scored.

    Args:
        name: The monitor's name.
        process: The gate process, which all monitors share.
        folders_of: Returns the folders that hold a version of the reference. It may block.
    """

    def __init__(self, name: str, process: GateProcess, folders_of: Callable[[str], Iterable[Path]]) -> None:
        self._name, self._process, self._folders_of = name, process, folders_of
        self._calls: deque[_Call] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._loaded = ""  # The version that the process holds for this monitor.
        self._is_loading = False
        self._scoring_since: float | None = None
        self._failure = "", "", 0.0  # A version that did not load, the reason, and the time to try again.

    def has_loaded(self, version: str) -> bool:
        """Tell whether the process is alive and holds this version."""
        return self._loaded == version and self._streams is not None and not self._streams[0].at_eof()

    def is_idle(self) -> bool:
        """Tell whether no call is waiting or being answered."""
        return self._sender is None or self._sender.done()

    async def ask(self, manifest: Manifest, rows: Batch) -> list[float]:
        """Return a p-value for each row or whole segment. With no rows, only load the reference."""
        is_slow = self._scoring_since is not None and time.monotonic() - self._scoring_since > WAIT_SECONDS
        if is_slow or len(self._calls) >= MOST_CALLS:
            raise self._overloaded()
        loop = asyncio.get_running_loop()
        self._calls.append(call := _Call(manifest, rows, loop.create_future()))
        if self.is_idle():
            self._sender = asyncio.create_task(self._send())
        loop.call_later(WAIT_SECONDS, self._expire, weakref.ref(call))  # The timer must not keep the rows.
        return await call.answer

    def close(self) -> None:
        """Close the connection, which makes the process drop the reference."""
        if self._streams:
            self._streams[1].close()
        self._streams, self._loaded = None, ""

    def _overloaded(self) -> BacklogFull:
        return BacklogFull(f"the gate of {self._name!r} is busy with other calls; retry")

    def _expire(self, weak: "weakref.ref[_Call]") -> None:
        """Refuse a call that is still waiting for its turn."""
        if (call := weak()) is None or call not in self._calls:
            return
        if self._is_loading and time.monotonic() - call.arrived < LOAD_WAIT_SECONDS:
            asyncio.get_running_loop().call_later(WAIT_SECONDS, self._expire, weak)
            return
        self._calls.remove(call)
        loading = Unavailable(f"the gate is still loading the reference of {self._name!r}; retry")
        call.fail(loading if self._is_loading else self._overloaded())

    async def _send(self) -> None:
        while self._calls:
            manifest, group = self._calls[0].manifest, []
            try:
                if not self.has_loaded(manifest.version):
                    await self._load(manifest.version)
                await self._score(group := self._take(manifest, _GROUP_SIZE), manifest.segment)
            except Exception as error:  # No caller may be left waiting, whatever went wrong.
                for call in group or self._take(manifest, math.inf):
                    call.fail(error)

    def _take(self, manifest: Manifest, most: float) -> list[_Call]:
        """Remove the first calls that were read under this version, until their size reaches `most`."""
        group = []
        while self._calls and most > 0 and self._calls[0].manifest.version == manifest.version:
            group.append(self._calls.popleft())
            most -= len(group[-1].rows) * manifest.schema.row_size
        return group

    async def _load(self, version: str) -> None:
        failed, reason, retry_at = self._failure
        if failed == version and time.monotonic() < retry_at:
            raise BadReference(reason)
        self._is_loading = True
        try:
            folders = await asyncio.to_thread(lambda: [str(one.absolute()) for one in self._folders_of(version)])
            if error := (await self._exchange(Load(version, folders), _LOAD_SECONDS)).error:
                if (version, error) != (failed, reason):
                    log.error("%s: the gate cannot load the reference: %s", self._name, error)
                self._failure = version, error, time.monotonic() + _RELOAD_SECONDS
                raise BadReference(error)
            self._loaded = version
        except OSError as error:
            raise Unavailable(f"the gate cannot read the reference: {error.strerror}") from None
        finally:
            self._is_loading = False

    async def _score(self, group: list[_Call], segment: int) -> None:
        p_values: list[float] = []
        if batches := [call.rows for call in group if len(call.rows)]:
            self._scoring_since = time.monotonic()
            try:
                rows = Batch.join(batches)
                seconds = _SCORE_SECONDS + (0 if rows.contents is None else _CELL_SECONDS * rows.contents.size)
                reply = await self._exchange(Score(rows.pack()), seconds)
            finally:
                self._scoring_since = None
            if reply.error:
                raise Unavailable(f"the gate failed on these rows: {reply.error}")
            p_values = reply.p_values
        start = 0
        for call in group:
            own = p_values[start : (start := start + len(call.rows) // segment)]
            if not call.answer.done():
                call.answer.set_result(own)

    async def _exchange(self, request: Load | Score, seconds: float) -> Reply:
        try:
            if self._streams is None or self._streams[0].at_eof():
                self.close()
                self._streams = await self._process.connect()
            reader, writer = self._streams
            writer.write(frame(request))
            async with asyncio.timeout(seconds):
                return _decode(await reader.readexactly(*LENGTH.unpack(await reader.readexactly(LENGTH.size))))
        except (OSError, EOFError, RuntimeError) as error:  # uvloop raises RuntimeError for a closed connection.
            if isinstance(error, TimeoutError):
                log.error("%s: the gate process is stuck, so it is replaced", self._name)
                self._process.stop()
            self.close()
            raise Unavailable("the gate process has died; retry") from None
