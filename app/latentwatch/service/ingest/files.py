"""Decode bodies that are not tables: one photo, one text, or a form with files."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from python_multipart import FormParser
from python_multipart.multipart import Field, File, parse_options_header

from latentwatch.core.errors import BadInput, MalformedBody
from latentwatch.data.request_cells import cell_of_bytes, takes_photos
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.photo_cells import PHOTO_STARTS
from latentwatch.service.ingest import limits
from latentwatch.service.ingest.payload import Payload, RowList, check_names
from latentwatch.service.ingest.request import RawRequest

FORM_TYPE = "multipart/form-data"

logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # Its warnings quote the body.


def decode(request: RawRequest) -> Payload | None:
    """Decode a photo or a form. Return None for any other body."""
    if request.media_type == FORM_TYPE:
        return _from_form(request)
    # Tools such as curl send their own default type, and a logger may pass on the wrong one.
    if request.body.startswith(PHOTO_STARTS[:2]):
        return BareCell(request.body)
    return BareCell(request.body) if request.media_type.startswith("image/") and request.body[:1] != b"{" else None


@dataclass(slots=True)
class BareCell(Payload):
    """One text or one file that has no name. It is a whole row only for a monitor that watches nothing else."""

    cell: Any

    def _records(self) -> list[Any]:
        return [cell_of_bytes(self.cell, "", None) if isinstance(self.cell, bytes) else self.cell]

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        if not (schema.image or schema.only_content):
            raise BadInput("a text or a photo alone is not a row of this monitor; send a value for each column")
        if not isinstance(self.cell, bytes):
            return RowList([self.cell]).batch(schema)
        if not takes_photos(schema):
            raise BadInput("this monitor watches text, and the body is a photo")
        return RowList([cell_of_bytes(self.cell, "", schema)]).batch(schema)


@dataclass(slots=True)
class Form(Payload):
    """The parts of a form, by name. A name that is repeated gives several rows, which share the other fields."""

    parts: dict[str, list[bytes]]

    def _records(self) -> list[Any]:
        return self._rows(None).records()

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        return self._rows(schema).batch(schema)

    def _rows(self, schema: Schema | None) -> RowList:
        count, columns = max(map(len, self.parts.values())), []
        for name, parts in self.parts.items():
            if len(parts) not in (1, count):
                raise BadInput(f"is given {len(parts)} times, and another field {count} times", column=name)
            columns.append([cell_of_bytes(part, name, schema) for part in parts] * (count // len(parts)))
        size = sum(sum(map(len, parts)) * (count // len(parts)) for parts in self.parts.values())
        limits.check(size, limits.MAX_BODY_BYTES, "bytes once each row carries the shared fields")
        limits.check(count * len(columns), limits.MAX_VALUES, "values")
        return RowList([dict(zip(self.parts, row, strict=True)) for row in zip(*columns, strict=True)])


def _from_form(request: RawRequest) -> Form:
    parts: dict[str, list[bytes]] = defaultdict(list)
    ends: list[None] = []

    def add(part: Field | File) -> None:
        data = part.file_object.getvalue() if isinstance(part, File) else part.value  # type: ignore[union-attr]
        parts[(part.field_name or b"").decode(errors="replace")].append(data or b"")

    boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary", b"")
    limits.check(request.body.count(b"--" + boundary) - 1, limits.MAX_FORM_PARTS, "parts in a form")
    # No part goes to the disk, and the limits of a request are the only ones.
    config = dict.fromkeys(("MAX_MEMORY_FILE_SIZE", "MAX_FIELDS", "MAX_FIELD_SIZE"), limits.MAX_BODY_BYTES)
    try:
        FormParser(FORM_TYPE, add, add, lambda: ends.append(None), boundary or None, config=config).write(request.body)
    except ValueError:  # The parser's message may quote the body.
        ends.clear()
    if not (ends and parts):
        raise MalformedBody("the body is not a complete multipart form with the boundary that Content-Type declares")
    check_names(list(parts))
    return Form(dict(parts))
