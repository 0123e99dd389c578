"""DataFrames, arrays, tensors and paths to batches."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from latentwatch.core.errors import BadInput
from latentwatch.data.readers.formats import open_file
from latentwatch.data.readers.options import NO_LABELS, NO_NULL, ReadOptions
from latentwatch.data.schema.batch import Batch
from latentwatch.data.schema.coerce import EXACT_IN_FLOAT64
from latentwatch.data.schema.columns import Column, Schema, are_positions, compact_name, left_over
from latentwatch.data.schema.from_numpy import as_rows
from latentwatch.data.schema.from_records import (
    as_dtype,
    as_tensor,
    batch_from_rows,
    blank_missing_words,
    own_ids_as_text,
    read_vectors,
)
from latentwatch.data.schema.json_columns import JsonColumns
from latentwatch.data.schema.shapes import as_flat, as_pixels

Table: TypeAlias = pd.DataFrame | np.ndarray  # a frame's index holds the numbers by which errors name its rows


def is_path(rows: Any) -> bool:
    return isinstance(rows, str | os.PathLike)


def as_table(rows: Any, reading: ReadOptions | None = None, keys: JsonColumns | None = None) -> Table:
    """Whatever the user has, as a DataFrame or a numeric array with at least two axes.

    `keys` learns the columns of rows that are objects.
    """
    keys = keys or JsonColumns(reading.schema if reading else None)
    if hasattr(type(rows), "collect_schema"):  # polars, whose LazyFrame has yet to be computed
        rows = rows.lazy().collect()
    if hasattr(type(rows), "to_arrow"):
        rows = rows.to_arrow()
    if is_path(rows):
        with open_file(os.fspath(rows), reading or ReadOptions()) as source:
            rows = join_tables(list(source.chunks()))
    elif hasattr(rows, "detach"):
        rows = _on_host(rows)
    elif isinstance(rows, list | tuple) and rows and hasattr(rows[0], "detach"):
        rows = [_on_host(row) for row in rows]
    elif hasattr(rows, "toarray"):
        rows = rows.toarray()
    elif isinstance(rows, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):
        rows = rows.to_pandas(integer_object_nulls=True)  # or one null would turn whole numbers into floats
    elif hasattr(rows, "to_pandas"):
        rows = rows.to_pandas()
    try:
        if isinstance(rows, list | tuple) and rows and all(isinstance(row, dict) for row in rows):
            rows = keys.frame(list(rows))
        elif isinstance(rows, list | tuple) and rows:
            # Not np.array alone, which would turn every cell into text if one is.
            are_arrays = hasattr(rows[0], "shape") or hasattr(rows[0], "__array_interface__")  # or Pillow's images
            rows = np.stack(rows) if are_arrays else np.array(rows, object)
            if rows.ndim > 2 and rows.dtype == object:
                rows = rows.astype(np.float64)
        if isinstance(rows, np.ndarray) and rows.dtype.names:
            fields = {name: rows[name] for name in rows.dtype.names}
            rows = pd.DataFrame({name: list(one) if one.ndim > 1 else _decoded(one) for name, one in fields.items()})
            rows.attrs[NO_NULL] = any(one.dtype.kind in "SU" for one in fields.values())
        if isinstance(rows, dict):
            rows = _with_types(pd.DataFrame({name: _unconverted(_on_host(cells)) for name, cells in rows.items()}))
        if not isinstance(rows, np.ndarray | pd.DataFrame):
            rows = pd.DataFrame(rows)
    except (TypeError, ValueError) as error:
        raise BadInput(f"expected a DataFrame, an array, a tensor or a path: {error}") from None
    if rows.ndim == 0 or 0 in rows.shape:
        raise BadInput("there are no rows" if rows.ndim == 0 or not len(rows) else "there are no columns")
    if any(dtype.kind == "c" for dtype in ([rows.dtype] if isinstance(rows, np.ndarray) else rows.dtypes)):
        raise BadInput("complex numbers cannot be monitored; give their two parts as columns")
    if isinstance(rows, np.ndarray):
        rows = _unmasked(rows) if isinstance(rows, np.ma.MaskedArray) else np.asarray(rows)
        if rows.dtype.kind not in "biuf":
            frame = _with_types(pd.DataFrame(_decoded(rows).reshape(len(rows), -1)))
            frame.attrs = {NO_NULL: rows.dtype.kind in "SU", NO_LABELS: True}
            return frame
        return rows[:, None] if rows.ndim == 1 else rows
    if _holds_objects(rows):
        return keys.frame(rows.to_dict("records"))
    return rows if rows.index.equals(pd.RangeIndex(len(rows))) else rows.reset_index(drop=True)


def _on_host(value: Any) -> Any:
    """Return a torch tensor, from any device, as an array. Anything else is returned as it is."""
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


def _with_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Give each column of objects its own type, unless floats would take digits from its whole numbers."""
    typed = frame.infer_objects()
    for position, (_, cells) in enumerate(typed.items()):
        if cells.dtype.kind == "f" and cells.abs().max() >= EXACT_IN_FLOAT64:
            typed.isetitem(position, frame.iloc[:, position])
    return typed


def _unconverted(cells: Any) -> Any:
    """Keep a list's cells as they are. pandas would turn whole numbers into floats if one cell is missing."""
    return np.fromiter(cells, object, len(cells)) if isinstance(cells, list | tuple) else cells


def _unmasked(values: np.ma.MaskedArray) -> np.ndarray:
    if values.dtype.kind in "iu" and np.abs(values.filled(0), dtype=float).max() >= EXACT_IN_FLOAT64:
        return np.where(np.ma.getmaskarray(values), None, values.data.astype(object))  # type: ignore[call-overload]
    return np.ma.filled(values.astype(float), np.nan)


def _decoded(values: np.ndarray) -> np.ndarray:
    return np.char.decode(values, errors="backslashreplace") if values.dtype.kind == "S" else values


def _holds_objects(frame: pd.DataFrame) -> bool:
    plain = np.flatnonzero(frame.dtypes.to_numpy() == np.dtype(object))
    return any(isinstance(cell, dict) for position in plain for cell in frame.iloc[:, position].dropna().head(100))


def join_tables(tables: Sequence[Table]) -> Table:
    if not tables:
        raise BadInput("there are no rows")
    if len(tables) == 1:
        return tables[0]
    if isinstance(tables[0], np.ndarray):
        return np.concatenate(tables)
    categorical = [name for name, dtype in tables[0].dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    joined = pd.concat(tables)
    return joined.astype(dict.fromkeys(categorical, "category")) if categorical else joined


def has_names(table: Table) -> bool:
    """False for arrays, and for frames whose columns merely count from 0."""
    return isinstance(table, pd.DataFrame) and not are_positions(list(table.columns))


def batch_from(schema: Schema, rows: Any) -> Batch:
    if isinstance(rows, Batch):
        return rows
    if isinstance(rows, pd.Series) and _is_row(schema, rows):
        rows = [rows.to_dict()]
    has_durations = any(column.duration for column in schema.scalars)  # the path of a request lacks NumPy's
    if isinstance(rows, list) and rows and isinstance(rows[0], dict | list | tuple) and not has_durations:
        return batch_from_rows(schema, rows)[0]
    table = as_table(rows, ReadOptions(schema=schema))
    if isinstance(table, np.ndarray):
        is_flat = not is_path(rows) and table.shape[1:] == (1,) and np.ndim(rows) == 1
        table = as_rows(schema, table[:, 0] if is_flat else table)
    return batch_of_table(schema, table)


def _is_row(schema: Schema, cells: pd.Series) -> bool:
    """Tell whether the series is one of a frame's rows, rather than one of its columns."""
    labels = list(cells.index[: len(schema.columns)])
    return any(map(schema.own_name, labels)) or (not schema.named and schema.width > 1 and schema.goes_by_name(labels))


def batch_of_table(schema: Schema, table: Table, first: int = 0) -> Batch:
    """`first` is the number of an array's first row in an error."""
    if isinstance(table, pd.DataFrame) and (schema.image or schema.shape) and isinstance(table.iloc[0, 0], list):
        rows = zip(table.index, table.to_numpy().tolist(), strict=True)  # nested lists, from a JSON file
        return Batch.join([batch_of_table(schema, as_tensor(schema, row, index), index) for index, row in rows])
    if schema.image:
        if isinstance(table, pd.DataFrame):
            table = np.column_stack([read_numbers(cells, Column(str(name), "number")) for name, cells in table.items()])
        return Batch.of_numbers(as_pixels(table, schema, first))
    if isinstance(table, np.ndarray):
        table = as_flat(table, schema)
        if schema.names_by_position(table.shape[1]) == list(schema.monitored) and not schema.labels:
            return Batch.of_numbers(as_dtype(table, schema))
    found = columns_of(schema, table)
    numbers = [read_numbers(found[column.name], column) for column in schema.scalars]
    for column in schema.vectors:
        if (cells := found.get(column.name)) is None:
            numbers += [read_numbers(found[name], Column(name, "number")) for name in column.elements]
        else:
            numbers.append(read_vectors(column, cells.tolist(), cells.index))
    categories = np.empty((len(table), len(schema.labels)), object)
    for position, column in enumerate(schema.labels):
        categories[:, position] = read_categories(found[column.name], column)
    ids = found.get(schema.id_column or "")
    named = None if ids is None else own_ids_as_text(ids.to_numpy(object, na_value=None).tolist())
    batch = Batch(as_dtype(np.column_stack([np.empty((len(table), 0)), *numbers]), schema), categories, named)
    return blank_missing_words(schema, batch) if isinstance(table, pd.DataFrame) and table.attrs.get(NO_NULL) else batch


def _goes_by_name(schema: Schema, table: Table) -> bool:
    return isinstance(table, pd.DataFrame) and not table.attrs.get(NO_LABELS) and schema.goes_by_name(list(table))


def columns_of(schema: Schema, table: Table) -> dict[str, pd.Series]:
    """The table's columns under the schema's names."""
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table.reshape(len(table), -1))
    names = list(frame.columns)
    if not _goes_by_name(schema, table):
        names = schema.names_by_position(len(names))
    cells = [column for _, column in frame.items()]
    found = {name: cells[position] for name, position in schema.locate(names).items()}
    return found | {name: pd.Series(np.nan, frame.index) for name in schema.absent(found)}


def extra_columns(schema: Schema, table: Table) -> list[str]:
    """But for the fields of an object that is left out whole."""
    if isinstance(table, np.ndarray) or not _goes_by_name(schema, table):
        return []
    names = list(table.columns)
    extra = left_over(names, schema.locate(names))
    return [
        name
        for name in extra
        if not schema.own_name(outer := name.split(".")[0]) or compact_name(outer) in schema.objects
    ]


def read_numbers(cells: pd.Series, column: Column) -> np.ndarray:
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64, na_value=np.nan)
    try:
        if isinstance(cells.dtype, pd.StringDtype):
            return _parse_numbers(pa.array(cells), column.missing)
        if cells.dtype == object and not column.duration:  # NumPy would cast its durations without their unit
            return cells.to_numpy().astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    return _read_distinct(column.read_number, cells, column.name).astype(np.float64)


def _parse_numbers(text: pa.Array, missing: tuple[str, ...]) -> np.ndarray:
    """The quick way, for plain numerals and the commonest words for a missing one."""
    try:
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        absent = pc.is_in(text, pa.array(["", "NA", "N/A", "n/a", "null", "NULL", "?", *missing], text.type))
        return pc.if_else(absent, None, text).cast(pa.float64()).to_numpy(zero_copy_only=False)


def read_categories(cells: pd.Series, column: Column) -> np.ndarray:
    return _read_distinct(column.read_category, cells, column.name)


def _read_distinct(read: Callable[[object], Any], cells: pd.Series, name: str) -> np.ndarray:
    try:
        codes, distinct = pd.factorize(cells)
    except (TypeError, pa.ArrowException):  # lists or dicts, which `read` will name
        codes, distinct = np.arange(len(cells)), cells
    values = np.full(len(distinct) + 1, read(None), object)  # code -1, the last, is a missing cell
    for code, cell in enumerate(distinct.to_numpy()):
        try:
            values[code] = read(cell)
        except ValueError as error:
            raise BadInput(str(error), row=int(cells.index[(codes == code).argmax()]), column=name) from None
    return values[codes]
