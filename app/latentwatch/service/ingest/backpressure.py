"""Make large requests wait, so that together they hold a bounded amount of memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from latentwatch.core.errors import BacklogFull

WAIT_SECONDS = 30  # This is half of the 60 s after which common clients give up.


class WeightedSemaphore:
    """A semaphore that serves monitors in rotation, and each monitor's requests in order of arrival."""

    def __init__(self, size: int, wait_seconds: float | None = None) -> None:
        self._free, self._wait_seconds = size, wait_seconds
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._first = asyncio.Lock()  # Without an order, small requests would starve a large one.
        self._released = asyncio.Event()

    def has_waiters(self) -> bool:
        """Return whether any request is waiting for the semaphore."""
        return self._first.locked()

    @asynccontextmanager
    async def hold(self, amount: int, monitor: str) -> AsyncIterator[None]:
        """Hold `amount` for a request to `monitor`. Raise `BacklogFull` if it is not free in time."""
        seconds = self._wait_seconds or WAIT_SECONDS
        try:
            async with asyncio.timeout(seconds), self._queues.setdefault(monitor, asyncio.Lock()), self._first:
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
