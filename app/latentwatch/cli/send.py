"""Carry out `send`: read a file exactly as `check` does, and post its rows to a running service.

The sizes of a request were chosen by hand, to stay below the service's limits. So was the time allowed for retries.
"""

import io
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, cast
from urllib.parse import quote

import httpx
import msgspec
import numpy as np
import pandas as pd

from latentwatch.cli.remote import call, connect, describe_refusal, document_of
from latentwatch.cli.rows_of_files import warn_if_sorted
from latentwatch.core.errors import BadInput, LatentwatchError
from latentwatch.core.retry_after import parse_retry_after
from latentwatch.data.batch_sample import with_places
from latentwatch.data.chunked import OrderedBatch, read_sample, read_timed_batches
from latentwatch.data.label_files import Labels, has_only_labels, read_label_file, split_labels
from latentwatch.data.manifest import check_name
from latentwatch.data.readers.options import ReadOptions
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.photo_cells import photo_bytes
from latentwatch.data.schema.tables import has_names
from latentwatch.data.sorted_columns import OrderCheck
from latentwatch.data.sources import open_rows
from latentwatch.data.task import Task

_VALUES_PER_REQUEST = 250_000
_ROWS_PER_REQUEST = 20_000
_BYTES_PER_REQUEST = 16 << 20
_RETRY_SECONDS = 120  # A request is retried for this long, while the backlog is full or the service restarts.
_RETRIED_STATUSES = 429, 502, 503, 504


class _Body(NamedTuple):
    """The body of one request, with the position of each of its rows in the file."""

    content: bytes
    media_type: str
    positions: np.ndarray
    headers: Mapping[str, str] = {}
    route: str = "rows"


class _Monitor(msgspec.Struct):
    """What a sender needs to know about a monitor. It has no schema while it is learning."""

    schema: Schema | None
    segment: int = 1
    order: str = "time"
    task: Task | None = None
    whole_photos: bool = False


class Sent(NamedTuple):
    """The numbers of rows and of labels that were sent, and whether they are a batch that the service had already."""

    rows: int = 0
    labels: int = 0
    is_repeat: bool = False

    def __str__(self) -> str:
        rows, labels = f"{self.rows:,} rows", f"{self.labels:,} labels"
        return rows if not self.labels else f"{rows} and {labels}" if self.rows else labels


def send_rows(url: str, name: str, rows: Any, token: str | None = None, **read_options: Any) -> int:
    """Do what `send_file` does, and return the number of rows that were sent."""
    return send_file(url, name, rows, token, **read_options).rows


def send_file(
    url: str, name: str, rows: Any, token: str | None = None, *, only_labels: bool = False, **read_options: Any
) -> Sent:
    """Send the rows and the labels of a file to a monitor. An error says how many were accepted before it.

    Args:
        url: The service's address.
        name: The monitor.
        rows: A path, or a table in memory.
        token: A token that may send rows, if the service needs one.
        only_labels: Send only the labels, as is done anyway if the file has no monitored column.
        read_options: Passed to `ReadOptions`.
    """
    monitor, sent = _describe(url, name, token), Counter[str]()
    schema, task = monitor.schema, monitor.task
    order_check = OrderCheck(schema) if schema and monitor.order != "time" and monitor.segment == 1 else None
    bodies: Iterator[_Body]
    if schema and task and (only_labels or has_only_labels(schema, rows, **read_options)):
        bodies = (_label_body(one) for one in read_label_file(schema, task, rows, **read_options) if one.ids)
    elif only_labels:
        raise LatentwatchError(f"{name} takes no labels; fit its reference with --prediction and --label")
    elif schema:
        bodies = _typed_bodies(schema, rows, read_options, order_check, task)
    else:
        bodies = _raw_bodies(rows, read_options | {"as_photos": monitor.whole_photos})
    try:
        with connect(url, token) as client:
            for body in bodies:
                _require_success(_post(client, f"/v1/monitors/{name}/{body.route}", body), body)
                sent[body.route] += len(body.positions)
    except LatentwatchError as error:
        raise LatentwatchError(error.message + f"; {Sent(sent['rows'], sent['labels'])} were accepted") from None
    if order_check:
        warn_if_sorted(order_check)
    return Sent(sent["rows"], sent["labels"])


def send_batch(
    url: str, name: str, rows: Any, token: str | None = None, batch_id: str | None = None, **read_options: Any
) -> Sent:
    """Send rows to be judged as one window. Their sample goes in one request, so all of it is stored or none.

    The arguments are those of `send_rows`. The service stores only one batch under each `batch_id`.
    """
    monitor = _describe(url, name, token)
    if (schema := monitor.schema) is None:
        raise LatentwatchError(f"{name} is still learning, so it cannot judge a batch; send the rows without --batch")
    sample = read_sample(schema, rows, monitor.segment, **read_options)
    headers = {"batch-rows": str(sample.total)} | ({"batch-id": quote(batch_id)} if batch_id else {})
    named, labels = split_labels(monitor.task, OrderedBatch(sample.rows, sample.positions))
    records = _records(schema, named.batch)
    document = {"rows": records, "ids": _ids(schema, named)}
    if schema.named and not schema.image:  # The names are sent once, since they could be most of the request.
        document |= {"columns": list(records[0]), "rows": [list(record.values()) for record in records]}
    body = _Body(msgspec.json.encode(document, enc_hook=_plain), "application/json", sample.positions, headers)
    attempts: list[httpx.Request] = []
    with connect(url, token) as client:
        client.event_hooks["request"].append(attempts.append)
        _require_success(reply := _post(client, f"/v1/monitors/{name}/batches", body), body)
        # After a retry, the batch that the service already has is most likely this run's own.
        is_repeat = len(attempts) == 1 and bool(document_of(reply).get("repeat"))
        # The labels of a repeated batch may be new, but only ids can lead them to its stored rows.
        if labels and not (is_repeat and sample.rows.ids is None):
            _require_success(_post(client, f"/v1/monitors/{name}/labels", body := _label_body(labels)), body)
    return Sent(sample.total, len(labels.ids) if labels else 0, is_repeat)


def _describe(url: str, name: str, token: str | None) -> _Monitor:
    try:
        return msgspec.convert(call(url, token, "GET", f"/v1/monitors/{check_name(name)}/columns"), _Monitor)
    except msgspec.ValidationError:
        raise LatentwatchError("the service at --url is not this release of latentwatch") from None


def _post(client: httpx.Client, route: str, body: _Body) -> httpx.Response:
    """Post a body, with retries that honour Retry-After. The idempotency key makes the service store it only once."""
    headers = {"content-type": body.media_type, "idempotency-key": uuid.uuid4().hex, **body.headers}
    deadline = time.monotonic() + _RETRY_SECONDS
    while True:
        pause = 1.0
        try:
            reply = client.post(route, content=body.content, headers=headers)
        except httpx.TransportError:
            if time.monotonic() > deadline:
                raise
        else:
            pause = max(pause, parse_retry_after(reply.headers.get("retry-after", "")) or 0)
            if reply.status_code not in _RETRIED_STATUSES or time.monotonic() + pause > deadline:
                return reply
        time.sleep(pause)


def _require_success(reply: httpx.Response, body: _Body) -> None:
    """Raise the service's error. The service counts rows within the request, so name the row's place in the file."""
    if reply.is_success:
        return
    match document_of(reply):
        case {"row": int(row), "problem": str(problem), **others} if 0 <= row < len(body.positions):
            raise BadInput(problem, row=int(body.positions[row]), column=others.get("column"))
    raise LatentwatchError(describe_refusal(reply))


def _rows_at_once(width: int) -> int:
    return max(1, min(_ROWS_PER_REQUEST, _VALUES_PER_REQUEST // width))


def _typed_bodies(
    schema: Schema,
    rows: Any,
    read_options: dict[str, Any],
    order_check: OrderCheck | None = None,
    task: Task | None = None,
) -> Iterator[_Body]:
    """Yield bodies of rows that were read under the monitor's schema: .npy where possible, and otherwise JSON.

    The labels of some rows are checked before those rows are sent, and follow them.
    """
    as_array = schema.image or schema.names_by_position(schema.width) == list(schema.numeric)
    for read in read_timed_batches(schema, rows, _rows_at_once(schema.row_size), **read_options):
        ordered, labels = split_labels(task, read)
        batch = ordered.batch
        if order_check:
            order_check.add(batch)
        if as_array and batch.ids is None and batch.times is None and (np.diff(ordered.rows) == 1).all():
            np.save(content := io.BytesIO(), batch.numbers.reshape(len(batch), *schema.image or [-1]))
            yield _Body(content.getvalue(), "application/x-npy", ordered.rows, {"first-row": str(ordered.rows[0])})
        else:
            yield from _json_bodies(_records(schema, batch), ordered.rows, _ids(schema, ordered))
        if labels:
            yield _label_body(labels)


def _label_body(labels: Labels) -> _Body:
    content = msgspec.json.encode({"ids": labels.ids, "labels": labels.cells}, enc_hook=_plain)
    return _Body(content, "application/json", labels.positions, route="labels")


def _ids(schema: Schema, rows: OrderedBatch) -> list[str] | None:
    """Return the names of rows that have no column of ids: the files of photos, or else their places in the file."""
    if schema.id_column and rows.batch.ids is not None:
        return None
    return cast(np.ndarray, with_places(rows.batch, rows.rows).ids).tolist()


def _records(schema: Schema, batch: Batch) -> list[Any]:
    if schema.image:
        return batch.numbers.tolist()
    start = len(schema.scalars)
    columns = dict(zip(schema.numeric, batch.numbers[:, :start].T, strict=False))
    for vector in schema.vectors:
        columns[vector.name] = batch.numbers[:, start : (start := start + vector.length)]
    columns.update(zip(schema.categorical, batch.categories.T, strict=True))
    if batch.contents is not None:
        columns.update(zip((column.name for column in schema.contents), batch.contents.T, strict=True))
    if schema.id_column and batch.ids is not None:
        columns[schema.id_column] = batch.ids
    if schema.time and batch.times is not None:  # Unlike a number, ISO 8601 means the same to every monitor.
        columns[schema.time] = np.datetime_as_string((batch.times * 1e6).round().astype("M8[us]"))
    return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]


def _raw_bodies(rows: Any, read_options: dict[str, Any]) -> Iterator[_Body]:
    """Yield bodies of unconverted cells, for a monitor that is still learning and has no schema."""
    with open_rows(rows, ReadOptions(**read_options)) as source:
        first = 0
        for table in source.chunks():
            # The files of photos are read only as they are encoded, so they go one at a time.
            step = 1 if source.names and isinstance(table, pd.DataFrame) else _rows_at_once(table.size // len(table))
            for some in (table[start : start + step] for start in range(0, len(table), step)):
                cells = some.to_numpy(object, na_value=None) if isinstance(some, pd.DataFrame) else some
                names = list(map(str, some.columns)) if isinstance(some, pd.DataFrame) and has_names(some) else None
                records = [dict(zip(names, row, strict=True)) if names else row for row in cells.tolist()]
                yield from _json_bodies(records, np.arange(first, first := first + len(records)))


def _json_bodies(rows: list[Any], positions: np.ndarray, ids: list[str] | None = None) -> Iterator[_Body]:
    """Yield the rows as one JSON body, or split them until each body is small enough."""
    content = msgspec.json.encode({"rows": rows, "ids": ids}, enc_hook=_plain)
    if len(content) <= _BYTES_PER_REQUEST or len(rows) == 1:
        yield _Body(content, "application/json", positions)
    else:
        for half in slice(len(rows) // 2), slice(len(rows) // 2, None):
            yield from _json_bodies(rows[half], positions[half], ids and ids[half])


def _plain(cell: object) -> object:
    if isinstance(cell, Path):
        return {"b64": photo_bytes(cell) or b"\0"}  # A file that cannot be read must not count as missing.
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return cell.tolist() if isinstance(cell, np.generic | np.ndarray) else str(cell)
