"""Turn rows in memory, of whatever type, into a DataFrame or an array."""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from latentwatch.core.errors import BadInput
from latentwatch.data.schema.coerce import EXACT_IN_FLOAT64
from latentwatch.data.schema.frame_columns import Cells, column_arrays
from latentwatch.data.schema.json_columns import JsonColumns
from latentwatch.data.schema.names import are_positions
from latentwatch.data.schema.photo_cells import is_pillow_image

Table: TypeAlias = pd.DataFrame | np.ndarray  # Errors name a frame's rows by its index.

# A reader sets these keys in a frame's `attrs` to say what its format lacks.
NO_NULL = "latentwatch.no_null"  # A missing value is written as a blank or a word.
NO_LABELS = "latentwatch.no_labels"  # The columns have no names, so they are matched by position.
FOLDER = "latentwatch.folder"  # Text may be the path of a photo, relative to this folder. Rows of a request lack it.

_EXAMINED_CELLS = 100  # Chosen by hand. So many cells of a column are searched for a nested object.


def as_table(rows: Any, keys: JsonColumns | None = None) -> Table:
    """Return rows in memory as a DataFrame, or as a numeric array with at least two axes.

    Args:
        rows: A frame of pandas, polars or Arrow, an array, a tensor, a dict of columns, or a list of rows.
        keys: Collects the columns of rows that are dicts.
    """
    keys = keys or JsonColumns()
    if not isinstance(rows, pd.DataFrame) and (type(rows) is not np.ndarray or rows.dtype.names):
        rows = _as_frame_or_array(rows, keys)
    if rows.ndim == 0 or 0 in rows.shape:
        raise BadInput("there are no rows" if rows.ndim == 0 or not len(rows) else "there are no columns")
    columns = [rows] if isinstance(rows, np.ndarray) else column_arrays(rows)
    kinds = {cells.dtype.kind for cells in columns}
    if "c" in kinds:
        raise BadInput("complex numbers cannot be monitored; give their two parts as columns")
    if isinstance(rows, np.ndarray):
        rows = _unmasked(rows) if isinstance(rows, np.ma.MaskedArray) else np.asarray(rows)
        if rows.dtype.kind not in "biuf":
            frame = _with_types(pd.DataFrame(_decoded(rows).reshape(len(rows), -1)))
            frame.attrs = {NO_NULL: rows.dtype.kind in "SU", NO_LABELS: True}
            return frame
        return rows[:, None] if rows.ndim == 1 else rows
    return keys.frame(rows.to_dict("records")) if "O" in kinds and any(map(_holds_objects, columns)) else rows


def _as_frame_or_array(rows: Any, keys: JsonColumns) -> Any:
    if hasattr(type(rows), "collect_schema"):  # This is polars, whose LazyFrame must be computed first.
        rows = rows.lazy().collect()
    if hasattr(type(rows), "to_arrow"):
        rows = rows.to_arrow()
    if hasattr(rows, "detach"):
        rows = _on_host(rows)
    elif isinstance(rows, list | tuple) and rows and hasattr(rows[0], "detach"):
        rows = [_on_host(row) for row in rows]
    elif hasattr(rows, "toarray"):
        rows = rows.toarray()
    elif isinstance(rows, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):
        rows = rows.to_pandas(integer_object_nulls=True)  # Otherwise one null turns whole numbers into floats.
    elif hasattr(rows, "to_pandas"):
        rows = rows.to_pandas()
    try:
        if isinstance(rows, list | tuple) and rows and all(isinstance(row, dict) for row in rows):
            rows = keys.frame(list(rows))
        elif isinstance(rows, list | tuple) and rows and _are_photos(rows):
            rows = column_of(rows)
        elif isinstance(rows, list | tuple) and rows:
            # Without a dtype, np.array would turn every cell into text if one cell is text.
            # A Pillow image has `__array_interface__`, but no `shape`.
            are_arrays = hasattr(rows[0], "shape") or hasattr(rows[0], "__array_interface__")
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
    return rows


def column_of(cells: Any) -> pd.DataFrame:
    """Return a frame with one unnamed column, whose cells are kept as they are."""
    frame = pd.DataFrame({0: np.fromiter(cells, object, len(cells))})
    frame.attrs[NO_LABELS] = True
    return frame


def _are_photos(rows: Sequence[Any]) -> bool:
    """Tell whether the rows are photos that cannot form one array: files, or images that differ in size or mode."""
    if is_pillow_image(rows[0]):
        return len({(getattr(row, "size", None), getattr(row, "mode", None)) for row in rows}) > 1
    if isinstance(rows[0], np.ndarray):
        return rows[0].ndim > 1 and rows[0].dtype == np.uint8 and len(set(map(np.shape, rows))) > 1
    return isinstance(rows[0], bytes | os.PathLike)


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


def _holds_objects(cells: Cells) -> bool:
    if not isinstance(cells, np.ndarray) or cells.dtype != object:
        return False
    first = cells[:_EXAMINED_CELLS]
    first = cells[pd.notna(cells)][:_EXAMINED_CELLS] if pd.isna(first).any() else first
    return any(issubclass(kind, dict) for kind in set(map(type, first)))


def join_tables(tables: Sequence[Table]) -> Table:
    """Concatenate the chunks of one source, and keep its categorical columns categorical."""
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
    """Tell whether the table has column names. Arrays and frames with pandas' default labels have none."""
    return isinstance(table, pd.DataFrame) and not are_positions(list(table.columns))
