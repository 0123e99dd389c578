"""Convert the caller's rows to plain dicts and lists.

Objects of NumPy, pandas and similar libraries are recognised by their methods, so that none has to be installed.
"""

import dataclasses
import datetime
import enum
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from latentwatch_client import photos

SCALARS = frozenset({str, float, int, bool, type(None)})

_FEW_CELLS = 6  # Up to this many cells, a plain loop is faster.

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=photos.as_json).encode


class NumberedRow(list[Any]):
    """A row with pandas' default labels 0, 1, 2 and so on.

    Only the service knows whether the reference has columns with these labels. The request therefore carries the
    labels, and the service matches the row by label if it can, and otherwise by position.
    """


def is_plain(cells: Collection[Any]) -> bool:
    """Tell whether JSON can hold these cells without conversion."""
    if len(cells) > _FEW_CELLS and SCALARS.issuperset(map(type, cells)):
        return True
    for cell in cells:
        kind = type(cell)
        if kind not in SCALARS and not (is_plain(cell) if kind is list else kind is dict and is_plain(cell.values())):
            return False
    return True


def is_table(value: Any) -> bool:
    """Tell whether the value holds several rows. An array that `photos.is_pixels` recognises is one row."""
    if isinstance(value, list):
        return bool(value) and all(isinstance(row, dict | list) or _is_photo(row) for row in value)
    if hasattr(type(value), "collect_schema"):  # This is polars, whose LazyFrame has no shape.
        return True
    return len(getattr(value, "shape", ())) > 1 and not photos.is_pixels(value)


def _is_photo(value: Any) -> bool:
    is_file = isinstance(value, bytes) and value.startswith(photos.PHOTO_STARTS)
    return is_file or photos.is_pillow_type(type(value)) or photos.is_pixels(value)


def as_row(value: Any) -> Any:
    """Convert one row. A text or a photo alone is a row too, of a monitor that watches nothing else."""
    if isinstance(value, bytes | bytearray | memoryview):
        return photos.File(bytes(value))
    row = plain(value)
    if not (isinstance(row, dict | list | photos.File) or isinstance(value, str)):
        raise TypeError(f"expected a dict, a list, an array, a text or a photo, got {type(value).__name__}")
    return row


def encode_row(row: Any, id_json: str) -> tuple[str, str, int]:
    """Return a converted row as JSON, its id, and the number of its default names."""
    return to_json(row), id_json, len(row) if type(row) is NumberedRow else 0


def rows_of(table: Any) -> Iterable[Any]:
    """Return the rows of a frame, an array or another iterable."""
    if hasattr(type(table), "collect_schema"):
        table = table.lazy().collect()
    kind = type(table)
    for method in "to_dicts", "to_pylist":  # These are methods of polars and Arrow.
        if hasattr(kind, method):
            return getattr(table, method)()
    if hasattr(kind, "iloc"):
        names = list(table.columns)
        # Convert each column separately, because a frame's own conversion may turn whole numbers into floats.
        columns = [cells.tolist() for _, cells in table.items()]
        return [_labelled(names, list(row)) for row in zip(*columns, strict=True)]
    if hasattr(kind, "toarray"):
        return table.toarray()
    if isinstance(table, str | bytes | Mapping):
        raise TypeError(f"expected a list of rows, got a {kind.__name__}")
    return table


def plain(value: Any) -> Any:
    """Convert a value to what `to_json` takes. The result may share lists and dicts with `value`."""
    kind: Any = type(value)
    return value if kind in SCALARS else _converter(kind)(value)


@lru_cache(maxsize=256)
def _converter(kind: Any) -> Callable[[Any], Any]:
    """Return the function that converts values of this type."""
    if kind.__name__ in ("NAType", "NaTType"):
        return lambda _: None
    if kind is NumberedRow:
        return lambda row: NumberedRow(_from_sequence(list(row)))
    if issubclass(kind, enum.Enum):
        return lambda member: plain(member.value)
    if issubclass(kind, float):
        return float
    if issubclass(kind, Mapping):
        return _from_mapping
    if hasattr(kind, "model_dump"):
        return lambda model: plain(model.model_dump(by_alias=True))
    if hasattr(kind, "_asdict"):
        return lambda row: plain(row._asdict())
    if dataclasses.is_dataclass(kind):
        return lambda row: {field.name: plain(getattr(row, field.name)) for field in dataclasses.fields(row)}
    if hasattr(kind, "iloc"):
        return lambda series: plain(_labelled(list(series.index), series.tolist()))
    if photos.is_pillow_type(kind):
        return photos.from_image
    if issubclass(kind, bytes | bytearray):
        return photos.from_bytes
    if hasattr(kind, "tolist"):
        return _from_array
    if issubclass(kind, datetime.timedelta):
        return datetime.timedelta.total_seconds
    if issubclass(kind, Sequence) and not issubclass(kind, str):
        return _from_sequence
    return str  # This suits a date, a Decimal or a UUID.


def _from_mapping(row: Mapping[Any, Any]) -> dict[Any, Any]:
    if type(row) is dict and SCALARS.issuperset(map(type, row.values())):
        return row
    return {name: plain(cell) for name, cell in row.items()}


def _from_sequence(cells: Sequence[Any]) -> list[Any]:
    if type(cells) is list and SCALARS.issuperset(map(type, cells)):
        return cells
    return [plain(cell) for cell in cells]


def _from_array(array: Any) -> Any:
    if file := photos.from_pixels(array):
        return file
    dtype: Any = getattr(array, "dtype", None)
    match getattr(dtype, "kind", None):
        case "b" | "i" | "u" | "f":
            return array.tolist()
        case "m" | "M" as kind:  # In nanoseconds, `tolist` would return plain integers.
            return plain(array.astype(f"{kind}8[us]").tolist())
        case "V" if dtype.names and not array.shape:
            return {name: plain(array[name]) for name in dtype.names}
    return plain(array.tolist())


def _labelled(names: list[Any], cells: list[Any]) -> Any:
    """Return a row of a frame with its labels."""
    if names[:1] == [0] and names == list(range(len(names))):
        return NumberedRow(cells)
    return dict(zip(map(str, names), cells, strict=True))
