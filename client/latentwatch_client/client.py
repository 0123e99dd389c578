"""Define the clients that a model server calls."""

import asyncio
import os
import pickle
import ssl
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, repeat
from typing import Any
from urllib.parse import quote

from latentwatch_client.backlog import Mirrored, Stats
from latentwatch_client.gate import Gate
from latentwatch_client.labels import as_label
from latentwatch_client.proxies import open_http
from latentwatch_client.rows import SCALARS, as_row, is_plain, is_table, rows_of
from latentwatch_client.sender import EXIT_SECONDS, Sender, row_ids

_all_scalars = SCALARS.issuperset

NOVELTY_SECONDS = 1.0  # Chosen by hand. It is twice as long as a call waits for its turn in the service.


class BaseClient:
    """The methods that `Client` and `AsyncClient` share."""

    def __init__(
        self,
        monitor: str,
        url: str | None = None,
        *,
        token: str | None = None,
        interval: float = 0.5,
        max_queue_bytes: int = 64 << 20,
        timeout: float = 30.0,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        """Create a client for one monitor. Do this once, at start-up.

        Args:
            monitor: The monitor's name.
            url: The service's address. The default is LATENTWATCH_URL, or else http://127.0.0.1:8000.
            token: A token that may send rows. The default is LATENTWATCH_TOKEN.
            interval: The seconds between two batches.
            max_queue_bytes: The size of the queue. When it is full, new rows are dropped and counted.
            timeout: The seconds to wait for one request.
            verify: How to verify the service's TLS certificate, as in httpx.

        Raises:
            ValueError: A setting cannot work. Of the later calls, only `novelty` raises.
        """
        url = url or os.environ.get("LATENTWATCH_URL") or "http://127.0.0.1:8000"
        token = (token or os.environ.get("LATENTWATCH_TOKEN", "")).strip()
        if not url.startswith(("http://", "https://")):
            raise ValueError("the service's URL must start with http:// or https://")
        if not monitor or "/" in monitor:
            raise ValueError(f"{monitor!r} is not a monitor's name; the call is Client(monitor, url)")
        if not (token.isascii() and token.isprintable()):
            raise ValueError("a token may contain only printable ASCII characters")
        if interval <= 0:
            raise ValueError("the interval must be above 0")
        connect = partial(
            open_http,
            base_url=f"{url.rstrip('/')}/v1/monitors/{quote(monitor)}/",
            headers={"authorization": f"Bearer {token}"} if token else {},
            timeout=timeout,
            verify=verify,
        )
        self._sender = Sender(monitor, connect, interval, max_queue_bytes)
        self._backlog, self._gate = self._sender.backlog, Gate(connect)

    def log(self, row: Any, id: Any = None) -> None:
        """Queue a copy of a row, or of each row of a table. This never waits and never raises.

        Args:
            row: A dict, a list, an array, a dataclass, a pydantic model, a text, a photo, or a table of such rows.
            id: A name for the row, by which an incident can point to it. A table's rows are called id[0], id[1] and so
                on.
        """
        try:
            kind = type(row)
            if not (is_plain(row.values()) if kind is dict else kind in (list, tuple) and _all_scalars(map(type, row))):
                if is_table(row):
                    rows = list(rows_of(row))
                    return self.log_many(rows, row_ids(id, len(rows)))
                row = as_row(row)
            # A pickle is a deep copy of known size, and is much faster to make than JSON.
            self._backlog.put(pickle.dumps((row, None if id is None else str(id))))
        except Exception as error:
            self._drop_unreadable(error)

    def log_many(self, rows: Any, ids: Iterable[Any] | None = None) -> None:
        """Queue a copy of each row. This never waits and never raises.

        Args:
            rows: An iterable of rows, a DataFrame, or an array of rows or of images.
            ids: One id for each row.
        """
        try:
            for row, id in zip(rows_of(rows), chain(() if ids is None else ids, repeat(None)), strict=False):
                try:
                    self._backlog.put(pickle.dumps((as_row(row), None if id is None else str(id))))
                except Exception as error:
                    self._drop_unreadable(error)
        except Exception as error:
            self._drop_unreadable(error)

    def log_label(self, id: Any, label: Any) -> None:
        """Queue the true label of the row that has this id. This never waits and never raises.

        A later label for the same row replaces this one, and None withdraws it. `stats` counts a label as a row.
        """
        try:
            self._backlog.put(pickle.dumps(as_label(id, label)))
        except Exception as error:
            self._drop_unreadable(error)

    def log_labels(self, ids: Iterable[Any], labels: Iterable[Any]) -> None:
        """Queue one label for each id. If their numbers differ, none is queued. This never waits and never raises."""
        try:
            for id, label in list(zip(ids, labels, strict=True)):
                self.log_label(id, label)
        except Exception as error:
            self._drop_unreadable(error)

    def log_request(self, body: bytes, headers: dict[str, str], rows: Callable[[Any], Any] | None = None) -> None:
        """Queue a request to a model. It is parsed in the background.

        Args:
            body: The request's body.
            headers: The headers that are needed to read the body, such as content-type.
            rows: A function that picks the rows out of the body's parsed JSON.
        """
        try:
            self._backlog.put(Mirrored(bytes(body), dict(headers), rows))
        except Exception as error:
            self._drop_unreadable(error)

    def stats(self) -> Stats:
        """Return how many rows were sent, are queued and were dropped."""
        return self._backlog.stats()

    def _drop_unreadable(self, error: Exception) -> None:
        self._backlog.drop_unqueued("unreadable", f"cannot queue a row: {type(error).__name__}: {error}")


class Client(BaseClient):
    """A client that sends rows to one monitor from a background thread. Threads and forked children may share it."""

    def novelty(self, rows: Any, *, timeout: float = NOVELTY_SECONDS) -> list[float]:
        """Return a p-value for each row. A small one means that the row is unlike the reference. Nothing is stored.

        Args:
            rows: A row or a table, as `log` takes them. An empty list only makes the service load the reference.
            timeout: The seconds to wait in all. The call is not retried.

        Raises:
            NoAnswer: The service refused the call, could not be reached, or did not answer in time.
            TypeError: A value is not a row.
        """
        return self._gate.ask(rows, timeout)

    def flush(self, timeout: float = 30.0) -> bool:
        """Wait up to `timeout` seconds until every row logged so far is sent or dropped. Return whether they were."""
        return self._backlog.flush(timeout)

    def close(self, timeout: float = EXIT_SECONDS) -> None:
        """Flush for up to `timeout` seconds, and count the remaining rows as dropped. This also happens at exit."""
        self._gate.close()
        self._sender.close(timeout)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(BaseClient):
    """A client for asyncio. `log` never waits, so it is not awaited. Sending does not use the event loop."""

    async def novelty(self, rows: Any, *, timeout: float = NOVELTY_SECONDS) -> list[float]:
        """Return a p-value for each row, as `Client.novelty` does."""
        return await self._gate.ask_async(rows, timeout)

    async def flush(self, timeout: float = 30.0) -> bool:
        """Wait up to `timeout` seconds until every row logged so far is sent or dropped. Return whether they were."""
        return await asyncio.to_thread(self._backlog.flush, timeout)

    async def aclose(self, timeout: float = EXIT_SECONDS) -> None:
        """Flush for up to `timeout` seconds, and count the remaining rows as dropped."""
        self._gate.close()
        await asyncio.to_thread(self._sender.close, timeout)

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
