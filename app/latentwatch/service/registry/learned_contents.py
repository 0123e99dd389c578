"""Prepare the text and the photos that a learning monitor has collected as JSON, so that `fit` can read them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from latentwatch.core.errors import BadInput
from latentwatch.data.request_cells import is_base64_cell, readable_row
from latentwatch.data.schema import Column, Schema
from latentwatch.data.schema.photo_cells import as_photo, decode_photo, photo_bytes
from latentwatch.data.schema.text_cells import MESSAGES, as_text
from latentwatch.fit_options import FitOptions


def with_contents(rows: Any, options: FitOptions) -> Any:
    """Return the rows with their texts and photos under the columns that the options name.

    A cell that cannot be read counts as missing or corrupt, so that one wrong request does not waste all the rows.
    If the options name no column and each row is one file, the result is a list of the files' bytes.
    """
    if not isinstance(rows, list):
        return rows
    columns = [Column(name, kind) for name, kind in options.types.items() if kind in ("text", "image")]  # type: ignore[arg-type]
    if not columns and 2 * sum(is_base64_cell(_only_cell(row)) for row in rows) > len(rows):
        return [_photo(_only_cell(row)) for row in rows]
    if not isinstance(rows[0], dict) and (len(columns) != 1 or _only_cell(rows[0]) is None):
        return rows
    schema = Schema(columns=tuple(columns))
    return [_read(schema, row) for row in rows]


@contextmanager
def as_source(rows: Any) -> Iterator[Any]:
    """Give a list of files as a temporary folder, which `fit` reads like any folder of photos. Other rows stay."""
    if not (isinstance(rows, list) and isinstance(rows[0], bytes)):
        yield rows
        return
    with tempfile.TemporaryDirectory() as folder:
        for position, contents in enumerate(rows):
            if decode_photo(contents):  # The reader finds the format from the contents, and not from the suffix.
                Path(folder, f"{position:08}.png").write_bytes(contents)
        yield folder


def _only_cell(row: Any) -> Any:
    """Return the cell of a row that has only one, and otherwise None."""
    if isinstance(row, str) or is_base64_cell(row):
        return row
    return next(iter(row.values() if isinstance(row, dict) else row)) if len(row) == 1 else None


def _read(schema: Schema, row: Any) -> dict[str, Any]:
    if not isinstance(row, dict) or is_base64_cell(row):
        row = {schema.columns[0].name: _only_cell(row)} if schema.columns else {}
    others = {name: cell for name, cell in row.items() if name != MESSAGES} if MESSAGES in row else {}
    with suppress(BadInput):
        row = others | readable_row(schema, row, 0)
    texts = [column.name for column in schema.contents if column.kind == "text"]
    if lacking := [name for name in texts if name not in map(schema.own_name, row)]:
        row = {lacking[0] if name == MESSAGES else name: cell for name, cell in row.items()}
    kinds = {column.name: column.kind for column in schema.contents}
    return {name: _cell(cell, kinds.get(schema.own_name(name) or "")) for name, cell in row.items()}


def _cell(cell: Any, kind: str | None) -> Any:
    if kind == "text":
        with suppress(ValueError):
            return as_text(cell)
        return None
    return _photo(cell) if cell and (kind == "image" or is_base64_cell(cell)) else cell


def _photo(cell: Any) -> bytes:
    with suppress(ValueError):
        return photo_bytes(as_photo(cell) or b"")
    return b""
