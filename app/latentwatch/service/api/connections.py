"""Limit how many HTTP connections are open, and how long a client may keep one waiting.

uvicorn has neither limit, so silent clients could use up the file descriptors that webhooks, Redis and new child
processes need. This module extends uvicorn's protocol class, which is not a public interface: pyproject.toml bounds
uvicorn's version, and tests/e2e/test_connections.py checks the behaviour.
"""

import asyncio
import logging
import math
import resource
import time
from contextlib import suppress
from enum import Enum, auto
from http import HTTPStatus
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 4096  # Each may hold a small body of 512 KiB, so together they hold at most 2 GiB.
MAX_HEADER_BYTES = 1 << 20  # This is the default of Go's HTTP server.
KEEP_ALIVE_SECONDS = 620  # Load balancers keep a connection for up to 600 s, and they must close it first.

# A third of the descriptors is for connections, a third for the file or Redis connection that each request may open,
# and a third for everything else.
_FILES_PER_CONNECTION = 3
_PROGRESS_BYTES = 512 << 10  # The deadline starts again when this much of a body or a reply has been sent.
_WARNING_SECONDS = 60


class State(Enum):
    """What a connection is waiting for."""

    HEADERS = auto()  # The client is to send a request's headers.
    BODY = auto()  # The client is to send the body.
    SERVICE = auto()  # The service is to answer.
    REPLY = auto()  # The client is to read the reply.
    IDLE = auto()  # The client may begin another request.


DEADLINE_SECONDS = {
    State.HEADERS: 20,  # This is the default of Apache's mod_reqtimeout.
    State.BODY: 60,  # This and the next are nginx's defaults.
    State.REPLY: 60,
    State.IDLE: KEEP_ALIVE_SECONDS,
    State.SERVICE: math.inf,
}


class Connection(HttpToolsProtocol):
    """One HTTP connection. It sets no timer of its own, because one for each request would be costly."""

    limiter: "ConnectionLimiter"

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.heard_at = time.monotonic()
        self._parsing = State.HEADERS
        self._received = self._headers_start = self._seconds_waited = self._progress = 0
        self._waiting_for: object = None
        self.limiter.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.limiter.connections.discard(self)
        super().connection_lost(exc)

    def data_received(self, data: Any) -> None:
        self.heard_at = time.monotonic()
        self._received += len(data)
        super().data_received(data)
        if self._parsing is State.HEADERS and self._received - self._headers_start > MAX_HEADER_BYTES:
            self.drop(431, f"a request's headers may have {MAX_HEADER_BYTES:,} bytes")

    def on_message_begin(self) -> None:
        self._parsing, self._headers_start = State.HEADERS, self._received
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._parsing = State.BODY
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._parsing = State.IDLE
        super().on_message_complete()

    @property
    def state(self) -> State:
        """Return what the connection is waiting for."""
        if self.transport.get_write_buffer_size():
            return State.REPLY
        if self._parsing is not State.BODY and self.cycle and not self.cycle.response_complete:
            return State.SERVICE
        return self._parsing

    def count_second(self) -> None:
        """Add a second to the present wait, and close the connection if that is past its deadline."""
        state, progress = self.state, self._received - self.transport.get_write_buffer_size()
        held_back = state is State.BODY and not self.transport.is_reading()  # The service is the slow side.
        if self._waiting_for != (state, self.cycle) or progress - self._progress >= _PROGRESS_BYTES or held_back:
            self._waiting_for, self._progress, self._seconds_waited = (state, self.cycle), progress, 0
            return
        self._seconds_waited += 1
        if self._seconds_waited >= DEADLINE_SECONDS[state]:
            self.drop(408, f"the request's {state.name.lower()} did not arrive within {DEADLINE_SECONDS[state]} s")

    def drop(self, status: int, reason: str) -> None:
        """Close the connection at once. A client that has begun a request and has no reply yet is told why."""
        state = self.state
        unanswered = state is State.HEADERS or (state is State.BODY and not self.cycle.response_started)
        if unanswered and self._received and not self.transport.is_closing():
            body = msgspec.json.encode({"error": reason})
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nconnection: close\r\n"
            head += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
            self.transport.write(head.encode() + body)
        self.limiter.connections.discard(self)
        self.transport.abort()


class ConnectionLimiter:
    """The open connections of one API process. Give `protocol` to uvicorn, and run `enforce_deadlines` beside it."""

    def __init__(self, cap: int) -> None:
        self.connections: set[Connection] = set()
        self.protocol = type("Connection", (Connection,), {"limiter": self})
        self._cap, self._warned_at = cap, -math.inf

    def admit(self, newcomer: Connection) -> None:
        """Add a connection. At the cap, close one that waits for its client, so that silent clients keep nobody out."""
        self.connections.add(newcomer)
        if len(self.connections) <= self._cap:
            return
        if time.monotonic() - self._warned_at > _WARNING_SECONDS:
            self._warned_at = time.monotonic()
            log.warning("%d connections are open, which is the limit; closing those that are silent longest", self._cap)
        idle: list[Connection] = []
        unfinished: list[Connection] = []
        for connection in self.connections - {newcomer}:
            if (state := connection.state) is not State.SERVICE:
                (idle if state is State.IDLE else unfinished).append(connection)
        # Choose from the larger group, so that a flood of one kind does not close the connections of the other.
        group = idle if len(idle) >= len(unfinished) else unfinished
        quietest = min(group, key=lambda one: one.heard_at, default=newcomer)
        quietest.drop(408, "the service has too many connections, and this one was silent longest; retry")

    async def enforce_deadlines(self) -> None:
        """Check each second. Seconds are counted here, so a pause of this process does not count against clients."""
        while True:
            await asyncio.sleep(1)
            for connection in list(self.connections):
                connection.count_second()


def connection_cap() -> int:
    """Raise this process's limit on open files as far as it needs and may, and return how many connections fit."""
    wanted = MAX_CONNECTIONS * _FILES_PER_CONNECTION
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    files, most = (wanted if limit == resource.RLIM_INFINITY else min(limit, wanted) for limit in limits)
    if files < most:
        with suppress(ValueError, OSError):  # macOS has a lower limit than it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
            files = most
    return files // _FILES_PER_CONNECTION
