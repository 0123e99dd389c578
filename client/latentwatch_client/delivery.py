"""Post batches to the service. Retries share an idempotency key, and a bad row does not lose the rest of its batch.

The pauses between retries were chosen by hand. They trade a quick recovery against load on a failing service.
"""

import random
import time
import uuid
from collections.abc import Callable
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal

import httpx

from latentwatch_client.backlog import Backlog, Mirrored, Reason

# This holds a row or a label, and its id, as JSON, and the number of the row's default names, which may be 0.
Encoded = tuple[str, str, int]
Route = Literal["rows", "labels"]  # The body has its list under the same name.

_RETRY_SECONDS = 300  # This is well within the time for which the service remembers an idempotency key.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 10.0
_OUTAGE_PAUSE = 1.0  # A warning is logged once the pause is longer than this.
_REASONS: dict[int, Reason] = {401: "unauthorized", 403: "unauthorized", 404: "unknown_monitor", 413: "too_large"}
_BAD_ROW_STATUSES = 400, 413, 422


class Delivery:
    """The connection to the service, and the handling of its replies."""

    def __init__(self, backlog: Backlog, connect: Callable[[], httpx.Client], on_outage: Callable[[], None]) -> None:
        self._backlog, self._connect, self._on_outage = backlog, connect, on_outage
        # Connect in the caller's thread, as this imports modules and a fork during an import can hang the child.
        self._http: httpx.Client | None = connect()
        self._jitter = random.SystemRandom()

    def forget_connections(self) -> None:
        """Drop the connections without closing them. After a fork they belong to the parent."""
        self._http = None

    def disconnect(self) -> None:
        """Close the connections."""
        http, self._http = self._http, None
        if http:
            http.close()

    def send_rows(self, rows: list[Encoded], route: Route = "rows") -> None:
        """Send rows, or labels, in order. If the service refuses some, drop only those."""
        # A request has one list of names. The next batch to send is the last of this list.
        pending = [list(alike) for _, alike in groupby(rows, itemgetter(2))][::-1]
        while pending:
            if not (batch := pending.pop()):
                continue
            reply = self._post(route, rows_body(batch, route), {"content-type": "application/json"})
            if reply is None or reply.status_code not in _BAD_ROW_STATUSES or len(batch) == 1:
                self._count_outcome(len(batch), reply)
                continue
            bad = document_of(reply).get("row")
            if type(bad) is int and 0 <= bad < len(batch):
                self._count_outcome(1, reply)
                batch = batch[:bad] + batch[bad + 1 :]
            # Without halving, a batch of only bad rows would be sent again for each of them.
            pending += batch[len(batch) // 2 :], batch[: len(batch) // 2]

    def send_request(self, request: Mirrored) -> None:
        """Send a mirrored request unchanged, to the route that accepts every format."""
        reply = self._post("events", request.body, request.headers)
        rows = document_of(reply).get("accepted", 1) if reply is not None else 1
        rows = rows if type(rows) is int else 1
        self._backlog.expand(rows)
        self._count_outcome(rows, reply)

    def _count_outcome(self, rows: int, reply: httpx.Response | None) -> None:
        if reply is None:
            self._backlog.count_outcome(rows, "unavailable")
        elif reply.is_success and "accepted" in document_of(reply):
            self._backlog.count_outcome(rows)
        else:
            self._backlog.last_error = describe_refusal(reply)
            self._backlog.count_outcome(rows, _REASONS.get(reply.status_code, "refused"))

    def _post(self, route: str, body: bytes, headers: dict[str, str]) -> httpx.Response | None:
        """Post with retries. Return the service's reply, or None if it did not answer in time."""
        sent = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
        sent.append((b"idempotency-key", uuid.uuid4().hex.encode()))
        # Use the wall clock, because the service's key also expires while this machine sleeps.
        deadline, pause = time.time() + _RETRY_SECONDS, _FIRST_PAUSE
        while not self._backlog.closed and time.time() < deadline:
            least = 0.0
            try:
                self._http = self._http or self._connect()
                reply = self._http.post(route, content=body, headers=sent)
            except Exception as error:  # The sender thread must survive any error.
                self._backlog.last_error = f"cannot reach the service: {type(error).__name__}: {error}"
            else:
                if reply.status_code not in (408, 429) and not reply.is_server_error:
                    return reply
                self._backlog.last_error = describe_refusal(reply)
                asked = reply.headers.get("retry-after", "")
                least = min(float(asked), 60) if asked.isdecimal() else 0
            if pause > _OUTAGE_PAUSE:
                self._on_outage()
            self._backlog.wake.wait(least + pause * self._jitter.uniform(0.5, 1))
            # A flush cuts the pause short, and keeps the next few short.
            pause = _FIRST_PAUSE if self._backlog.wake.is_set() else min(2 * pause, _LONGEST_PAUSE)
            self._backlog.wake.clear()
        return None


def rows_body(rows: list[Encoded], route: Route) -> bytes:
    """Return the JSON of a request for rows that have the same default names."""
    texts, ids, label_counts = zip(*rows, strict=True)
    columns = f',"columns":{list(range(label_counts[0]))}' if label_counts[0] else ""
    named = f',"ids":[{",".join(ids)}]' if ids.count("null") < len(ids) else ""
    return f'{{"{route}":[{",".join(texts)}]{named}{columns}}}'.encode()


def document_of(reply: httpx.Response) -> dict[str, Any]:
    """Return the JSON object in a reply, or an empty one."""
    try:
        document = reply.json()
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}


def describe_refusal(reply: httpx.Response) -> str:
    """Return a reply's status and its error."""
    return f"status {reply.status_code}: {document_of(reply).get('error', 'the reply is not from latentwatch')}"
