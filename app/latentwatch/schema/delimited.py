"""CSV and TSV."""

from typing import Any

from latentwatch.schema import Schema
from latentwatch.schema.files import _read_delimited
from latentwatch.schema.frames import has_names


def rows_from_text(body: bytes, schema: Schema | None = None) -> list[Any]:
    """Dicts of text, or lists if there is no header."""
    table = _read_delimited(body.decode("utf-8-sig"))
    return table.to_dict("records") if has_names(table) else table.to_numpy().tolist()
