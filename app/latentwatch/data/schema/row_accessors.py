"""Pick a schema's cells out of rows that have the same keys or the same length.

Building an accessor costs more than reading a row, so accessors are cached. The cache's limits were chosen by hand, to
bound the memory that a sender with ever-changing keys can use.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from latentwatch.data.schema.names import left_over
from latentwatch.data.schema.schema import Schema

_REMEMBERED_SHAPES = 64
_REMEMBERED_CHARACTERS = 200  # The cache allows this many characters of keys for each column of the schema.
_ABSENT = object()  # This stands for the key of an optional column that the rows omit.


class RowAccessor(NamedTuple):
    """Functions that pick a row's cells, the keys of its id and time, and the names that the schema does not have."""

    numbers: Callable[[Any], Sequence[Any]]
    vectors: list[Callable[[Any], Any]]
    categories: Callable[[Any], Sequence[Any]]
    contents: Callable[[Any], Sequence[Any]] | None
    id_key: Any
    time_key: Any
    unknown: dict[str, None]


def accessor_for(
    schema: Schema, row: dict[Any, Any] | Sequence[Any], index: int, names: tuple[str, ...] | None = None
) -> RowAccessor:
    """Return the accessor for rows like this one. `index` is its number, and `names` name the cells of a list."""
    shape = length, names = (None, tuple(row)) if isinstance(row, dict) else (len(row), names)
    if (accessor := schema.accessors.get(shape)) is None:
        accessor = _build_accessor(schema, length, names, index)
        if len(schema.accessors) >= _REMEMBERED_SHAPES:
            schema.accessors.clear()
        if len(repr(shape)) < _REMEMBERED_CHARACTERS * len(schema.columns):
            schema.accessors[shape] = accessor
    return accessor


def _build_accessor(schema: Schema, length: int | None, names: Sequence[Any] | None, index: int) -> RowAccessor:
    """Build the accessor for lists of this `length`, or for dicts if it is None."""
    names = schema.names_by_position(length or 0, index) if names is None else names
    keys = names if length is None else range(length)
    positions = schema.locate(names, index)
    found = {name: keys[position] for name, position in positions.items()}
    found |= dict.fromkeys(schema.absent(found), _ABSENT)
    return RowAccessor(
        numbers=_getter([found[column.name] for column in schema.scalars]),
        vectors=[
            _cell(found[c.name]) if c.name in found else _getter([found[name] for name in c.elements])
            for c in schema.vectors
        ],
        categories=_getter([found[name] for name in schema.categorical]),
        contents=_getter([found[column.name] for column in schema.contents]) if schema.contents else None,
        id_key=found.get(schema.id_column or ""),
        time_key=found.get(schema.time or ""),
        unknown=dict.fromkeys(left_over(names, positions)),
    )


def _cell(key: Any) -> Callable[[Any], Any]:
    return (lambda _: None) if key is _ABSENT else itemgetter(key)


def _getter(keys: list[Any]) -> Callable[[Any], Sequence[Any]]:
    if _ABSENT in keys:
        return lambda row: [None if key is _ABSENT else row[key] for key in keys]
    return itemgetter(*keys) if len(keys) > 1 else lambda row: [row[key] for key in keys]
