"""Read JSON Lines, or a JSON list of rows."""

import re
import reprlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pandas as pd
from pydantic_core import from_json

from latentwatch.core.errors import BadInput
from latentwatch.data.readers.byte_source import TextSource
from latentwatch.data.readers.options import ChunkReader, ReadOptions
from latentwatch.data.schema.json_columns import JsonColumns
from latentwatch.data.schema.tables import NO_LABELS

_OPENING = re.compile(r'\s*(\{\s*["}]|\[\s*[-\d"{\[\]]|\[(null|true|false|NaN)\b)')
_SURVEYED_BYTES = 1 << 19  # The search for columns reads this much at a time.


def looks_like_json(text: TextSource) -> bool:
    """Tell whether the first or the second line starts like JSON.

    The second line counts so that a stray first line is reported as an error, and is not taken for a CSV header.
    """
    with text.open() as file:
        start = file.read(4096)
    return bool(_OPENING.match(start)) or start.partition("\n")[2].startswith('{"')


def read_json(text: TextSource, options: ReadOptions) -> ChunkReader:
    """Read rows that are all objects, or all lists of one length."""
    document = _list_of_rows(text)

    def groups(size: int) -> Iterator[list[tuple[str, Any]]]:
        if document is not None:
            yield [(f"row {number}", row) for number, row in enumerate(document)]
            return
        with text.open() as file:
            first = 1
            while lines := file.readlines(size):
                yield [_parse(number, line) for number, line in enumerate(lines, first) if not line.isspace()]
                first += len(lines)

    keys, named, width = JsonColumns(options.schema), None, 0
    # Read ahead, so that the first chunk has every column that the schema needs.
    for group in filter(None, groups(_SURVEYED_BYTES)):
        if named is None:
            first = group[0][1]
            named, width = isinstance(first, dict), len(first) if isinstance(first, list) else 0
        keys.admit([row for _, row in group if isinstance(row, dict)])
        if not named or not keys.lack_a_column():
            break

    def chunks() -> Iterator[pd.DataFrame]:
        for group in groups(options.chunk_bytes // 2):
            for place, row in group:
                if not (isinstance(row, dict) if named else isinstance(row, list) and len(row) == width):
                    expected = "an object" if named else f"a list of {width} values" if width else "a row"
                    raise BadInput(f"{place} holds {reprlib.repr(row)}, but {expected} was expected")
            rows = [row for _, row in group]
            frame = keys.frame(rows) if named else pd.DataFrame(rows, columns=range(width), dtype=object)
            frame.attrs[NO_LABELS] = not named
            yield frame

    return ChunkReader(chunks, keys.notes, keys.omitted)


def _parse(number: int, line: str) -> tuple[str, Any]:
    try:
        return f"line {number}", from_json(line)
    except ValueError as error:
        raise BadInput(f"line {number} is not JSON: {str(error).replace('line 1 ', '')}") from None


def _list_of_rows(text: TextSource) -> list[Any] | None:
    """Return the rows of a file that is one JSON document, which is read whole. Return None for JSON Lines."""
    with text.open() as file:
        first, *rest = islice((line for line in file if not line.isspace()), 2)
        try:
            document = from_json(first)
        except ValueError:
            if not (first.lstrip().startswith("[") or first.strip() == "{"):
                return None
            with text.open() as whole:
                document, rest = from_json(whole.read()), []
    rows = document.get("rows") if isinstance(document, dict) else document
    return rows if not rest and isinstance(rows, list) and all(isinstance(row, dict | list) for row in rows) else None
