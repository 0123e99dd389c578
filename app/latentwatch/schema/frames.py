"""DataFrames, arrays, tensors and paths to batches."""

import os
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from latentwatch.errors import BadInput
from latentwatch.schema.batch import Batch
from latentwatch.schema.cells import as_dtype, as_pixels, batch_from_rows, own_ids_as_text, read_vectors
from latentwatch.schema.columns import Schema
from latentwatch.schema.files import read_file
from latentwatch.schema.values import as_category, as_number

Table: TypeAlias = pd.DataFrame | np.ndarray


def as_table(rows: Any) -> Table:
    """Whatever the user has, as a DataFrame or a numeric array with at least two axes."""
    if isinstance(rows, str | os.PathLike):
        rows = read_file(os.fspath(rows))
    elif hasattr(rows, "detach"):
        tensor = rows.detach().cpu()
        rows = (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()
    elif hasattr(rows, "toarray"):
        rows = rows.toarray()
    elif hasattr(rows, "to_pandas"):
        rows = rows.to_pandas()
    try:
        if isinstance(rows, list | tuple) and rows and not isinstance(rows[0], dict):
            # Not np.array alone, which would turn every cell into text if one is.
            rows = np.stack(rows) if hasattr(rows[0], "shape") else np.array(rows, object)
        if not isinstance(rows, np.ndarray | pd.DataFrame) or getattr(rows, "dtype", np.dtype(float)).names:
            rows = pd.DataFrame(rows)
    except (TypeError, ValueError) as error:
        raise BadInput(f"expected a DataFrame, an array, a tensor or a path: {error}") from None
    if rows.ndim == 0 or 0 in rows.shape:
        raise BadInput("there are no rows" if rows.ndim == 0 or not len(rows) else "there are no columns")
    if isinstance(rows, np.ndarray):
        rows = np.ma.filled(rows.astype(float), np.nan) if isinstance(rows, np.ma.MaskedArray) else np.asarray(rows)
        if rows.dtype.kind not in "biuf":
            return pd.DataFrame(rows.reshape(len(rows), -1)).infer_objects()
        return rows[:, None] if rows.ndim == 1 else rows
    return rows


def has_names(table: Table) -> bool:
    """False for arrays, and for frames whose columns merely count from 0."""
    if isinstance(table, np.ndarray):
        return False
    return [str(name) for name in table.columns] != [str(position) for position in range(table.shape[1])]


def batch_from(schema: Schema, rows: Any) -> Batch:
    if isinstance(rows, Batch):
        return rows
    if isinstance(rows, list) and rows and isinstance(rows[0], dict | list | tuple):
        return batch_from_rows(schema, rows)[0]
    table = as_table(rows)
    if schema.image:
        return Batch.of_numbers(as_pixels(np.asarray(table), schema))
    if isinstance(table, np.ndarray):
        table = table.reshape(len(table), -1)
        if table.shape[1] == len(schema.scalars) == schema.width:
            return Batch.of_numbers(as_dtype(table, schema))
    found = columns_of(schema, table)
    numbers = np.empty((len(table), len(schema.numeric)), np.float64)
    for position, name in enumerate(schema.numeric):
        if name in found:
            numbers[:, position] = read_numbers(found[name], name)
    for column in schema.vectors:
        if column.name in found:
            start = schema.numeric.index(column.elements[0])
            numbers[:, start : start + column.length] = read_vectors(column, found[column.name].tolist())
    categories = np.empty((len(table), len(schema.categorical)), object)
    for position, name in enumerate(schema.categorical):
        categories[:, position] = read_categories(found[name], name)
    ids = found.get(schema.id_column or "")
    named = None if ids is None else own_ids_as_text(ids.to_numpy(object, na_value=None).tolist())
    return Batch(as_dtype(numbers, schema), categories, named)


def columns_of(schema: Schema, table: Table) -> dict[str, pd.Series]:
    """The table's columns under the schema's names."""
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table.reshape(len(table), -1))
    names = list(frame.columns)
    if not has_names(table) or not (schema.named or set(schema.monitored) <= set(names)):
        names = schema.names_by_position(len(names))
    cells = [column for _, column in frame.items()]
    return {name: cells[position] for name, position in schema.locate(names).items()}


def read_numbers(cells: pd.Series, name: str) -> np.ndarray:
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64, na_value=np.nan)
    if isinstance(cells.dtype, pd.StringDtype):
        try:
            return pa.array(cells.mask(cells == "")).cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            pass
    return _read_distinct(as_number, cells, name).astype(np.float64)


def read_categories(cells: pd.Series, name: str) -> np.ndarray:
    return _read_distinct(as_category, cells, name)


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
            raise BadInput(str(error), row=int((codes == code).argmax()), column=name) from None
    return values[codes]


def read_times(cells: pd.Series, name: str) -> tuple[np.ndarray, bool]:
    """Values that order the rows, and whether they are Unix seconds rather than a mere sequence."""
    if cells.dtype.kind != "M":
        try:
            numbers = read_numbers(cells, name)
        except BadInput:
            cells = _parse_dates(cells.astype(str), name)
        else:
            _require_all(np.isfinite(numbers), name)
            if (dates := compact_dates(numbers)) is None:
                unit = epoch_unit(numbers)
                return (numbers / unit, True) if unit else (numbers, False)
            cells = dates
    _require_all(cells.notna().to_numpy(), name)
    since = pd.to_datetime(cells, utc=True) - pd.Timestamp(0, tz="UTC")
    return since.dt.total_seconds().to_numpy(), True


def compact_dates(numbers: np.ndarray) -> pd.Series | None:
    """The times that numbers like 20240131 or 2024013123 spell, if all of them do."""
    for digits, spelling in (8, "%Y%m%d"), (10, "%Y%m%d%H"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S"):
        years = numbers / 10 ** (digits - 4)
        if years.min() > 1900 and years.max() < 2100 and (numbers % 1 == 0).all():
            dates = pd.to_datetime(pd.Series(numbers.astype(np.int64)).astype(str), format=spelling, errors="coerce")
            return dates if dates.notna().all() else None
    return None


def epoch_unit(numbers: np.ndarray) -> float | None:
    """Ticks per second, if all of the numbers could be Unix times from 1990 to 2100."""
    return next((u for u in (1, 1e3, 1e6, 1e9) if 6.3e8 * u < numbers.min() and numbers.max() < 4.1e9 * u), None)


def _parse_dates(text: pd.Series, name: str) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):  # pandas warns of the very ambiguity that is settled here
        readings = [pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")]
        if readings[0].isna().all():
            readings = [pd.to_datetime(text, dayfirst=first, utc=True, errors="coerce") for first in (False, True)]
    whole = [reading for reading in readings if reading.notna().all()]
    if not whole:
        row = int(max(readings, key=pd.Series.count).isna().to_numpy().argmax())
        raise BadInput(f"cannot read {text.iloc[row]!r} as a time", row=row, column=name)
    if not whole[0].equals(whole[-1]):
        row = int((whole[0] != whole[-1]).to_numpy().argmax())
        problem = f"{text.iloc[row]!r} may have the day or the month first; write dates as YYYY-MM-DD"
        raise BadInput(problem, row=row, column=name)
    return whole[0]


def _require_all(present: np.ndarray, name: str) -> None:
    if not present.all():
        raise BadInput("the time is missing", row=int(present.argmin()), column=name)


def time_order(schema: Schema, table: Table) -> tuple[np.ndarray | slice, np.ndarray | None]:
    """An index that sorts the rows by the schema's time column, if they have it; and their Unix times, if known."""
    cells = columns_of(schema, table).get(schema.time) if schema.time else None
    if cells is None or schema.time is None:
        return slice(None), None
    times, are_seconds = read_times(cells, schema.time)
    order = np.argsort(times, kind="stable")
    return order, times[order] if are_seconds else None
