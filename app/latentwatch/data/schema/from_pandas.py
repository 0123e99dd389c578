"""Convert a DataFrame or an array, as `tables.as_table` returns it, to a batch."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from latentwatch.core.errors import BadInput
from latentwatch.data.schema.batch import Batch
from latentwatch.data.schema.columns import Column
from latentwatch.data.schema.frame_columns import Cells, as_objects, cells_of, column_arrays
from latentwatch.data.schema.from_records import (
    as_dtype,
    as_tensor,
    batch_from_rows,
    blank_missing_words,
    own_ids_as_text,
    read_contents,
    read_vectors,
)
from latentwatch.data.schema.names import compact_name, left_over
from latentwatch.data.schema.photo_cells import is_image_file
from latentwatch.data.schema.row_times import DATETIME, known_times, parse_times, read_row_times
from latentwatch.data.schema.schema import Schema
from latentwatch.data.schema.shapes import as_flat, as_pixels
from latentwatch.data.schema.tables import FOLDER, NO_LABELS, NO_NULL, Table, column_of

Rows: TypeAlias = Sequence[int] | pd.Index  # These are the numbers that an error gives to the rows.

# These were chosen by hand.
_REMEMBERED_LISTS = 16  # The positions are kept for so many lists of names.
_MOST_ROWS_JOINED = 4096  # Up to this many rows, a call to Arrow costs more than a failed try at all columns together.


def batch_of_table(schema: Schema, table: Table, first: int | None = None, times: np.ndarray | None = None) -> Batch:
    """Convert a table to a batch.

    Args:
        schema: The monitor's schema.
        table: The rows.
        first: The number that an error gives to the first row. By default, it names a frame's rows by its index.
        times: The rows' times, if the caller has read them already.
    """
    start = first or 0
    rows = table.index if first is None and isinstance(table, pd.DataFrame) else range(start, start + len(table))
    if isinstance(table, pd.DataFrame) and (schema.image or schema.shape) and isinstance(table.iloc[0, 0], list):
        nested = zip(rows, table.to_numpy().tolist(), strict=True)  # These are nested lists from a JSON file.
        return Batch.join([batch_of_table(schema, as_tensor(schema, row, index), index) for index, row in nested])
    if schema.only_content and isinstance(table, np.ndarray) and table.ndim > 2:
        table = column_of(table)
    if schema.image:
        if isinstance(table, pd.DataFrame) and table.shape[1] == 1 and is_image_file(table.iloc[0, 0]):
            return batch_from_rows(schema, table.iloc[:, 0].tolist())[0]
        if isinstance(table, pd.DataFrame):
            table = _number_table(column_arrays(table), [Column(str(name), "number") for name in table], rows)
        return Batch.of_numbers(as_pixels(table, schema, start))
    if isinstance(table, np.ndarray):
        table = as_flat(table, schema)
        if schema.names_by_position(table.shape[1]) == list(schema.monitored) and not schema.category_columns:
            return Batch.of_numbers(as_dtype(table, schema))
    return _batch_of_columns(schema, table, rows, times)


def _batch_of_columns(schema: Schema, table: Table, rows: Rows, times: np.ndarray | None) -> Batch:
    arrays = column_arrays(table) if isinstance(table, pd.DataFrame) else table.T
    found = {name: arrays[position] for name, position in _positions(schema, table).items()}
    found |= {name: np.full(len(rows), np.nan) for name in schema.absent(found)}
    numbers = [_number_table([found[column.name] for column in schema.scalars], schema.scalars, rows)]
    for column in schema.vectors:
        if (cells := found.get(column.name)) is None:
            elements = [Column(name, "number") for name in column.elements]
            numbers.append(_number_table([found[one.name] for one in elements], elements, rows))
        else:
            numbers.append(read_vectors(column, cells.tolist(), rows))
    categories = np.empty((len(rows), len(schema.category_columns)), object)
    for position, column in enumerate(schema.category_columns):
        categories[:, position] = _read_distinct(column.read_category, found[column.name], column.name, rows)
    ids = found.get(schema.id_column or "")
    named = None if ids is None else own_ids_as_text(as_objects(ids).tolist())
    if times is None and schema.time and schema.time in found:
        times = _read_times(schema, found[schema.time])
    labels = as_objects(found[schema.label]) if schema.label in found else None
    contents, attrs = None, getattr(table, "attrs", {})
    if schema.contents:
        contents = read_contents(schema, [found[one.name].tolist() for one in schema.contents], rows, attrs.get(FOLDER))
    values = as_dtype(np.hstack(numbers) if schema.vectors else numbers[0], schema)
    batch = Batch(values, categories, named, times, labels, contents)
    return blank_missing_words(schema, batch) if attrs.get(NO_NULL) else batch


def _read_times(schema: Schema, cells: Cells) -> np.ndarray | None:
    if cells.dtype.kind == "M":
        return known_times(parse_times(pd.Series(cells), DATETIME))
    return read_row_times(schema, as_objects(cells).tolist())


def _goes_by_name(schema: Schema, table: Table) -> bool:
    return isinstance(table, pd.DataFrame) and not table.attrs.get(NO_LABELS) and schema.goes_by_name(list(table))


def _positions(schema: Schema, table: Table) -> dict[str, int]:
    """Return the position in a flat table of each of the schema's columns that it has. It must not be changed."""
    labels = None if isinstance(table, np.ndarray) or table.attrs.get(NO_LABELS) else table.columns.to_numpy(object)
    key = table.shape[1] if labels is None else tuple(map(str, labels))
    if (positions := schema.located.get(key)) is None:
        positions = schema.locate(
            list(table) if _goes_by_name(schema, table) else schema.names_by_position(table.shape[1])
        )
        if len(schema.located) >= _REMEMBERED_LISTS:
            schema.located.clear()
        schema.located[key] = positions
    return positions


def columns_of(schema: Schema, table: Table) -> dict[str, pd.Series]:
    """Return the table's columns under the schema's names."""
    table = table if isinstance(table, pd.DataFrame) else table.reshape(len(table), -1)
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table)
    cells = [column for _, column in frame.items()]
    found = {name: cells[position] for name, position in _positions(schema, table).items()}
    return found | {name: pd.Series(np.nan, frame.index) for name in schema.absent(found)}


def extra_columns(schema: Schema, table: Table) -> list[str]:
    """Return the columns that the schema does not have, except the fields of an object that it leaves out."""
    if isinstance(table, np.ndarray) or not _goes_by_name(schema, table):
        return []
    names = list(table.columns)
    extra = [(name, name.split(".")[0]) for name in left_over(names, schema.locate(names))]
    return [name for name, outer in extra if not schema.own_name(outer) or compact_name(outer) in schema.objects]


def read_numbers(cells: pd.Series, column: Column) -> np.ndarray:
    """Read a column's cells as floats. A missing value is NaN."""
    return _numbers(cells_of(cells), column, cells.index)


def _number_table(arrays: Sequence[Cells], columns: Sequence[Column], rows: Rows) -> np.ndarray:
    """Read some columns as floats, with shape (rows, columns)."""
    numbers, parsed = np.empty((len(rows), len(arrays))), set()
    if len(rows) <= _MOST_ROWS_JOINED and (texts := [j for j, cells in enumerate(arrays) if _is_arrow_text(cells)]):
        with suppress(pa.ArrowException):
            joined = pa.concat_arrays([chunk for j in texts for chunk in arrays[j].__arrow_array__().chunks])
            numbers[:, texts] = _as_floats(joined).reshape(len(texts), -1).T
            parsed = set(texts)
    for position, cells in enumerate(arrays):
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
            numbers[:, position] = cells
        elif position not in parsed:
            numbers[:, position] = _numbers(cells, columns[position], rows)
    return numbers


def _is_arrow_text(cells: Cells) -> bool:
    return isinstance(cells, pd.arrays.ArrowStringArray)


def _numbers(cells: Cells, column: Column, rows: Rows) -> np.ndarray:
    if cells.dtype.kind == "m":
        cells = cells_of(pd.Series(cells).dt.total_seconds())
    if cells.dtype.kind in "biuf":
        is_plain = isinstance(cells, np.ndarray)
        return cells.astype(np.float64, copy=False) if is_plain else cells.to_numpy(np.float64, na_value=np.nan)
    try:
        if isinstance(cells.dtype, pd.StringDtype):
            return _parse_numbers(pa.array(cells), column.missing)
        if cells.dtype == object and not column.duration:  # NumPy would cast a duration without its unit.
            return cells.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    return _read_distinct(column.read_number, cells, column.name, rows).astype(np.float64)


def _as_floats(text: pa.Array) -> np.ndarray:
    return text.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _parse_numbers(text: pa.Array, missing: tuple[str, ...]) -> np.ndarray:
    """Parse plain numerals and the most common words for a missing value quickly, with Arrow."""
    try:
        return _as_floats(text)
    except pa.ArrowInvalid:
        absent = pc.is_in(text, pa.array(["", "NA", "N/A", "n/a", "null", "NULL", "?", *missing], text.type))
        return _as_floats(pc.if_else(absent, None, text))


def read_categories(cells: pd.Series, column: Column) -> np.ndarray:
    """Read a column's cells as canonical text. A missing value is None."""
    return _read_distinct(column.read_category, cells_of(cells), column.name, cells.index)


def _read_distinct(read: Callable[[object], Any], cells: Cells, name: str, rows: Rows) -> np.ndarray:
    """Call `read` once for each distinct cell, and return its result for every cell."""
    codes, distinct = _factorize(cells)
    values = np.empty(len(distinct) + 1, object)
    values[-1] = read(None)
    for code, cell in enumerate(distinct):
        try:
            values[code] = read(cell)
        except ValueError as error:
            raise BadInput(str(error), row=int(rows[(codes == code).argmax()]), column=name) from None
    return values.take(codes)


def _factorize(cells: Cells) -> tuple[np.ndarray, Any]:
    """Return a code for each cell, which is -1 if it is missing, and the distinct cells."""
    if _is_arrow_text(cells) and len(chunks := cells.__arrow_array__().chunks) == 1:
        encoded = chunks[0].dictionary_encode()  # pandas does the same, in several times as many calls.
        codes = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
        return codes.to_numpy(), encoded.dictionary.to_pylist()
    try:
        # References hold a float16 category with the digits that it has as a float32.
        codes, distinct = pd.factorize(cells.astype(np.float32) if cells.dtype == np.float16 else cells)
    except (TypeError, pa.ArrowException):  # A cell is a list or a dict. Reading it raises the error.
        codes, distinct = np.arange(len(cells)), cells
    return codes, np.asarray(distinct)
