"""Ask the service for the p-values of rows, within a deadline.

httpx limits each step of a request, but neither their sum nor the look-up of a name. So a request runs in a thread of
its own, and the caller stops waiting for it at the deadline.
"""

import asyncio
import concurrent.futures
import os
import time
from collections.abc import Callable
from typing import Any

import httpx

from latentwatch_client.delivery import describe_refusal, document_of, rows_body
from latentwatch_client.rows import as_row, encode_row, is_table, rows_of

_THREADS = 32  # Chosen by hand. They start when they are needed, and further calls wait within their deadlines.


class NoAnswer(Exception):
    """The service gave no p-values before the deadline.

    Attributes:
        status: The HTTP status of its refusal, or None if it did not answer.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Gate:
    """The connections and the threads for one client's calls of `novelty`."""

    def __init__(self, connect: Callable[[], httpx.Client]) -> None:
        self._connect = connect
        self._by_process: dict[int, tuple[httpx.Client, concurrent.futures.ThreadPoolExecutor]] = {}

    def ask(self, rows: Any, timeout: float) -> list[float]:
        """Return the p-values, or raise `NoAnswer`."""
        deadline = time.monotonic() + timeout
        call = self._start(rows, deadline)
        try:
            return call.result(max(0.0, deadline - time.monotonic()))
        except concurrent.futures.TimeoutError:
            call.cancel()
            raise _too_late(timeout) from None

    async def ask_async(self, rows: Any, timeout: float) -> list[float]:
        """Do what `ask` does, without blocking the event loop."""
        deadline = time.monotonic() + timeout
        call = asyncio.wrap_future(self._start(rows, deadline))
        try:
            return await asyncio.wait_for(call, deadline - time.monotonic())
        except asyncio.TimeoutError:
            raise _too_late(timeout) from None

    def close(self) -> None:
        """Close this process's connections. A later call opens new ones."""
        if own := self._by_process.pop(os.getpid(), None):
            own[1].shutdown(wait=False)
            own[0].close()

    def _start(self, rows: Any, deadline: float) -> "concurrent.futures.Future[list[float]]":
        is_many = is_table(rows) or (isinstance(rows, list) and not rows)
        plain_rows = [as_row(row) for row in (rows_of(rows) if is_many else [rows])]
        if (process := os.getpid()) not in self._by_process:  # A forked child can use nothing of its parent's.
            threads = concurrent.futures.ThreadPoolExecutor(_THREADS, "latentwatch-gate")
            self._by_process.setdefault(process, (self._connect(), threads))
        http, threads = self._by_process[process]
        return threads.submit(_post, http, plain_rows, deadline)


def _post(http: httpx.Client, rows: list[Any], deadline: float) -> list[float]:
    body = rows_body([encode_row(row, "null") for row in rows], "rows") if rows else b"[]"
    headers = {"content-type": "application/json"}
    try:
        reply = http.post("novelty", content=body, headers=headers, timeout=max(1e-3, deadline - time.monotonic()))
    except (httpx.HTTPError, RuntimeError) as error:  # The latter is raised if the client was closed meanwhile.
        raise NoAnswer(f"the service did not answer: {type(error).__name__}: {error}") from None
    if not (reply.is_success and isinstance(p_values := document_of(reply).get("p_values"), list)):
        raise NoAnswer(describe_refusal(reply), reply.status_code)
    return p_values


def _too_late(timeout: float) -> NoAnswer:
    return NoAnswer(f"the service did not answer within {timeout:g} s")
