"""Convert a DataFrame or an array, as `tables.as_table` returns it, to a batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from latentwatch.core.errors import BadInput
from latentwatch.data.schema.batch import Batch
from latentwatch.data.schema.columns import Column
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


def batch_of_table(schema: Schema, table: Table, first: int = 0, times: np.ndarray | None = None) -> Batch:
    """Convert a table to a batch.

    Args:
        schema: The monitor's schema.
        table: The rows.
        first: The number that an error gives to an array's first row.
        times: The rows' times, if the caller has read them already.
    """
    if isinstance(table, pd.DataFrame) and (schema.image or schema.shape) and isinstance(table.iloc[0, 0], list):
        rows = zip(table.index, table.to_numpy().tolist(), strict=True)  # These are nested lists from a JSON file.
        return Batch.join([batch_of_table(schema, as_tensor(schema, row, index), index) for index, row in rows])
    if schema.only_content and isinstance(table, np.ndarray) and table.ndim > 2:
        table = column_of(table).set_axis(range(first, first + len(table)))
    if schema.image:
        if isinstance(table, pd.DataFrame) and table.shape[1] == 1 and is_image_file(table.iloc[0, 0]):
            return batch_from_rows(schema, table.iloc[:, 0].tolist())[0]
        if isinstance(table, pd.DataFrame):
            table = np.column_stack([read_numbers(cells, Column(str(name), "number")) for name, cells in table.items()])
        return Batch.of_numbers(as_pixels(table, schema, first))
    if isinstance(table, np.ndarray):
        table = as_flat(table, schema)
        if schema.names_by_position(table.shape[1]) == list(schema.monitored) and not schema.category_columns:
            return Batch.of_numbers(as_dtype(table, schema))
    found = columns_of(schema, table)
    numbers = [read_numbers(found[column.name], column) for column in schema.scalars]
    for column in schema.vectors:
        if (cells := found.get(column.name)) is None:
            numbers += [read_numbers(found[name], Column(name, "number")) for name in column.elements]
        else:
            numbers.append(read_vectors(column, cells.tolist(), cells.index))
    categories = np.empty((len(table), len(schema.category_columns)), object)
    for position, column in enumerate(schema.category_columns):
        categories[:, position] = read_categories(found[column.name], column)
    ids = found.get(schema.id_column or "")
    named = None if ids is None else own_ids_as_text(ids.to_numpy(object, na_value=None).tolist())
    if times is None and schema.time and schema.time in found:
        times = _read_times(schema, found[schema.time])
    labels = found[schema.label].to_numpy(object, na_value=None) if schema.label in found else None
    contents = None
    if schema.contents:
        columns, folder = [found[column.name] for column in schema.contents], getattr(table, "attrs", {}).get(FOLDER)
        contents = read_contents(schema, [cells.tolist() for cells in columns], columns[0].index, folder)
    values = as_dtype(np.column_stack([np.empty((len(table), 0)), *numbers]), schema)
    batch = Batch(values, categories, named, times, labels, contents)
    return blank_missing_words(schema, batch) if isinstance(table, pd.DataFrame) and table.attrs.get(NO_NULL) else batch


def _read_times(schema: Schema, cells: pd.Series) -> np.ndarray | None:
    if cells.dtype.kind == "M":
        return known_times(parse_times(cells, DATETIME))
    return read_row_times(schema, cells.to_numpy(object, na_value=None).tolist())


def _goes_by_name(schema: Schema, table: Table) -> bool:
    return isinstance(table, pd.DataFrame) and not table.attrs.get(NO_LABELS) and schema.goes_by_name(list(table))


def columns_of(schema: Schema, table: Table) -> dict[str, pd.Series]:
    """Return the table's columns under the schema's names."""
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table.reshape(len(table), -1))
    names = list(frame.columns)
    if not _goes_by_name(schema, table):
        names = schema.names_by_position(len(names))
    cells = [column for _, column in frame.items()]
    found = {name: cells[position] for name, position in schema.locate(names).items()}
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
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64, na_value=np.nan)
    try:
        if isinstance(cells.dtype, pd.StringDtype):
            return _parse_numbers(pa.array(cells), column.missing)
        if cells.dtype == object and not column.duration:  # NumPy would cast a duration without its unit.
            return cells.to_numpy().astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    return _read_distinct(column.read_number, cells, column.name).astype(np.float64)


def _parse_numbers(text: pa.Array, missing: tuple[str, ...]) -> np.ndarray:
    """Parse plain numerals and the most common words for a missing value quickly, with Arrow."""
    try:
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        absent = pc.is_in(text, pa.array(["", "NA", "N/A", "n/a", "null", "NULL", "?", *missing], text.type))
        return pc.if_else(absent, None, text).cast(pa.float64()).to_numpy(zero_copy_only=False)


def read_categories(cells: pd.Series, column: Column) -> np.ndarray:
    """Read a column's cells as canonical text. A missing value is None."""
    return _read_distinct(column.read_category, cells, column.name)


def _read_distinct(read: Callable[[object], Any], cells: pd.Series, name: str) -> np.ndarray:
    """Call `read` once for each distinct cell, and return its result for every cell."""
    try:
        codes, distinct = pd.factorize(cells)
    except (TypeError, pa.ArrowException):  # A cell is a list or a dict. `read` raises the error for it.
        codes, distinct = np.arange(len(cells)), cells
    values = np.full(len(distinct) + 1, read(None), object)  # A missing cell has code -1, which picks the last value.
    for code, cell in enumerate(distinct.to_numpy()):
        try:
            values[code] = read(cell)
        except ValueError as error:
            raise BadInput(str(error), row=int(cells.index[(codes == code).argmax()]), column=name) from None
    return values[codes]
