"""Define the forms that a request's rows have after they are decoded, and before they are read under a schema."""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentwatch.core.errors import BadInput
from latentwatch.data.batch_sample import with_places
from latentwatch.data.request_cells import readable_rows, takes_photos
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.from_numpy import as_rows, batch_from_array, batch_from_columns, is_column, plain_cells
from latentwatch.data.schema.from_records import MAX_ID_LENGTH, batch_from_cells, batch_from_rows
from latentwatch.data.schema.names import are_positions
from latentwatch.service.ingest import limits

_QUOTED_CELL = re.compile(r"""(?<=, got )(?=.*['"]).*""", re.DOTALL)  # The readers of cells end their errors with it.


@dataclass(slots=True, kw_only=True)
class Payload(ABC):
    """What a decoder returns. A subclass says how its rows become records, and how they become a batch."""

    ids: Any = None  # There is one for each row, as the sender gave it.
    request_id: str | None = None  # It names the rows, unless they have ids of their own.
    first_row: int | None = None  # If nothing else names the rows, their places in a file do, counted from this.
    row_keys: list[str | None] | None = None  # If rows are resent in other groupings, each has an idempotency key.

    def batch(self, schema: Schema) -> tuple[Batch, list[str]]:
        """Return the rows as a batch, and the names of any columns that the schema lacks."""
        try:
            batch, extra = self._read(schema)
        except BadInput as error:
            # A prompt or a photo may have been sent in the wrong column, and senders log our replies.
            if (schema.contents or schema.image) and _QUOTED_CELL.search(error.problem):
                problem = _QUOTED_CELL.sub("another kind of value", error.problem)
                raise BadInput(problem, row=error.row, column=error.column) from None
            raise
        if self.request_id and batch.ids is None:
            batch = replace(batch, ids=np.array(ids_of_request(self.request_id, len(batch)), object))
        if self.first_row is not None:
            batch = with_places(batch, self.first_row + np.arange(len(batch)))
        return batch, extra

    def records(self) -> list[Any]:
        """Return the rows as plain dicts or lists, for a monitor that has no schema yet."""
        records = self._records()
        # Such a monitor stores each row with its names, which the request may have given only once.
        names = sum(sum(map(len, row)) for row in records if isinstance(row, dict))
        limits.check(names, limits.MAX_BODY_BYTES, "bytes once each row carries its columns' names")
        return records

    def may_convert_photos(self, schema: Schema) -> bool:
        """Tell whether `batch` may have to decode an image file or to make one. That is slow even for a small body."""
        return not self._holds_only_pixels() if schema.image else bool(schema.contents) and takes_photos(schema)

    def _holds_only_pixels(self) -> bool:
        return False

    @abstractmethod
    def _records(self) -> list[Any]: ...

    @abstractmethod
    def _read(self, schema: Schema) -> tuple[Batch, list[str]]: ...


@dataclass(slots=True)
class RowList(Payload):
    """A list of rows, each of which is a dict or a list."""

    rows: list[Any]

    def __post_init__(self) -> None:
        limits.check(len(self.rows), limits.MAX_ROWS, "rows")
        for row in self.rows:
            if isinstance(row, dict) and len(row) > limits.MAX_COLUMNS:
                limits.check(len(row), limits.MAX_COLUMNS, "columns")

    def _records(self) -> list[Any]:
        return self.rows

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        _check_values(len(self.rows), schema)
        return batch_from_rows(schema, readable_rows(schema, self.rows), self.ids)

    def _holds_only_pixels(self) -> bool:
        return are_lists_of_values(self.rows)


@dataclass(slots=True)
class Records(Payload):
    """Rows that stand for dicts with the same keys. Each has only its cells, in the order of `names`."""

    names: list[str]
    rows: list[Any]

    def __post_init__(self) -> None:
        limits.check(len(self.rows), limits.MAX_ROWS, "rows")

    def _records(self) -> list[Any]:
        return [dict(zip(self.names, row, strict=True)) for row in self.rows]

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        if schema.contents or schema.image or schema.objects:  # Their cells may come under other keys.
            return RowList(self._records(), ids=self.ids).batch(schema)
        _check_values(len(self.rows), schema)
        return batch_from_cells(schema, self.rows, self.ids, tuple(self.names))


@dataclass(slots=True)
class NamedRows(Payload):
    """Rows that are lists, under one list of names. The names may be only the numbers of the columns."""

    names: list[str]
    rows: list[Any]

    def __post_init__(self) -> None:
        limits.check(len(self.rows), limits.MAX_ROWS, "rows")
        check_names(self.names)
        for index, row in enumerate(self.rows):
            if not isinstance(row, list) or len(row) != len(self.names):
                raise BadInput(f"expected a list of {len(self.names)} values, one for each name", row=index)

    def _records(self) -> list[Any]:
        return self.rows if are_positions(self.names) else Records(self.names, self.rows)._records()

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        if schema.goes_by_name(self.names):
            return Records(self.names, self.rows, ids=self.ids).batch(schema)
        return RowList(self.rows, ids=self.ids).batch(schema)


def table_of(names: list[str], rows: list[Any], ids: Any = None) -> Payload:
    """Return the payload for rows that come with a list of names, which may be empty."""
    return NamedRows(names, rows, ids=ids) if names else RowList(rows, ids=ids)


@dataclass(slots=True)
class Array(Payload):
    """One tensor whose first axis counts the rows, or which is itself one row. `name` may be that of a column."""

    values: np.ndarray
    name: str | None = None

    def __post_init__(self) -> None:
        check_shape(self.values.shape)

    def _records(self) -> list[Any]:
        return plain_cells(np.atleast_2d(self.values)) if self.values.size else []

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        values = self.values
        if schema.only_content and takes_photos(schema) and values.dtype == object and values.size > len(values):
            with suppress(TypeError, ValueError, OverflowError):  # Only an array of numbers counts as one photo.
                values = values.astype(np.float32)
        if self.name is not None and is_column(schema, self.name, values):
            return Columns([self.name], [values]).batch(schema)
        table = as_rows(schema, values)
        _check_values(len(table), schema)
        return batch_from_array(schema, table), []

    def _holds_only_pixels(self) -> bool:
        return self.values.dtype.kind in "biuf"


@dataclass(slots=True)
class Columns(Payload):
    """One array for each name, with the rows along its first axis."""

    names: list[str]
    columns: list[np.ndarray]

    def __post_init__(self) -> None:
        check_names(self.names)
        limits.check_sent_values(sum(column.size for column in self.columns))
        self.columns = [np.atleast_1d(column) for column in self.columns]
        for name, column in zip(self.names, self.columns, strict=True):
            check_shape(column.shape)
            if len(column) != len(self.columns[0]):
                raise BadInput(f"has {len(column)} rows, and {self.names[0]!r} has {len(self.columns[0])}", column=name)

    def _records(self) -> list[Any]:
        flat = [column.reshape(-1) if column.size == len(column) else column for column in self.columns]
        return [dict(zip(self.names, row, strict=True)) for row in zip(*map(plain_cells, flat), strict=True)]

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        _check_values(len(self.columns[0]), schema)
        return batch_from_columns(schema, self.names, self.columns)


def are_lists_of_values(rows: list[Any]) -> bool:
    """Tell whether each row is a list of several numbers or lists. No such row stands for an image file."""
    return all(isinstance(row, list) and len(row) > 1 and not isinstance(row[0], dict) for row in rows)


def _check_values(rows: int, schema: Schema) -> None:
    """Check the size that the rows will have once they are read. One null can stand for a whole embedding."""
    limits.check(rows * schema.width, limits.MAX_VALUES, "values")


def check_names(names: list[str]) -> None:
    """Refuse column names that are too many, too long or repeated."""
    limits.check(len(names), limits.MAX_COLUMNS, "columns")
    limits.check(max(map(len, names), default=0), limits.MAX_NAME_LENGTH, "characters in a column's name")
    if len(set(names)) < len(names):
        raise BadInput("given twice", column=Counter(names).most_common(1)[0][0])


def check_shape(shape: Any) -> tuple[int, ...]:
    """Check and return a tensor's declared shape, before anything of that size is made."""
    if not isinstance(shape, list | tuple) or not all(type(size) is int and size >= 0 for size in shape):
        raise BadInput("a shape must be a list of whole numbers, none below 0")
    limits.check(len(shape), limits.MAX_AXES, "axes")
    limits.check(shape[0] if shape else 1, limits.MAX_ROWS, "rows")
    # An empty axis counts as 1, or it would hide a huge one.
    limits.check_sent_values(math.prod(size or 1 for size in shape))
    return tuple(shape)


def array_of(cells: Any, shape: Any) -> np.ndarray:
    """Return flat or nested JSON cells as an array of the declared shape. The cells are not converted."""
    shape = check_shape(shape)
    values = cells if isinstance(cells, list) else [cells]
    try:
        array = np.array(values, object)
    except ValueError:
        raise BadInput("the nested lists are not all of one length") from None
    if array.size != math.prod(shape):
        raise BadInput(f"the shape {list(shape)} needs {math.prod(shape)} values, and there are {array.size}")
    return array.reshape(shape)


def names_of(names: Any) -> list[str]:
    """Return a sender's column names as text, or an empty list if it gave none."""
    if names is None:
        return []
    if not isinstance(names, list) or not all(isinstance(name, str | int | float) for name in names):
        raise BadInput("the column names must be a list of text")
    limits.check(len(names), limits.MAX_COLUMNS, "columns")
    return [str(name) for name in names]


def ids_of_request(request_id: str, rows: int) -> list[str]:
    """Return an id for each row of a request: its own id for a single row, and otherwise id[0], id[1] and so on."""
    stem = request_id[: MAX_ID_LENGTH - len(f"[{limits.MAX_ROWS}]")]
    return [stem] if rows == 1 else [f"{stem}[{row}]" for row in range(rows)]


def id_of(request_id: Any) -> str | None:
    """Return a request's id, which must be text or absent."""
    if request_id is not None and not isinstance(request_id, str):
        raise BadInput("the request's id must be text")
    return request_id
