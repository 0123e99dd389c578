"""`send`: a file's rows to a running service."""

import time
from datetime import timedelta
from typing import Any

import httpx
import msgspec
import numpy as np

from latentwatch.errors import LatentwatchError
from latentwatch.manifest import check_name
from latentwatch.schema.frames import Table, as_table, has_names

_VALUES_PER_REQUEST = 100_000
_PATIENCE_SECONDS = 120  # with a full backlog


def send_rows(url: str, name: str, rows: Any) -> int:
    monitor, table = f"{url.rstrip('/')}/v1/monitors/{check_name(name)}", as_table(rows)
    step, sent = max(1, _VALUES_PER_REQUEST * len(table) // table.size), 0
    try:
        with httpx.Client(timeout=60, headers={"content-type": "application/json"}) as client:
            named = has_names(table) and _expect(200, client.get(monitor), 0).json()["named_columns"]
            for sent in range(0, len(table), step):
                body = msgspec.json.encode({"rows": _as_json_rows(table[sent : sent + step], named)}, enc_hook=_plain)
                _expect(202, _post(client, f"{monitor}/rows", body), sent)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError) as error:
        raise LatentwatchError(f"cannot reach the service ({error}); {sent:,} rows were accepted") from None
    return len(table)


def _expect(status: int, reply: httpx.Response, sent: int) -> httpx.Response:
    if reply.status_code != status:
        raise LatentwatchError(f"{_reason(reply, sent)}; {sent:,} rows were accepted")
    return reply


def _post(client: httpx.Client, route: str, body: bytes) -> httpx.Response:
    """Only a 429 is retried: after any other failure the rows may have been stored."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (reply := client.post(route, content=body)).status_code == 429 and time.monotonic() < deadline:
        time.sleep(1)
    return reply


def _reason(reply: httpx.Response, sent: int) -> str:
    try:
        refusal = reply.json()
        row = refusal.get("row", 0)
        return str(refusal["error"]).replace(f"row {row}", f"row {sent + row}", 1)
    except (ValueError, KeyError, AttributeError):
        return f"the service answered with status {reply.status_code}"


def _as_json_rows(table: Table, named: bool) -> list[Any]:
    if isinstance(table, np.ndarray):
        return table.reshape(len(table), -1).tolist()
    cells = table.to_numpy(object, na_value=None).tolist()
    names = [str(name) for name in table.columns]
    return [dict(zip(names, row, strict=True)) for row in cells] if named else cells


def _plain(cell: object) -> object:
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return cell.tolist() if isinstance(cell, np.generic | np.ndarray) else str(cell)
