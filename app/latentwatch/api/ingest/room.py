"""Read request bodies, and bound the memory that large ones hold together."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from starlette.types import Receive

from latentwatch.api.ingest import limits
from latentwatch.errors import BacklogFull, BrokenJson, TooLarge

WAIT_SECONDS = 30
ARRIVAL_SECONDS = 60  # for each MAX_BODY_BYTES that a body may have
# While others wait for its memory, a body must bring SMALL_BYTES in this time. That is half of the speed that the
# largest body needs to meet its deadline.
STALL_SECONDS = 2


class Room:
    """A weighted semaphore. Monitors are served in rotation, and each monitor's requests in order of arrival."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._first = asyncio.Lock()  # without an order, small requests would starve a large one
        self._released = asyncio.Event()

    def has_waiters(self) -> bool:
        return self._first.locked()

    @asynccontextmanager
    async def hold(self, amount: int, monitor: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(WAIT_SECONDS), self._queues.setdefault(monitor, asyncio.Lock()), self._first:
                while self._free < amount:
                    self._released.clear()
                    await self._released.wait()
                self._free -= amount
        except TimeoutError:
            raise BacklogFull("too many large requests are being read at once; retry") from None
        try:
            yield
        finally:
            self._free += amount
            self._released.set()


class Body:
    """Read a body in two steps, so that a small one needs neither reserved memory nor a timer."""

    def __init__(self, receive: Receive, declared: int | None, limit: int = limits.MAX_BODY_BYTES) -> None:
        self._receive, self._limit = receive, limit
        self._check(declared or 0)
        self.most = limit if declared is None else declared
        self._parts: list[bytes] = []
        self._size = 0
        self._complete = False

    async def small(self) -> bytes | None:
        """Return the body if it is small. A sender that only announces a large one thus reserves no memory."""
        await self._read(self._parts.append, limits.SMALL_BYTES)
        return self._joined() if self._size <= limits.SMALL_BYTES else None

    async def whole(self, others_wait: Callable[[], bool]) -> bytes:
        await self.copy(self._parts.append, others_wait)
        return self._joined()

    async def copy(self, write: Callable[[bytes], object], others_wait: Callable[[], bool] = lambda: False) -> None:
        """Pass the rest of the body to `write`. A slow body is refused early while `others_wait()` is true."""
        seconds = ARRIVAL_SECONDS * max(1, math.ceil(self.most / limits.MAX_BODY_BYTES))
        try:
            async with asyncio.timeout(seconds):
                while not self._complete:
                    await self._read_step(write, others_wait)
        except TimeoutError:
            raise limits.SlowBody(f"the body did not arrive within {seconds:,} s") from None

    async def _read_step(self, write: Callable[[bytes], object], others_wait: Callable[[], bool]) -> None:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                await self._read(write, self._size + limits.SMALL_BYTES)
        except TimeoutError:
            if others_wait():
                raise limits.SlowBody("the body arrived too slowly while other large requests waited; retry") from None

    async def _read(self, write: Callable[[bytes], object], enough: int) -> None:
        while not self._complete and self._size <= enough:
            event = await self._receive()
            if event["type"] == "http.disconnect":
                raise BrokenJson("the connection closed before the body was complete")
            part, self._complete = event.get("body", b""), not event.get("more_body")
            self._size += len(part)
            self._check(self._size)
            write(part)

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise TooLarge(f"this request's body may have {self._limit:,} bytes, and it has more")

    def _joined(self) -> bytes:
        body, self._parts = b"".join(self._parts), []
        return body
