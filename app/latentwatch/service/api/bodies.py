"""Read request bodies within a limit on their size and on the time that they take to arrive."""

import asyncio
import math
from collections.abc import Callable
from typing import TypeVar

import msgspec
from fastapi import Request
from starlette.types import Receive

from latentwatch.core.errors import BadInput, MalformedBody, TooLarge
from latentwatch.service.ingest import limits

ARRIVAL_SECONDS = 60  # This is allowed for each MAX_BODY_BYTES of a body. It was chosen by hand.
# While others wait for its memory, a body must bring SMALL_BYTES in this time. That is half of the speed that the
# largest body needs to meet its deadline.
STALL_SECONDS = 2

_OPTIONS_BYTES = 1 << 20  # Chosen by hand, far above the size of any real options.
_Options = TypeVar("_Options")


class SlowBody(BadInput):
    """A body that did not arrive in time."""


class BodyReader:
    """Read a body in two steps, so that a small one needs neither reserved memory nor a timer.

    The deadline for the first step is the connection's, in `connections.py`.
    """

    def __init__(self, receive: Receive, content_length: str | None, limit: int = limits.MAX_BODY_BYTES) -> None:
        self._receive, self._limit = receive, limit
        self.largest_size = limit if content_length is None else int(content_length)
        self._check(self.largest_size)
        self._pieces: list[bytes] = []
        self._size = 0
        self._complete = False

    async def read_if_small(self) -> bytes | None:
        """Return the body, or None once it proves large. A sender that only announces a large one reserves nothing."""
        await self._read(self._pieces.append, limits.SMALL_BYTES)
        return self._joined() if self._size <= limits.SMALL_BYTES else None

    async def read_all(self, others_wait: Callable[[], bool]) -> bytes:
        """Return the whole body, once memory is reserved for it."""
        await self.copy(self._pieces.append, others_wait)
        return self._joined()

    async def copy(self, write: Callable[[bytes], object], others_wait: Callable[[], bool] = lambda: False) -> None:
        """Pass the rest of the body to `write`. A slow body is refused early while `others_wait()` is true."""
        seconds = ARRIVAL_SECONDS * max(1, math.ceil(self.largest_size / limits.MAX_BODY_BYTES))
        try:
            async with asyncio.timeout(seconds):
                while not self._complete:
                    await self._read_step(write, others_wait)
        except TimeoutError:
            raise SlowBody(f"the body did not arrive within {seconds:,} s") from None

    async def _read_step(self, write: Callable[[bytes], object], others_wait: Callable[[], bool]) -> None:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                await self._read(write, self._size + limits.SMALL_BYTES)
        except TimeoutError:
            if others_wait():
                raise SlowBody("the body arrived too slowly while other large requests waited; retry") from None

    async def _read(self, write: Callable[[bytes], object], enough: int) -> None:
        while not self._complete and self._size <= enough:
            event = await self._receive()
            if event["type"] == "http.disconnect":
                raise MalformedBody("the connection closed before the body was complete")
            piece, self._complete = event.get("body", b""), not event.get("more_body")
            self._size += len(piece)
            self._check(self._size)
            write(piece)

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise TooLarge(f"this request's body may have {self._limit:,} bytes, and it has more")

    def _joined(self) -> bytes:
        body, self._pieces = b"".join(self._pieces), []
        return body


async def receive(request: Request, write: Callable[[bytes], object], limit: int) -> None:
    """Pass a body of at most `limit` bytes to `write`, piece by piece."""
    await BodyReader(request.receive, request.headers.get("content-length"), limit).copy(write)


async def read_options(request: Request, kind: type[_Options]) -> _Options:
    """Parse an operator's request as JSON, whatever its Content-Type. An empty body gives the defaults."""
    await receive(request, (body := bytearray()).extend, _OPTIONS_BYTES)
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except msgspec.ValidationError as error:
        raise BadInput(str(error)) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise MalformedBody(f"the body is not valid JSON: {error}") from None
