"""Decide which columns of a reference are read as text or photos, and tell the user about those that could be."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from latentwatch.core.errors import option
from latentwatch.data.schema.columns import Column
from latentwatch.data.schema.photo_cells import is_photo_path, is_pillow_image
from latentwatch.data.schema.schema import Schema
from latentwatch.data.schema.tables import Table
from latentwatch.data.schema.text_cells import is_conversation

FREE_TEXT, PHOTOS = "free text", "holds photos"  # These are the notes of such columns while they are left out.

# JPEG and PNG files start like this, as bytes, in base64 and in a data URL.
_STARTS = b"\xff\xd8\xff", b"\x89PNG"
_TEXT_STARTS = "/9j/", "iVBORw0KGgo", "data:image/"


def content_note(sample: Sequence[object]) -> str | None:
    """Return the note for a column that mostly holds conversations or the contents of photos, and otherwise None."""
    for note, test in (FREE_TEXT, _is_conversation), (PHOTOS, _is_photo):
        if 2 * sum(map(test, sample)) > len(sample):
            return note
    return None


def with_implied_text(schema: Schema, table: Table) -> Schema:
    """Read free text as text if there is no other column to monitor. Otherwise say which option would monitor it."""
    if not isinstance(table, pd.DataFrame):
        return schema
    columns = schema.columns
    if not schema.width:
        columns = tuple(replace(one, kind="text", note="") if one.note == FREE_TEXT else one for one in columns)
    if not schema.named and [column.kind for column in columns] == ["text"]:
        columns = (Column("text", "text"),)
    return schema.replace(columns=columns, notes=(*schema.notes, *_advice(columns, table)))


def _advice(columns: Sequence[Column], table: pd.DataFrame) -> tuple[str, ...]:
    """Return a sentence for each column of text or photos that is left out, with the option that monitors it."""
    advice = []
    for column, (_, cells) in zip(columns, table.items(), strict=True):
        is_photo = column.note == PHOTOS or (column.kind == "id" and all(map(is_photo_path, cells.dropna().head(20))))
        if is_photo or column.note == FREE_TEXT:
            what, kind = ("photos", "image") if is_photo else ("text", "text")
            advice.append(
                f"To monitor the {what} in {column.name!r}, give " + option("types", {column.name: kind}) + "."
            )
    return tuple(advice)


def _is_conversation(cell: object) -> bool:
    return is_conversation(cell) and len(cell) > 0  # type: ignore[arg-type]


def _is_photo(cell: object) -> bool:
    if isinstance(cell, bytes):
        return cell.startswith(_STARTS)
    return cell.startswith(_TEXT_STARTS) if isinstance(cell, str) else is_pillow_image(cell)
