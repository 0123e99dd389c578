"""Batches to the service: retried under one key, and split so that a bad row takes no other with it."""

import random
import time
import uuid
from collections.abc import Callable
from typing import Any

import httpx

from latentwatch_client.backlog import Backlog, Mirrored, Reason

Encoded = tuple[str, str]  # a row and its id, as JSON

_RETRY_SECONDS = 300  # well within the time for which the service remembers a key
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 10.0
_OUTAGE_PAUSE = 1.0  # a failure or two is not worth a warning
_REASONS: dict[int, Reason] = {
    401: "unauthorized",
    403: "unauthorized",
    404: "unknown_monitor",
    413: "too_large",
}
_ABOUT_ROWS = 400, 413, 422


class Delivery:
    def __init__(self, backlog: Backlog, connect: Callable[[], httpx.Client], on_outage: Callable[[], None]) -> None:
        self._backlog, self._connect, self._on_outage = backlog, connect, on_outage
        # Now, in the caller's thread: this imports modules, and a fork during an import can hang the child.
        self._http: httpx.Client | None = connect()
        self._jitter = random.SystemRandom()

    def forget_connections(self) -> None:
        """After a fork they are the parent's."""
        self._http = None

    def disconnect(self) -> None:
        http, self._http = self._http, None
        if http:
            http.close()

    def send_rows(self, rows: list[Encoded]) -> None:
        parts = [rows]
        while parts:
            if not (part := parts.pop()):
                continue
            reply = self._post("rows", _body(part), {"content-type": "application/json"})
            if reply is None or reply.status_code not in _ABOUT_ROWS or len(part) == 1:
                self._settle(len(part), reply)
                continue
            bad = _document(reply).get("row")
            if type(bad) is int and 0 <= bad < len(part):
                self._settle(1, reply)
                part = part[:bad] + part[bad + 1 :]
            # In halves, or a batch of nothing but bad rows would be sent again for each of them.
            parts += part[len(part) // 2 :], part[: len(part) // 2]

    def send_request(self, request: Mirrored) -> None:
        """Unchanged, to the route that knows every format."""
        reply = self._post("events", request.body, request.headers)
        rows = _document(reply).get("accepted", 1) if reply is not None else 1
        rows = rows if type(rows) is int else 1
        self._backlog.expand(rows)
        self._settle(rows, reply)

    def _settle(self, rows: int, reply: httpx.Response | None) -> None:
        if reply is None:
            self._backlog.settle(rows, "unavailable")
        elif reply.is_success and "accepted" in _document(reply):
            self._backlog.settle(rows)
        else:
            self._backlog.last_error = _complaint(reply)
            self._backlog.settle(rows, _REASONS.get(reply.status_code, "refused"))

    def _post(self, route: str, body: bytes, headers: dict[str, str]) -> httpx.Response | None:
        """The service's answer, or None if it gave none in time."""
        sent = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
        sent.append((b"idempotency-key", uuid.uuid4().hex.encode()))
        # By the wall clock, which runs on while the machine sleeps, as the service's memory of the key fades.
        deadline, pause = time.time() + _RETRY_SECONDS, _FIRST_PAUSE
        while not self._backlog.closed and time.time() < deadline:
            least = 0.0
            try:
                self._http = self._http or self._connect()
                reply = self._http.post(route, content=body, headers=sent)
            except Exception as error:  # whatever it is, the sender must live on
                self._backlog.last_error = f"cannot reach the service: {type(error).__name__}: {error}"
            else:
                if reply.status_code not in (408, 429) and not reply.is_server_error:
                    return reply
                self._backlog.last_error = _complaint(reply)
                asked = reply.headers.get("retry-after", "")
                least = min(float(asked), 60) if asked.isdecimal() else 0
            if pause > _OUTAGE_PAUSE:
                self._on_outage()
            self._backlog.hurry.wait(least + pause * self._jitter.uniform(0.5, 1))
            # A flush cuts the pause short, and keeps the next few short.
            pause = _FIRST_PAUSE if self._backlog.hurry.is_set() else min(2 * pause, _LONGEST_PAUSE)
            self._backlog.hurry.clear()
        return None


def _body(rows: list[Encoded]) -> bytes:
    texts, ids = zip(*rows, strict=True)
    named = f',"ids":[{",".join(ids)}]' if ids.count("null") < len(ids) else ""
    return f'{{"rows":[{",".join(texts)}]{named}}}'.encode()


def _document(reply: httpx.Response) -> dict[str, Any]:
    try:
        document = reply.json()
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}


def _complaint(reply: httpx.Response) -> str:
    return f"status {reply.status_code}: {_document(reply).get('error', 'the reply is not from latentwatch')}"
