"""Convert NumPy tensors and columns to a batch without a loop over cells. Requests use this, so it avoids pandas."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latentwatch.core.errors import BadInput
from latentwatch.data.schema.batch import Batch
from latentwatch.data.schema.coerce import as_number, is_number
from latentwatch.data.schema.columns import Column
from latentwatch.data.schema.from_records import (
    as_dtype,
    batch_from_rows,
    blank_words,
    own_ids_as_text,
    read_contents,
    read_vectors,
)
from latentwatch.data.schema.names import left_over
from latentwatch.data.schema.row_times import read_row_times
from latentwatch.data.schema.schema import Schema
from latentwatch.data.schema.shapes import as_flat, as_pixels, is_one_row

_NUMERIC = "biuf"


def is_list_valued(schema: Schema, name: str) -> bool:
    """Tell whether `name` is a vector column."""
    return any(column.name == schema.own_name(name) for column in schema.vectors)


def is_column(schema: Schema, name: str, values: np.ndarray) -> bool:
    """Tell whether a model's only tensor is the column called `name`, rather than whole rows."""
    if not schema.named or schema.own_name(name) is None:
        return False
    if any(column.name == schema.own_name(name) for column in schema.contents):
        return not (schema.only_content and is_one_row(schema, values))
    return values.ndim > 1 if is_list_valued(schema, name) else math.prod(values.shape[1:]) == 1


def as_rows(schema: Schema, values: np.ndarray) -> np.ndarray:
    """Return the tensor with a first axis for the rows, which a tensor of one row or one column may lack."""
    if values.ndim > 1:
        values = values[None] if is_one_row(schema, values) else values
        return values if schema.image or _holds_photos(schema, values) else as_flat(values, schema)
    return values.reshape(-1, 1) if schema.width == 1 or not values.size else values.reshape(1, -1)


def batch_from_array(schema: Schema, table: np.ndarray) -> Batch:
    """Convert an array that `as_rows` returned to a batch."""
    if not len(table):
        return blank_batch(schema, 0)
    if _holds_photos(schema, table):
        return replace(blank_batch(schema, len(table)), contents=read_contents(schema, [list(table)]))
    if schema.image and table.dtype.kind in "OSU" and table.size == len(table):  # Each cell is an image file.
        return batch_from_rows(schema, table.ravel().tolist())[0]
    numbers = _as_floats(table)
    if schema.image:
        pixels = table if numbers is None or table.dtype == np.uint8 else numbers
        return Batch.of_numbers(as_pixels(pixels, schema))
    if numbers is not None and table.shape[1] == len(schema.scalars) == schema.width:
        return Batch.of_numbers(as_dtype(numbers, schema))
    return batch_from_columns(schema, schema.names_by_position(table.shape[1]), list(table.T))[0]


def _holds_photos(schema: Schema, table: np.ndarray) -> bool:
    return table.ndim > 2 and schema.only_content is not None and schema.only_content.kind == "image"


def blank_batch(schema: Schema, rows: int) -> Batch:
    """Return a batch in which every number is 0 and every other cell is missing."""
    numbers = np.zeros((rows, schema.width if schema.image else len(schema.numeric)), schema.dtype)
    contents = np.full((rows, len(schema.contents)), None) if schema.contents else None
    return Batch(numbers, np.full((rows, len(schema.categorical)), None), contents=contents)


def batch_from_columns(schema: Schema, names: Sequence[str], columns: Sequence[np.ndarray]) -> tuple[Batch, list[str]]:
    """Convert arrays of equal length to a batch. Also return the names that the schema does not have."""
    if schema.image:
        raise BadInput(f"expected one tensor of images of shape {schema.image}, got {len(columns)} tensors")
    rows = len(columns[0])
    if not schema.goes_by_name(names):
        names = schema.names_by_position(sum(math.prod(column.shape[1:]) for column in columns))
        columns = [one for column in columns for one in column.reshape(rows, math.prod(column.shape[1:])).T]
    positions = schema.locate(names)
    found = {name: columns[position] for name, position in positions.items()}
    found |= dict.fromkeys(schema.absent(found), np.full(rows, np.nan))
    numbers = np.empty((len(schema.numeric), rows))
    for position, column in enumerate(schema.scalars):
        numbers[position] = _numbers(found[column.name], column)
    position = len(schema.scalars)
    for column in schema.vectors:
        numbers[position : (position := position + column.length)] = _vectors(found, column)
    categories = np.empty((rows, len(schema.category_columns)), object)
    for position, column in enumerate(schema.category_columns):
        categories[:, position] = _categories(found[column.name], column)
    ids = found.get(schema.id_column or "")
    named = None if ids is None or ids.size != rows else own_ids_as_text(plain_cells(ids.reshape(rows)))
    cells = found.get(schema.time or "")
    times = None if cells is None or cells.size != rows else read_row_times(schema, plain_cells(cells.reshape(rows)))
    extra = left_over(names, positions)
    contents = read_contents(schema, [_cells(found[one.name]) for one in schema.contents]) if schema.contents else None
    values = as_dtype(np.ascontiguousarray(numbers.T), schema)
    return Batch(values, categories, named, times, contents=contents), extra


def _cells(values: np.ndarray) -> list[Any]:
    """Return the cells of a text or image column. A row with more than one value holds a photo's pixels."""
    if values.size != len(values):
        return list(values)
    return (values if values.dtype.kind == "S" else _readable(values)).ravel().tolist()


def plain_cells(values: np.ndarray) -> list[Any]:
    """Return the array as nested lists of values that JSON can hold."""
    return _readable(values).tolist()


def _readable(values: np.ndarray) -> np.ndarray:
    """Return the array as numbers or as Python objects."""
    match values.dtype.kind:
        case "S":
            return np.frompyfunc(lambda text: text.decode(errors="backslashreplace"), 1, 1)(values)
        case "U":
            codes = np.ascontiguousarray(values, values.dtype.newbyteorder("=")).view(np.uint32)
            if ((codes > sys.maxunicode) | (codes >> 11 == 0xD800 >> 11)).any():
                raise BadInput("the array's text is not valid Unicode")
            return values.astype(object)
        case "m" | "M":
            return _times(values)
    return values.astype(np.float64) if values.dtype == np.longdouble else values


def _times(values: np.ndarray) -> np.ndarray:
    """Convert durations to seconds, and dates to text."""
    try:
        if values.dtype.kind == "m":
            return values / np.timedelta64(1, "s")
        return np.where(np.isnat(values), None, np.datetime_as_string(values).astype(object))  # type: ignore[call-overload]
    except (TypeError, ValueError, OverflowError):
        raise BadInput(f"times in the unit of {values.dtype} cannot be read") from None


def _as_floats(values: np.ndarray) -> np.ndarray | None:
    """Return the array as floats, or None if some cell must be read separately."""
    if values.dtype in (np.float32, np.float64):
        return values
    try:
        return _readable(values).astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        return None


def _single(cells: np.ndarray, column: Column) -> np.ndarray:
    if cells.size != len(cells):
        raise BadInput(f"expected one value a row, got a tensor of shape {list(cells.shape)}", column=column.name)
    return cells.reshape(-1)


def _numbers(cells: np.ndarray, column: Column) -> np.ndarray:
    cells = _single(cells, column)
    if (numbers := _as_floats(cells)) is None:
        return _read_distinct(column.read_number, cells, column)
    # Compare in float32, because widening changes a mark such as -999.9.
    if column.missing and cells.dtype == np.float32:
        marks = np.array([as_number(mark) for mark in column.missing if is_number(mark)], np.float32)
        return np.where(np.isin(numbers, marks), np.nan, numbers)
    return numbers


def _vectors(found: dict[str, np.ndarray], column: Column) -> Any:
    """Return a vector column's values with shape (length, rows)."""
    if column.name not in found:
        return [_numbers(found[name], Column(name, "number")) for name in column.elements]
    cells = found[column.name]
    return read_vectors(column, _readable(cells)).T  # type: ignore[arg-type]


def _categories(cells: np.ndarray, column: Column) -> np.ndarray:
    values = _read_distinct(column.read_category, _single(cells, column), column)
    return blank_words(values, column) if cells.dtype.kind in "SU" else values  # NumPy's text has no null.


def _read_distinct(read: Callable[[Any], Any], cells: np.ndarray, column: Column) -> np.ndarray:
    """Call `read` once for each distinct cell, and return its result for every cell."""
    distinct: Any
    cells = _readable(cells)
    if cells.dtype.kind in _NUMERIC:
        distinct, codes = np.unique(cells, return_inverse=True)
    else:
        try:
            distinct = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
            codes = np.fromiter(map(distinct.__getitem__, cells), np.intp, len(cells))
        except TypeError:  # A cell is a list or a dict. `read` raises the error for it.
            distinct, codes = cells, np.arange(len(cells))
    values = np.empty(len(distinct), object)
    for code, cell in enumerate(distinct):
        try:
            values[code] = read(cell)
        except ValueError as error:
            raise BadInput(str(error), row=int((codes == code).argmax()), column=column.name) from None
    return values[codes]
