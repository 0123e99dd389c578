"""Convert Python lists and dicts to a batch. Requests use this, so it avoids pandas."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, repeat
from operator import is_, itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from latentwatch.core.errors import BadInput, MissingColumn
from latentwatch.data.schema.batch import Batch
from latentwatch.data.schema.cell_rows import read_categories, read_numbers
from latentwatch.data.schema.coerce import as_vector, is_missing_word
from latentwatch.data.schema.columns import Column
from latentwatch.data.schema.names import compact_name
from latentwatch.data.schema.photo_cells import as_photo, is_image_file
from latentwatch.data.schema.row_accessors import accessor_for
from latentwatch.data.schema.row_times import read_row_times
from latentwatch.data.schema.schema import Schema
from latentwatch.data.schema.shapes import as_flat, as_pixels, pixels_of_file
from latentwatch.data.schema.text_cells import as_text, is_conversation

MAX_ID_LENGTH = 200  # Chosen by hand. Ids are stored with the rows, so their size must be bounded.


def batch_from_rows(schema: Schema, rows: Sequence[Any], ids: Any = None) -> tuple[Batch, list[str]]:
    """Convert rows that are dicts or lists to a batch. Also return the names that the schema does not have."""
    if schema.image:
        return Batch(_pixels(schema, rows), np.empty((len(rows), 0), object), read_ids(ids, len(rows))), []
    if schema.only_content:
        rows = [[row] if _is_bare_cell(row) else row for row in rows]
    if schema.shape:
        rows = [_unnested(schema, row, index) for index, row in enumerate(rows)]
    try:
        # A nested column that rows may omit would seem to be absent unless they are flattened.
        if not (schema.objects and (schema.optional or "." in (schema.time or ""))):
            return batch_from_cells(schema, rows, ids)
    except MissingColumn:
        if not schema.objects:
            raise
    rows = [flattened(row, schema.objects) if isinstance(row, dict) else row for row in rows]
    return batch_from_cells(schema, rows, ids)


def _is_bare_cell(row: Any) -> bool:
    """Tell whether a row is itself a text, a conversation or a photo, and not a record or a list of cells."""
    if isinstance(row, dict):
        return row.keys() == {"b64"}
    if not isinstance(row, list | tuple):
        return True
    return is_conversation(row) or (len(row) > 1 and all(isinstance(cell, list) for cell in row))


def flattened(row: dict[Any, Any], only: Mapping[str, list[str]] | None = None, prefix: str = "") -> dict[Any, Any]:
    """Turn {"user": {"age": 41}} into {"user.age": 41}.

    `only` is a schema's `objects`. If it is given, only those objects are flattened, even when they are null.
    """
    if not prefix and only is None and dict not in map(type, row.values()):
        return row
    flat = {}
    for key, cell in row.items():
        name = f"{prefix}{key}"
        if isinstance(cell, dict) and (only is None or compact_name(name) in only):
            flat.update(flattened(cell, only, f"{name}."))
        elif cell is None and only and (members := only.get(compact_name(name))):
            flat = dict.fromkeys(members) | flat
        else:
            flat[name] = cell
    return flat


def batch_from_cells(
    schema: Schema, rows: Sequence[Any], ids: Any, names: tuple[str, ...] | None = None
) -> tuple[Batch, list[str]]:
    """Do the work of `batch_from_rows` for flat rows. If `names` is given, each row is a list with a cell for each."""
    lists: tuple[list[Any], ...] = [], [], [], [], []
    numbers, vectors, categories, contents, own_ids = lists
    unknown: dict[str, None] = {}
    time_cells: dict[int, Any] = {}
    for shape, group in groupby(rows, _shape_function(rows)):
        alike, start = list(group), len(numbers)
        if shape is None:
            raise BadInput(f"expected an object or a list, got {reprlib.repr(alike[0])}", row=start)
        accessor = accessor_for(schema, alike[0], start, names)
        unknown |= accessor.unknown
        numbers += map(accessor.numbers, alike)
        if accessor.vectors:
            vectors += zip(*(map(get, alike) for get in accessor.vectors), strict=True)
        if schema.categorical:
            categories += map(accessor.categories, alike)
        if accessor.contents:
            contents += map(accessor.contents, alike)
        own_ids += [None] * len(alike) if accessor.id_key is None else map(itemgetter(accessor.id_key), alike)
        if accessor.time_key is not None:
            time_cells.update(enumerate(map(itemgetter(accessor.time_key), alike), start))
    times = read_row_times(schema, list(map(time_cells.get, range(len(rows))))) if time_cells else None
    named = own_ids_as_text(own_ids) if ids is None else read_ids(ids, len(rows))
    values = read_numbers(schema.scalars, numbers)
    if schema.vectors:
        parts = (read_vectors(column, [row[i] for row in vectors]) for i, column in enumerate(schema.vectors))
        values = np.hstack([values, *parts])
    cells = read_contents(schema, list(zip(*contents, strict=True))) if schema.contents else None
    texts = read_categories(schema, categories, len(rows))
    return Batch(as_dtype(values, schema), texts, named, times, contents=cells), list(unknown)


def _shape_function(rows: Sequence[Any]) -> Callable[[Any], object]:
    """Return a function that gives a row's keys or its length. A built-in one saves a Python call for each row."""
    kinds = set(map(type, rows))
    return dict.keys if kinds == {dict} else len if kinds <= {list, tuple} else _shape


def _shape(row: Any) -> object:
    return row.keys() if isinstance(row, dict) else len(row) if isinstance(row, list | tuple) else None


def read_contents(
    schema: Schema, columns: Sequence[Sequence[Any]], rows: Sequence[int] | None = None, folder: Path | None = None
) -> np.ndarray:
    """Read the cells of each text and image column, and return them as `Batch.contents`.

    `rows` gives the row number of each cell for an error. Text may be the path of a photo only if `folder` is given.
    """
    contents = np.empty((len(columns[0]) if columns else 0, len(schema.contents)), object)
    for position, (column, cells) in enumerate(zip(schema.contents, columns, strict=False)):
        for index, cell in enumerate(cells):
            try:
                contents[index, position] = as_text(cell) if column.kind == "text" else as_photo(cell, folder)
            except ValueError as error:
                row = index if rows is None else int(rows[index])
                raise BadInput(str(error), row=row, column=column.name) from None
    return contents


def read_vectors(column: Column, cells: Sequence[Any], rows: Sequence[int] | None = None) -> np.ndarray:
    """Read a vector column into an array (rows, length). Every element of a missing cell is NaN.

    `rows` gives the row number of each cell for an error.
    """
    shape = len(cells), column.length
    try:
        return np.array(cells, np.float64).reshape(shape)
    except (TypeError, ValueError, OverflowError):
        values = np.full(shape, np.nan)
    for index, cell in enumerate(cells):
        try:
            vector = as_vector(cell)
            if len(vector) not in (0, column.length):
                raise ValueError(f"expected a list of {column.length:,} numbers, got {len(vector):,}")
        except ValueError as error:
            raise BadInput(str(error), row=index if rows is None else int(rows[index]), column=column.name) from None
        values[index, : len(vector)] = vector
    return values


def read_ids(ids: Any, rows: int) -> np.ndarray | None:
    """Check the ids that the caller gave with the rows, and return them as text."""
    if ids is None:
        return None
    if isinstance(ids, str | dict) or not hasattr(ids, "__len__") or len(ids) != rows:
        raise BadInput(f"ids must be a list with one entry for each of the {rows} rows")
    if set(map(type, ids)) == {str} and max(map(len, ids)) <= MAX_ID_LENGTH:
        return np.fromiter(ids, object, rows)
    for row, one in enumerate(ids):
        if isinstance(one, dict | list) or len(str(one)) > MAX_ID_LENGTH:
            raise BadInput(f"an id must be text or a number of at most {MAX_ID_LENGTH} characters", row=row)
    return own_ids_as_text(list(ids))


def own_ids_as_text(ids: Sequence[Any]) -> np.ndarray | None:
    """Return the values of an id column as text. A long id is shortened, so that it never refuses a row."""
    if all(map(is_, ids, repeat(None))):
        return None
    return np.array([None if one is None else str(one)[:MAX_ID_LENGTH] for one in ids], object)


def as_dtype(numbers: np.ndarray, schema: Schema) -> np.ndarray:
    """Cast numbers to the stored type, and replace each column's marks of a missing value with NaN."""
    for marks in schema.missing_numbers:
        numbers = np.where(numbers == marks.astype(np.result_type(numbers, np.float32)), np.nan, numbers)
    if numbers.dtype == np.float64 and schema.dtype == "float32":
        with suppress(FloatingPointError), np.errstate(over="raise", under="ignore"):
            return numbers.astype(np.float32)
        # A finite value too large for float32 stays finite, or it would read as missing.
        largest = np.finfo(np.float32).max
        numbers = np.where(np.isinf(numbers), numbers, numbers.clip(-largest, largest))
    return numbers.astype(schema.dtype, copy=False)


def blank_missing_words(schema: Schema, batch: Batch) -> Batch:
    """Make words such as "NA" missing, in place, in a batch from a format that has no null, such as CSV.

    A word that the reference had as one of a column's values stays.
    """
    for column, values in zip(schema.category_columns, batch.categories.T, strict=True):
        blank_words(values, column)
    return batch


def blank_words(values: np.ndarray, column: Column) -> np.ndarray:
    """Make words such as "NA" missing in one column, in place. See `blank_missing_words`."""
    for value in set(values.tolist()).difference([None], column.words):
        if is_missing_word(value):
            values[values == value] = None
    return values


def _pixels(schema: Schema, rows: Sequence[Any]) -> np.ndarray:
    pixels = np.empty((len(rows), schema.width), np.uint8)
    for index, row in enumerate(rows):
        if isinstance(row, dict) and len(row) == 1:  # A monitor of pixels has no columns, so any key will do.
            (row,) = row.values()
        if is_image_file(row) or isinstance(row, dict):
            pixels[index] = pixels_of_file(row, schema, index)
        else:
            tensor = row[None] if isinstance(row, np.ndarray) else as_tensor(schema, row, index)
            pixels[index] = as_pixels(tensor, schema, index)
    return pixels


def _unnested(schema: Schema, row: Any, index: int) -> Any:
    is_nested = isinstance(row, list | tuple) and row and isinstance(row[0], list | tuple)
    return as_flat(as_tensor(schema, row, index), schema, index)[0].tolist() if is_nested else row


def as_tensor(schema: Schema, row: Any, index: int) -> np.ndarray:
    """Convert nested lists to an array that holds one row."""
    try:
        # Without a dtype, one long string would make every cell as large as that string.
        return np.array([row], np.float64)
    except (TypeError, ValueError, OverflowError):
        shape = schema.shape or schema.image
        raise BadInput(f"expected nested lists of numbers, of shape {shape}", row=index) from None
