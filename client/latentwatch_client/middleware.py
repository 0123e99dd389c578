"""Mirror a model's requests to latentwatch with an ASGI middleware."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Collection, MutableMapping
from typing import Any

from latentwatch_client.client import BaseClient
from latentwatch_client.sender import EXIT_SECONDS

Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
App = Callable[[Event, Receive, Send], Awaitable[None]]

# Only the headers that are needed to read the body are copied. Credentials and cookies never are.
_MIRRORED_HEADERS = b"content-type", b"content-encoding", b"inference-header-content-length", b"x-request-id"


class Mirror:
    """An ASGI middleware that queues a copy of each POST after the app answers it, unless the status is 3xx or 4xx.

    Args:
        app: The model's ASGI app.
        client: The client that sends the copies.
        paths: The path or paths to mirror.
        sample: The share of requests to mirror, from 0 to 1.
        rows: A function that picks the rows out of a request's parsed JSON.
        max_body_bytes: A larger request is not mirrored, and is counted as dropped.
    """

    def __init__(
        self,
        app: App,
        *,
        client: BaseClient,
        paths: str | Collection[str],
        sample: float = 1.0,
        rows: Callable[[Any], Any] | None = None,
        max_body_bytes: int = 8 << 20,
    ) -> None:
        if not 0 <= sample <= 1:
            raise ValueError("sample is the share of requests to mirror, from 0 to 1")
        self._app, self._client, self._sample, self._rows, self._max_bytes = app, client, sample, rows, max_body_bytes
        self._paths = frozenset([paths] if isinstance(paths, str) else paths)
        self._random = random.Random()  # The model may have seeded the global generator.

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, self._flushing(send))
        elif scope["type"] == "http" and self._is_chosen(scope):
            await self._mirror(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _is_chosen(self, scope: Event) -> bool:
        paths = scope["path"], scope["path"].removeprefix(scope.get("root_path", ""))
        return scope["method"] == "POST" and not self._paths.isdisjoint(paths) and self._random.random() < self._sample

    def _flushing(self, send: Send) -> Send:
        """Flush when the app shuts down. uvicorn ends by raising its signal again, which skips atexit."""

        async def flush_first(event: Event) -> None:
            if event["type"].startswith("lifespan.shutdown"):
                await asyncio.to_thread(self._client._backlog.flush, EXIT_SECONDS)
            await send(event)

        return flush_first

    async def _mirror(self, scope: Event, receive: Receive, send: Send) -> None:
        parts: list[bytes] = []
        size, complete, status = 0, False, 500

        async def copying() -> Event:
            nonlocal size, complete
            event = await receive()
            if event["type"] == "http.request":
                size += len(event.get("body", b""))
                complete = not event.get("more_body")
                if size <= self._max_bytes:
                    parts.append(event.get("body", b""))
            return event

        async def watching(event: Event) -> None:
            nonlocal status
            if event["type"] == "http.response.start":
                status = event["status"]
            await send(event)

        try:
            await self._app(scope, copying, watching)
        finally:
            if complete and size and not 300 <= status < 500:
                self._queue(scope, b"".join(parts) if size <= self._max_bytes else None)

    def _queue(self, scope: Event, body: bytes | None) -> None:
        if body is None:
            self._client._backlog.drop_unqueued("too_large", f"a request had more than {self._max_bytes:,} bytes")
            return
        headers = {
            name.decode(): value.decode("latin-1") for name, value in scope["headers"] if name in _MIRRORED_HEADERS
        }
        self._client.log_request(body, headers, self._rows)
