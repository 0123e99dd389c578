"""Python lists and dicts to a batch. This is the path of a request, so it avoids pandas."""

import reprlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from latentwatch.errors import BadInput
from latentwatch.schema.batch import Batch
from latentwatch.schema.columns import Schema
from latentwatch.schema.values import as_category, as_number

MAX_ID_LENGTH = 200

_cached_category = lru_cache(maxsize=4096)(as_category)


def batch_from_rows(schema: Schema, rows: Sequence[Any], ids: Any = None) -> tuple[Batch, list[str]]:
    """Rows that are dicts or lists, as a batch; and the names of any columns that the schema lacks."""
    if schema.image:
        return Batch(_pixels(schema, rows), np.empty((len(rows), 0), object), read_ids(ids, len(rows))), []
    numbers, categories, own_ids = [], [], []
    unknown: dict[str, None] = {}
    layout: object = None
    for index, row in enumerate(rows):
        if not isinstance(row, dict | list | tuple):
            raise BadInput(f"expected an object or a list, got {reprlib.repr(row)}", row=index)
        shape = row.keys() if isinstance(row, dict) else len(row)
        if shape != layout:
            layout = shape
            names = list(row) if isinstance(row, dict) else schema.names_by_position(len(row), index)
            keys: Sequence[Any] = names if isinstance(row, dict) else range(len(row))
            found = {name: keys[position] for name, position in schema.locate(names, index).items()}
            get_numbers = _getter([found[name] for name in schema.numeric])
            get_categories = _getter([found[name] for name in schema.categorical])
            id_key = found.get(schema.id_column or "")
            if len(found) < len(keys):
                used = set(found.values())
                unknown.update((str(key), None) for key in keys if key not in used)
        numbers.append(get_numbers(row))
        categories.append(get_categories(row))
        own_ids.append(None if id_key is None else row[id_key])
    named = own_ids_as_text(own_ids) if ids is None else read_ids(ids, len(rows))
    return Batch(_numbers(schema, numbers), _categories(schema, categories), named), list(unknown)


def read_ids(ids: Any, rows: int) -> np.ndarray | None:
    """Ids that the caller gave beside the rows."""
    if ids is None:
        return None
    if isinstance(ids, str | dict) or not hasattr(ids, "__len__") or len(ids) != rows:
        raise BadInput(f"ids must be a list with one entry for each of the {rows} rows")
    for row, one in enumerate(ids):
        if isinstance(one, dict | list) or len(str(one)) > MAX_ID_LENGTH:
            raise BadInput(f"an id must be text or a number of at most {MAX_ID_LENGTH} characters", row=row)
    return own_ids_as_text(list(ids))


def own_ids_as_text(ids: Sequence[Any]) -> np.ndarray | None:
    """Ids from a left-out column, which is never a reason to refuse a row."""
    if all(one is None for one in ids):
        return None
    return np.array([None if one is None else str(one)[:MAX_ID_LENGTH] for one in ids], object)


def as_dtype(numbers: np.ndarray, schema: Schema) -> np.ndarray:
    """Cast to the stored type. A finite value too large for it stays finite, or it would read as missing."""
    if numbers.dtype == np.float64 and schema.dtype == "float32":
        largest = np.finfo(np.float32).max
        numbers = np.where(np.isinf(numbers), numbers, numbers.clip(-largest, largest))
    return numbers.astype(schema.dtype, copy=False)


def as_pixels(images: np.ndarray, schema: Schema) -> np.ndarray:
    """(rows, ...) to (rows, values) of uint8."""
    if images.shape[1:] not in (schema.image, (schema.width,), (*(schema.image or ()), 1)):
        raise BadInput(f"expected images of shape {schema.image}, got {images.shape[1:]}")
    flat = images.reshape(len(images), schema.width)
    if flat.dtype == np.uint8:
        return flat
    if flat.dtype.kind not in "iuf":
        raise BadInput("pixels must be whole numbers from 0 to 255")
    wrong = np.argwhere(flat != flat.clip(0, 255).round())
    if len(wrong):
        row, pixel = wrong[0].tolist()
        raise BadInput(f"pixel {pixel} is {flat[row, pixel]}, not a whole number from 0 to 255", row=row)
    return flat.astype(np.uint8)


def _getter(keys: list[Any]) -> Callable[[Any], Sequence[Any]]:
    return itemgetter(*keys) if len(keys) > 1 else lambda row: [row[key] for key in keys]


def _numbers(schema: Schema, cells: list[Sequence[Any]]) -> np.ndarray:
    shape = len(cells), len(schema.numeric)
    try:
        numbers = np.array(cells, np.float64)
        if numbers.shape == shape:
            return as_dtype(numbers, schema)
    except (TypeError, ValueError, OverflowError):
        pass
    return as_dtype(np.array(_cell_by_cell(as_number, schema.numeric, cells), np.float64).reshape(shape), schema)


def _categories(schema: Schema, cells: list[Sequence[Any]]) -> np.ndarray:
    try:
        read = [_cached_category(cell) for row in cells for cell in row]
    except (TypeError, ValueError):
        read = _cell_by_cell(as_category, schema.categorical, cells)
    return np.array(read, object).reshape(len(cells), len(schema.categorical))


def _cell_by_cell(read: Callable[[object], Any], names: Sequence[str], cells: list[Sequence[Any]]) -> list[Any]:
    values = []
    for index, row in enumerate(cells):
        for name, cell in zip(names, row, strict=True):
            try:
                values.append(read(cell))
            except ValueError as error:
                raise BadInput(str(error), row=index, column=name) from None
    return values


def _pixels(schema: Schema, rows: Sequence[Any]) -> np.ndarray:
    pixels = np.empty((len(rows), schema.width), np.uint8)
    for index, row in enumerate(rows):
        try:
            # An explicit dtype, or one long string would be allotted its length in every cell.
            pixels[index] = as_pixels(np.array([row], np.float64), schema)
        except BadInput as error:
            raise BadInput(str(error).removeprefix("row 0: "), row=index) from None
        except (TypeError, ValueError, OverflowError):
            raise BadInput(f"expected nested lists of numbers, of shape {schema.image}", row=index) from None
    return pixels
