"""Read request bodies, and bound the memory that large ones hold together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.types import Receive

from latentwatch.api.ingest import limits
from latentwatch.errors import BacklogFull, BrokenJson

WAIT_SECONDS = 30
ARRIVAL_SECONDS = 60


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

    def __init__(self, receive: Receive, declared: int | None) -> None:
        limits.check(declared or 0, limits.MAX_BODY_BYTES, "bytes")
        self.most = limits.MAX_BODY_BYTES if declared is None else declared
        self._receive, self._declared = receive, declared
        self._parts: list[bytes] = []
        self._size = 0
        self._complete = False

    async def small(self) -> bytes | None:
        """None if the body is large."""
        return None if (self._declared or 0) > limits.SMALL_BYTES else await self._read(limits.SMALL_BYTES)

    async def whole(self) -> bytes:
        try:
            async with asyncio.timeout(ARRIVAL_SECONDS):
                body = await self._read(limits.MAX_BODY_BYTES)
        except TimeoutError:
            raise limits.SlowBody(f"the body did not arrive within {ARRIVAL_SECONDS} s") from None
        limits.check(self._size, limits.MAX_BODY_BYTES, "bytes")
        assert body is not None
        return body

    async def _read(self, most: int) -> bytes | None:
        while not self._complete and self._size <= most:
            event = await self._receive()
            if event["type"] == "http.disconnect":
                raise BrokenJson("the connection closed before the body was complete")
            self._parts.append(event.get("body", b""))
            self._size += len(self._parts[-1])
            self._complete = not event.get("more_body")
        if self._size > most:
            return None
        body, self._parts = b"".join(self._parts), []
        return body
