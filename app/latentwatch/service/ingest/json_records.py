"""Parse JSON rows that are objects with the same keys into tuples, with no dict for each of them.

This takes only what it is sure to read as `parse_json` does. That function reads the rest, and explains every error.
"""

import re
from functools import lru_cache
from typing import Any

import msgspec

from latentwatch.service.ingest.payload import Records
from latentwatch.service.ingest.request import SHORT_BYTES, check_json_size, json_type, parse_json

# These limits were chosen by hand. A new set of keys costs as much as dozens of rows, and keys that come in another
# order are found by a linear search.
_FEWEST_ROWS = 8
_MOST_KEYS = 512
_MOST_KEY_CHARACTERS = 32 << 10
_REMEMBERED_KEY_SETS = 256

_FIRST_ROW = re.compile(rb'\s*+({\s*+"rows"\s*+:\s*+)?\[\s*+({[^{}]*+})')
_CELL = json_type(1)


def parse_records(text: bytes) -> Records | None:
    """Return the rows of a list of objects, bare or under `rows`, or None if the text is left to `parse_json`."""
    if len(text) < SHORT_BYTES or not (first := _FIRST_ROW.match(text)) or len(text) < _FEWEST_ROWS * len(first[2]):
        return None
    check_json_size(text)
    try:
        names = tuple(parse_json(first[2]))
        if len(names) > _MOST_KEYS or sum(map(len, names)) > _MOST_KEY_CHARACTERS:
            return None
        document = _decoder(names).decode(text)
    except (ValueError, msgspec.DecodeError):
        return None
    rows, ids = (document.rows, document.ids) if first[1] else (document, None)
    return Records(list(names), list(map(msgspec.structs.astuple, rows)), ids=ids)


@lru_cache(_REMEMBERED_KEY_SETS)
def _decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """Return a decoder that refuses any row whose keys are not `names`."""
    keys = {f"cell{position}": name for position, name in enumerate(names)}
    fields = [(field, _CELL) for field in keys]
    row = msgspec.defstruct("Row", fields, rename=keys, forbid_unknown_fields=True, gc=False)
    rows: Any = list[row]  # type: ignore[valid-type]
    body = msgspec.defstruct("Body", [("rows", rows), ("ids", _CELL, None)], forbid_unknown_fields=True)
    return msgspec.json.Decoder(rows | body)
