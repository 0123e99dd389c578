"""Read request bodies, and bound the memory that large ones hold together."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from starlette.types import Receive

from latentwatch.api.ingest import limits
from latentwatch.errors import BacklogFull, BrokenJson, TooLarge

WAIT_SECONDS = 30
ARRIVAL_SECONDS = 60  # for each MAX_BODY_BYTES that a body may have


class Room:
    """A stock of something. Whoever waits for it is not read from meanwhile, so TCP holds the sender back."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._turn = asyncio.Lock()  # first come, first served, or small takers would starve a large one
        self._returned = asyncio.Event()

    @asynccontextmanager
    async def hold(self, amount: int) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(WAIT_SECONDS), self._turn:
                while self._free < amount:
                    self._returned.clear()
                    await self._returned.wait()
                self._free -= amount
        except TimeoutError:
            raise BacklogFull("too many large requests are being read at once; retry") from None
        try:
            yield
        finally:
            self._free += amount
            self._returned.set()


class Body:
    """Read in two steps, so that a small one needs neither room nor a timer."""

    def __init__(self, receive: Receive, declared: int | None, limit: int = limits.MAX_BODY_BYTES) -> None:
        self._receive, self._declared, self._limit = receive, declared, limit
        self._check(declared or 0)
        self.most = limit if declared is None else declared
        self._parts: list[bytes] = []
        self._size = 0
        self._complete = False

    async def small(self) -> bytes | None:
        """None if the body is large."""
        if (self._declared or 0) > limits.SMALL_BYTES:
            return None
        await self._read(self._parts.append, limits.SMALL_BYTES)
        return self._joined() if self._size <= limits.SMALL_BYTES else None

    async def whole(self) -> bytes:
        await self.copy(self._parts.append)
        return self._joined()

    async def copy(self, write: Callable[[bytes], object]) -> None:
        """What has not been read yet."""
        seconds = ARRIVAL_SECONDS * max(1, math.ceil(self.most / limits.MAX_BODY_BYTES))
        try:
            async with asyncio.timeout(seconds):
                await self._read(write, self._limit)
        except TimeoutError:
            raise limits.SlowBody(f"the body did not arrive within {seconds:,} s") from None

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
