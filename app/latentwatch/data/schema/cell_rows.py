"""Read rows of number cells or of category cells into arrays. Only unusual cells are read one by one."""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain, cycle, repeat, starmap
from operator import getitem
from typing import Any

import numpy as np

from latentwatch.core.errors import BadInput
from latentwatch.data.schema.coerce import as_category
from latentwatch.data.schema.columns import Column
from latentwatch.data.schema.schema import Schema

_cached_category = lru_cache(maxsize=4096)(as_category)


def plain_floats(rows: Sequence[Sequence[Any]], width: int) -> np.ndarray | None:
    """Return the rows as floats, or None unless each holds `width` numbers. `struct` is faster than NumPy here."""
    pack = struct.Struct(f"{width}d").pack
    try:
        return np.frombuffer(bytearray().join(starmap(pack, rows))).reshape(len(rows), width)
    except (struct.error, TypeError, OverflowError):
        return None


def read_numbers(columns: Sequence[Column], cells: list[Sequence[Any]]) -> np.ndarray:
    """Read the cells of these columns into an array of float64, with shape (rows, columns)."""
    shape = len(cells), len(columns)
    if (numbers := plain_floats(cells, len(columns))) is not None:
        return numbers
    try:
        numbers = np.array(cells, np.float64)
        if numbers.shape == shape:
            return numbers
    except (TypeError, ValueError, OverflowError):
        pass
    return np.array(_cell_by_cell(_number, columns, cells), np.float64).reshape(shape)


def _number(cell: Any, column: Column) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return column.read_number(cell)


def read_categories(schema: Schema, cells: list[Sequence[Any]], rows: int) -> np.ndarray:
    """Read the cells of the schema's category columns, and return them as `Batch.categories`."""
    if not (columns := schema.category_columns):
        return np.empty((rows, 0), object)
    read: list[Any] = list(chain.from_iterable(cells))
    try:
        if rows == 1:
            read = list(map(_cached_category, read, schema.exact_categories))
        else:  # Each distinct value is read once, and equal cells share one string.
            distinct = set(read)
            texts = {exact: _texts(distinct, exact) for exact in set(schema.exact_categories)}
            read = list(map(getitem, cycle([texts[exact] for exact in schema.exact_categories]), read))
    except (TypeError, ValueError):
        read = _cell_by_cell(lambda cell, column: column.read_category(cell), columns, cells)
    values = np.fromiter(read, object, len(read)).reshape(rows, len(columns))
    for position, column in enumerate(columns):
        for mark in column.missing:
            values[values[:, position] == mark, position] = None
    return values


def _texts(distinct: set[Any], exact: bool) -> dict[Any, str | None]:
    return dict(zip(distinct, map(_cached_category, distinct, repeat(exact)), strict=True))


def _cell_by_cell(read: Callable[[Any, Column], Any], columns: Sequence[Column], cells: list[Any]) -> list[Any]:
    values = []
    for index, row in enumerate(cells):
        for column, cell in zip(columns, row, strict=True):
            try:
                values.append(read(cell, column))
            except ValueError as error:
                raise BadInput(str(error), row=index, column=column.name) from None
    return values
