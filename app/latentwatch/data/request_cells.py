"""Bring the text and the photos of a request into the forms that the readers of cells take.

Protocols write both as bytes, and models give their inputs other names than the reference's columns have. Only the
monitor's schema can tell what is meant.
"""

import base64
from typing import Any

from latentwatch.core.errors import BadInput
from latentwatch.data.schema import Schema
from latentwatch.data.schema.photo_cells import PHOTO_STARTS
from latentwatch.data.schema.text_cells import MESSAGES

_BASE64_STARTS = b"/9j/", b"iVBORw0KGgo", b"R0lGOD", b"UklGR", b"data:image/"


def takes_photos(schema: Schema) -> bool:
    """Tell whether the monitor watches pixels, or has a column of photos."""
    return bool(schema.image) or any(column.kind == "image" for column in schema.contents)


def is_base64_cell(cell: object) -> bool:
    """Tell whether the cell is {"b64": ...}, which is how the V1 protocol writes bytes."""
    return isinstance(cell, dict) and cell.keys() == {"b64"}


def cell_of_bytes(data: bytes, name: str, schema: Schema | None) -> Any:
    """Return the bytes of the input `name` as a file if they stand for a photo, and otherwise as text.

    A monitor that is learning has no schema. It gets a file in base64, because it stores its rows as JSON.
    """
    if schema is None:
        return {"b64": base64.b64encode(data).decode()} if data.startswith(PHOTO_STARTS) else _as_text(data)
    is_photo = takes_photos(schema) and _kind_of(schema, name) in ("image", None)
    return data if is_photo and not data.startswith(_BASE64_STARTS) else _as_text(data)


def readable_rows(schema: Schema, rows: list[Any]) -> list[Any]:
    """Apply `readable_row` to each row, if the monitor has text or photos."""
    if not (schema.contents or schema.image):
        return rows
    return [readable_row(schema, row, index) for index, row in enumerate(rows)]


def readable_row(schema: Schema, row: Any, index: int) -> Any:
    """Return a row for a monitor of text or photos, with its photo under the column's name and its text decoded."""
    only = schema.only_content
    if only and only.kind == "text" and is_base64_cell(row):
        return _decoded(row, index, only.name)
    if schema.image and isinstance(row, list) and len(row) == 1 and isinstance(row[0], str | dict):
        return row[0]
    if not isinstance(row, dict) or is_base64_cell(row):
        return row
    if only and isinstance(row.get("inputs"), str) and not any(map(schema.own_name, row)):
        return row["inputs"]  # Hugging Face's servers take one input in this form.
    if only and MESSAGES in row:  # The other keys of a chat request are the model's settings, and not columns.
        row = {name: cell for name, cell in row.items() if name == MESSAGES or schema.own_name(name)}
    return {
        name: _decoded(cell, index, name) if is_base64_cell(cell) and _kind_of(schema, name) == "text" else cell
        for name, cell in _with_photo_named(schema, row).items()
    }


def _with_photo_named(schema: Schema, row: dict[str, Any]) -> dict[str, Any]:
    """Take a row's only file for the only photo that it lacks, whatever the model calls that input."""
    unknown = [name for name in row if schema.own_name(name) is None]
    files = unknown if len(row) == 1 else [n for n in unknown if isinstance(row[n], bytes) or is_base64_cell(row[n])]
    if len(files) != 1:
        return row
    if schema.image:
        return {files[0]: row[files[0]]}
    present = set(map(schema.own_name, row))
    lacking = [column.name for column in schema.contents if column.kind == "image" and column.name not in present]
    return {lacking[0] if name == files[0] else name: cell for name, cell in row.items()} if len(lacking) == 1 else row


def _kind_of(schema: Schema, name: str) -> str | None:
    own = schema.own_name(name)
    return own and next((column.kind for column in schema.columns if column.name == own), "number")


def _decoded(cell: dict[str, Any], row: int, column: str) -> bytes:
    try:
        return base64.b64decode(cell["b64"], validate=True)
    except (TypeError, ValueError):
        raise BadInput("the value is not valid base64", row=row, column=column) from None


def _as_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
