"""`send`: a file's rows to a running service, read just as `check` reads them."""

import io
import time
import uuid
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

import httpx
import msgspec
import numpy as np
import pandas as pd

from latentwatch.cli.remote import call
from latentwatch.core.errors import LatentwatchError
from latentwatch.core.proxies import REQUEST_ERRORS, open_http
from latentwatch.data.chunked import read_timed_batches
from latentwatch.data.manifest import check_name
from latentwatch.data.readers.options import ReadOptions
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.tables import has_names
from latentwatch.data.sources import open_rows

_VALUES_PER_REQUEST = 250_000
_ROWS_PER_REQUEST = 20_000
_BYTES_PER_REQUEST = 16 << 20
_PATIENCE_SECONDS = 120  # for each request, with a full backlog or a service that is restarting
_PASSING = 429, 502, 503, 504


class _Body(NamedTuple):
    content: bytes
    media_type: str
    rows: int


def send_rows(url: str, name: str, rows: Any, token: str | None = None, **reading: Any) -> int:
    monitor, sent = f"/v1/monitors/{check_name(name)}", 0
    try:
        schema = msgspec.convert(call(url, token, "GET", f"{monitor}/columns")["schema"], Schema | None)
    except (KeyError, TypeError, msgspec.ValidationError):
        raise LatentwatchError("what answers at --url is not this release of latentwatch") from None
    headers = {"authorization": f"Bearer {token.strip()}"} if token else {}
    try:
        with open_http(httpx.Client, url, timeout=60, headers=headers) as client:
            for body in _typed_bodies(schema, rows, reading) if schema else _raw_bodies(rows, reading):
                _require_success(_post(client, f"{url.rstrip('/')}{monitor}/rows", body), sent)
                sent += body.rows
    except REQUEST_ERRORS as error:
        raise LatentwatchError(f"cannot reach the service ({error}); {sent:,} rows were accepted") from None
    except LatentwatchError as error:
        raise LatentwatchError(f"{error}; {sent:,} rows were accepted") from None
    return sent


def _post(client: httpx.Client, route: str, body: _Body) -> httpx.Response:
    """Under its key, the service stores a request once however often it comes."""
    headers = {"content-type": body.media_type, "idempotency-key": uuid.uuid4().hex}
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            if (reply := client.post(route, content=body.content, headers=headers)).status_code not in _PASSING:
                return reply
        except httpx.TransportError:
            pass
        time.sleep(1)
    return client.post(route, content=body.content, headers=headers)


def _require_success(reply: httpx.Response, sent: int) -> None:
    if reply.is_success:
        return
    try:
        refusal = reply.json()
        row = refusal.get("row") or 0
        reason = str(refusal["error"]).replace(f"row {row}", f"row {sent + row}", 1)
    except (ValueError, KeyError, AttributeError):
        reason = f"the service answered with status {reply.status_code}"
    raise LatentwatchError(reason)


def _rows_at_once(width: int) -> int:
    return max(1, min(_ROWS_PER_REQUEST, _VALUES_PER_REQUEST // width))


def _typed_bodies(schema: Schema, rows: Any, reading: dict[str, Any]) -> Iterator[_Body]:
    as_array = schema.image or (
        not schema.category_columns and schema.names_by_position(schema.width) == list(schema.numeric)
    )
    for stretch in read_timed_batches(schema, rows, _rows_at_once(schema.width), **reading):
        batch = stretch.batch
        if as_array and batch.ids is None:
            np.save(content := io.BytesIO(), batch.numbers.reshape(len(batch), *schema.image or [-1]))
            yield _Body(content.getvalue(), "application/x-npy", len(batch))
        else:
            yield from _json_bodies(_records(schema, batch))


def _records(schema: Schema, batch: Batch) -> list[dict[str, Any]]:
    start = len(schema.scalars)
    columns = dict(zip(schema.numeric, batch.numbers[:, :start].T, strict=False))
    for vector in schema.vectors:
        columns[vector.name] = batch.numbers[:, start : (start := start + vector.length)]
    columns.update(zip(schema.categorical, batch.categories.T, strict=True))
    if schema.id_column and batch.ids is not None:
        columns[schema.id_column] = batch.ids
    return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]


def _raw_bodies(rows: Any, reading: dict[str, Any]) -> Iterator[_Body]:
    """The cells as they are, for a monitor that has no columns yet."""
    with open_rows(rows, ReadOptions(**reading)) as source:
        for table in source.chunks():
            step = _rows_at_once(table.size // len(table))
            for some in (table[start : start + step] for start in range(0, len(table), step)):
                cells = some.to_numpy(object, na_value=None) if isinstance(some, pd.DataFrame) else some
                names = list(map(str, some.columns)) if isinstance(some, pd.DataFrame) and has_names(some) else None
                yield from _json_bodies([dict(zip(names, r, strict=True)) if names else r for r in cells.tolist()])


def _json_bodies(rows: list[Any]) -> Iterator[_Body]:
    content = msgspec.json.encode({"rows": rows}, enc_hook=_plain)
    if len(content) <= _BYTES_PER_REQUEST or len(rows) == 1:
        yield _Body(content, "application/json", len(rows))
    else:
        yield from _json_bodies(rows[: len(rows) // 2])
        yield from _json_bodies(rows[len(rows) // 2 :])


def _plain(cell: object) -> object:
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return cell.tolist() if isinstance(cell, np.generic | np.ndarray) else str(cell)
