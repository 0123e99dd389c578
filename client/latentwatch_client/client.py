"""What a model server calls."""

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
from latentwatch_client.proxies import open_http
from latentwatch_client.rows import SCALARS, is_plain, is_table, plain, rows_of
from latentwatch_client.sender import EXIT_SECONDS, Sender, row_ids

_all_scalars = SCALARS.issuperset


class BaseClient:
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
        """Make one for each monitor, at start-up. This raises for a setting that cannot work; nothing later raises."""
        url = url or os.environ.get("LATENTWATCH_URL") or "http://127.0.0.1:8000"
        token = (token or os.environ.get("LATENTWATCH_TOKEN", "")).strip()
        if not url.startswith(("http://", "https://")):
            raise ValueError("the service's URL must start with http:// or https://")
        if not monitor or "/" in monitor:
            raise ValueError(f"{monitor!r} is no monitor's name; the call is Client(monitor, url)")
        if not (token.isascii() and token.isprintable()):
            raise ValueError("a token is printable ASCII")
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
        self._backlog = self._sender.backlog

    def log(self, row: Any, id: Any = None) -> None:
        """Queue a copy of the row, or of each row of a table. Never waits, and never raises."""
        try:
            kind = type(row)
            if not (is_plain(row.values()) if kind is dict else kind in (list, tuple) and _all_scalars(map(type, row))):
                if is_table(row):
                    rows = list(rows_of(row))
                    return self.log_many(rows, row_ids(id, len(rows)))
                row = _as_row(row)
            # A pickle is a deep copy whose size is known, at a fraction of JSON's cost.
            self._backlog.put(pickle.dumps((row, None if id is None else str(id))))
        except Exception as error:
            self._turn_away(error)

    def log_many(self, rows: Any, ids: Iterable[Any] | None = None) -> None:
        """Like `log`, for anything that yields rows: a list, a DataFrame, or an array of rows or of images."""
        try:
            for row, id in zip(rows_of(rows), chain(() if ids is None else ids, repeat(None)), strict=False):
                try:
                    self._backlog.put(pickle.dumps((_as_row(row), None if id is None else str(id))))
                except Exception as error:
                    self._turn_away(error)
        except Exception as error:
            self._turn_away(error)

    def log_request(self, body: bytes, headers: dict[str, str], rows: Callable[[Any], Any] | None = None) -> None:
        """Queue a model's request, to be parsed in the background. `rows` picks the rows out of its JSON."""
        try:
            self._backlog.put(Mirrored(bytes(body), dict(headers), rows))
        except Exception as error:
            self._turn_away(error)

    def stats(self) -> Stats:
        return self._backlog.stats()

    def _turn_away(self, error: Exception) -> None:
        self._backlog.turn_away("unreadable", f"cannot queue a row: {type(error).__name__}: {error}")


def _as_row(value: Any) -> Any:
    row = plain(value)
    if not isinstance(row, dict | list):
        raise TypeError(f"expected a dict, a list or an array, got {type(value).__name__}")
    return row


class Client(BaseClient):
    """Sends rows to one monitor, from a thread of its own. Threads may share it, and a forked child may use it."""

    def flush(self, timeout: float = 30.0) -> bool:
        """Wait until every row that was logged so far is sent or dropped. False if the time ran out."""
        return self._backlog.flush(timeout)

    def close(self, timeout: float = EXIT_SECONDS) -> None:
        """Flush, and count what is left as dropped. This happens by itself at exit."""
        self._sender.close(timeout)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(BaseClient):
    """The same for asyncio. `log` never waits, so it is not awaited, and sending stays off the event loop."""

    async def flush(self, timeout: float = 30.0) -> bool:
        return await asyncio.to_thread(self._backlog.flush, timeout)

    async def aclose(self, timeout: float = EXIT_SECONDS) -> None:
        await asyncio.to_thread(self._sender.close, timeout)

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
