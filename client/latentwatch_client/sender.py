"""Run the background thread that sends the backlog, and handle forks and the exit of the process.

The times and sizes below were chosen by hand, except for the length of an id, which is the service's limit.
"""

import atexit
import json
import logging
import os
import pickle
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import httpx

from latentwatch_client.backlog import Backlog, Entry, Mirrored
from latentwatch_client.delivery import Delivery, Encoded, Route
from latentwatch_client.labels import Label, group_by_route
from latentwatch_client.rows import encode_row, is_table, plain, rows_of, to_json

log = logging.getLogger("latentwatch_client")

EXIT_SECONDS = 5.0

_BATCH_BYTES = 100_000  # This is the queued size. As JSON, it is still small enough for the service to decode inline.
_IDLE_SECONDS = 30
_WARNING_SECONDS = 60
_YIELD_SECONDS = 0.0002
_ID_LENGTH = 200
_ENVELOPES = frozenset({"instances", "inputs", "dataframe_split", "dataframe_records", "data", "rows"})


class Sender:
    """The owner of one client's backlog and of the thread that sends it."""

    def __init__(self, monitor: str, connect: Callable[[], httpx.Client], interval: float, max_bytes: int) -> None:
        self._monitor, self._interval = monitor, interval
        self.backlog = Backlog(max_bytes, self._start)
        self._delivery = Delivery(self.backlog, connect, self._warn_of_outage)
        self._warned: dict[str, int] = {}
        self._next_warning = 0.0
        _senders.add(self)

    def close(self, timeout: float) -> None:
        """Flush for up to `timeout` seconds, close the backlog, and warn of any dropped rows."""
        self.backlog.flush(timeout)
        self.backlog.close()
        self._delivery.disconnect()
        self._next_warning = 0.0
        self._warn_of_drops()

    def forget_parent(self) -> None:
        """Reset the state that a forked child inherited."""
        self.backlog.reset()
        self._delivery.forget_connections()
        self._warned = {}

    def _start(self) -> None:
        # A child of multiprocessing skips atexit, but runs these finalizers.
        if (util := sys.modules.get("multiprocessing.util")) and os.getpid() not in _finalized:
            _finalized.add(os.getpid())
            util.Finalize(None, _close_all, exitpriority=0)
        threading.Thread(target=self._run, name="latentwatch-sender", daemon=True).start()

    def _run(self) -> None:
        """Send the backlog at each interval. End when idle, so that an unused client can be garbage-collected."""
        backlog = self.backlog
        busy = round_began = time.monotonic()
        while not backlog.closed and not (time.monotonic() - busy > _IDLE_SECONDS and backlog.release_sender()):
            backlog.wake.wait(max(0.0, round_began + self._interval - time.monotonic()))
            round_began = time.monotonic()
            backlog.wake.clear()
            # Send only what is queued at this moment. Waiting for an empty queue would send many tiny batches.
            due = len(backlog)
            while due > 0 and (entries := backlog.take(_BATCH_BYTES)):
                self._send(entries)
                backlog.finish(entries)
                due, busy = due - len(entries), time.monotonic()
                self._warn_of_drops()
            self._warn_of_drops()

    def _send(self, entries: list[Entry]) -> None:
        encoded: list[tuple[Route, Encoded]] = []
        last_yield = time.perf_counter()
        for entry in entries:
            for row, row_id in self._unpickle(entry) if isinstance(entry, bytes) else self._unwrap(entry):
                try:
                    id_json = "null" if row_id is None else to_json(row_id[:_ID_LENGTH])
                    if type(row) is Label:
                        encoded.append(("labels", (to_json(row.value), id_json, 0)))
                    else:
                        encoded.append(("rows", encode_row(row, id_json)))
                except Exception as error:
                    self._drop_unreadable(error)
                # Release the GIL often, or the model's thread waits 5 ms for it. Skip this if the queue is filling.
                if time.perf_counter() - last_yield > _YIELD_SECONDS and not self.backlog.is_filling():
                    time.sleep(1e-6)
                    last_yield = time.perf_counter()
        for route, some in group_by_route(encoded):
            self._delivery.send_rows(some, route)

    def _unpickle(self, entry: bytes) -> list[tuple[Any, str | None]]:
        try:
            return [pickle.loads(entry)]
        except Exception as error:  # A key of the caller's own class may fail to load.
            self._drop_unreadable(error)
            return []

    def _unwrap(self, request: Mirrored) -> list[tuple[Any, str | None]]:
        """Return a mirrored request's rows if they can join a batch. Otherwise send the request unchanged."""
        try:
            found = request.extract(json.loads(request.body)) if request.extract else _bare_rows(request.body)
            rows = [] if found is None else [plain(row) for row in (rows_of(found) if is_table(found) else [found])]
        except Exception as error:
            self._drop_unreadable(error)
            return []
        if found is None and not request.extract:
            self._delivery.send_request(request)
            return []
        self.backlog.expand(len(rows))
        return list(zip(rows, row_ids(request.headers.get("x-request-id"), len(rows)), strict=True))

    def _drop_unreadable(self, error: Exception) -> None:
        self.backlog.last_error = f"cannot read a row: {error!r}"
        self.backlog.count_outcome(1, "unreadable")

    def _warn_of_outage(self) -> None:
        self._warn(f"the service is not taking rows; retrying, with {self.backlog.stats().queued:,} queued")

    def _warn_of_drops(self) -> None:
        if (dropped := self.backlog.stats().dropped) != self._warned:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
            self._warned = dropped if self._warn(f"rows dropped so far: {counts}") else self._warned

    def _warn(self, problem: str) -> bool:
        """Log a warning, or return False if the last one was too recent.

        The warning never includes the error's own text, which may quote a row's value.
        """
        if time.monotonic() < self._next_warning:
            return False
        self._next_warning = time.monotonic() + _WARNING_SECONDS
        log.warning("latentwatch monitor %s: %s; see client.stats()", self._monitor, problem)
        return True


def row_ids(request_id: Any, rows: int) -> list[str | None]:
    """Return an id for each row of a request: its own id for a single row, and otherwise id[0], id[1] and so on."""
    if request_id is None or rows == 1:
        return [request_id] * rows
    return [f"{request_id}[{row}]" for row in range(rows)]


def _bare_rows(body: bytes) -> Any:
    """Return the body's row or list of rows. Return None for a serving protocol's request or a large body."""
    try:
        document = json.loads(body) if len(body) <= _BATCH_BYTES else None
    except (ValueError, RecursionError):
        return None
    is_row = isinstance(document, dict) and _ENVELOPES.isdisjoint(document)
    return document if is_row or is_table(document) else None


def _close_all() -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    for sender in list(_senders):
        sender.close(max(0.1, deadline - time.monotonic()))


def _forget_parent() -> None:
    for sender in list(_senders):
        sender.forget_parent()


_senders: weakref.WeakSet[Sender] = weakref.WeakSet()
_finalized: set[int] = set()

atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
