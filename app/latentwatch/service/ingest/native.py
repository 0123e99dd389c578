"""Decode the bodies of latentwatch's own route: JSON rows, JSON Lines, CSV, .npy, text and photos."""

import codecs
import csv
import io
import math
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib import format as npy

from latentwatch.core.errors import BadInput, MalformedBody
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.coerce import TOTALS
from latentwatch.data.schema.from_records import as_dtype, blank_missing_words, read_ids
from latentwatch.data.schema.names import are_positions
from latentwatch.data.schema.text_cells import MESSAGES
from latentwatch.service.ingest import batch_headers, files, limits
from latentwatch.service.ingest.json_numbers import parse_with_arrays
from latentwatch.service.ingest.json_records import parse_records
from latentwatch.service.ingest.json_schema import BYTES, EXAMPLE_ROW, ROWS, TEXT, list_of, object_of
from latentwatch.service.ingest.payload import Array, Columns, Payload, RowList, check_shape, names_of, table_of
from latentwatch.service.ingest.request import RawRequest, check_json_size, parse_json
from latentwatch.service.ingest.wire_format import WireFormat

NPY_MAGIC = npy.MAGIC_PREFIX
CSV_TYPES = "text/csv", "text/tab-separated-values"
PLAIN_TYPE = "text/plain"
LINES_TYPES = "application/x-ndjson", "application/ndjson", "application/jsonl", "application/jsonlines"

_NPY_HEADER_BYTES = 256 << 10
_IDS = list_of({"type": ["string", "number", "null"]})
_LISTS_OF_NUMBERS = re.compile(rb'\s*+(?:{\s*+"rows"\s*+:\s*+)?\[\s*+\[\s*+[-\d]')
_SEPARATORS = b",;\t|"
_ONLY_COMMAS = re.compile(rb"[^,;\t|\r\n]*+,[^;\t|\r\n]*+([\r\n]|$)")


def decode(request: RawRequest) -> Payload:
    """Decode by Content-Type. An unknown one means JSON, because tools such as curl send their own default."""
    if request.body.startswith(NPY_MAGIC) or request.media_type == "application/x-npy":
        return from_npy(request.body)
    if payload := files.decode(request):
        return payload
    if request.media_type in CSV_TYPES:
        return from_csv(request.utf8())
    if request.media_type in LINES_TYPES:
        return from_lines(request.utf8())
    if request.media_type == PLAIN_TYPE:
        return PlainText(request.utf8())
    return _from_json(request.utf8())


def _from_json(text: bytes) -> Payload:
    if _LISTS_OF_NUMBERS.match(text) and (found := parse_with_arrays(text, _axes)) is not None:
        if isinstance(found, np.ndarray):
            return NumberRows(found, text)
        if found.get("columns") is None:
            return NumberRows(found["rows"], text, ids=found.get("ids"))
    try:
        return parse_records(text) or from_document(parse_json(text))
    except MalformedBody as error:
        raise MalformedBody(f"{error}; CSV and JSON Lines need their Content-Type") from None


def _axes(owner: object, key: str) -> int:
    return 2 if owner is None or key == "rows" else 0


def looks_like_json(text: bytes) -> bool:
    """Tell whether the text starts as a JSON list or object does, or is blank."""
    return text[:100].removeprefix(codecs.BOM_UTF8).lstrip()[:1] in b"{["


def from_document(document: Any) -> Payload:
    """Decode a parsed JSON body: a list of rows, or an object with `rows`, or a chat request."""
    if isinstance(document, list):
        return RowList(document)
    rows = document.get("rows") if isinstance(document, dict) else None
    if rows is None and isinstance(document, dict) and MESSAGES in document:
        return RowList([document])
    if not isinstance(rows, list):
        raise BadInput('expected {"rows": [...]}, where each row is an object or a list')
    names = names_of(document.get("columns")) if rows and isinstance(rows[0], list) else []
    return table_of(names, rows, document.get("ids"))


def from_lines(body: bytes) -> Payload:
    """Decode JSON Lines in UTF-8."""
    _check_lines(body, headers=0)
    check_json_size(body)
    return RowList([parse_json(line, row) for row, line in enumerate(filter(bytes.strip, body.splitlines()))])


def from_npy(body: bytes) -> Payload:
    """Decode a .npy file. `np.load` is not used, because it allocates the declared size before it checks the bytes."""
    stream = io.BytesIO(body)
    try:
        with warnings.catch_warnings(action="ignore"):
            version = npy.read_magic(stream)
            read_header: Callable[..., Any] = npy.read_array_header_1_0 if version < (2,) else npy.read_array_header_2_0
            shape, fortran, dtype = read_header(stream, max_header_size=_NPY_HEADER_BYTES)
    except Exception:  # The header is Python source, and its parser has many ways to fail.
        raise MalformedBody("the body is not a .npy file; write it with numpy.save") from None
    if dtype.hasobject:
        raise BadInput("an array of objects is a pickle, which is never read; send numbers, text or a structured array")
    fields = [dtype[name] for name in dtype.names or ()] or [dtype]
    count = math.prod(check_shape(shape))
    limits.check_sent_values(count * sum(math.prod(field.shape) for field in fields))
    if dtype.shape or not all(field.base.itemsize and field.base.kind in "biufSUmM" for field in fields):
        raise BadInput("a .npy body must hold numbers, text or times")
    if (size := len(body) - stream.tell()) != count * dtype.itemsize:
        raise MalformedBody(f"the shape {list(shape)} needs {count * dtype.itemsize:,} bytes, and there are {size:,}")
    values = np.frombuffer(body, dtype, count, stream.tell()).reshape(shape, order="F" if fortran else "C")
    if not dtype.names:
        return Array(values)
    # Version 3 differs from 2 only in that its header is UTF-8.
    names = [name.encode("latin-1" if version >= (3,) else "utf-8", "replace") for name in dtype.names]
    return Columns([name.decode(errors="replace") for name in names], [values.ravel()[name] for name in dtype.names])


def from_csv(body: bytes) -> Payload:
    """Check the limits and the encoding of CSV. It is parsed later, when the schema is known."""
    _check_lines(body, headers=1)
    limits.check(max(map(body.count, _SEPARATORS)), limits.MAX_VALUES, "values")
    for line in body.splitlines():
        if len(line) > limits.MAX_COLUMNS:
            limits.check(max(map(line.count, _SEPARATORS)) + 1, limits.MAX_COLUMNS, "columns")
    try:
        body.decode()
    except UnicodeError as error:
        advice = "declare its charset, as in `Content-Type: text/csv; charset=windows-1252`"
        raise MalformedBody(f"the body is not UTF-8 ({error}); {advice}") from None
    return Csv(body)


@dataclass(slots=True)
class NumberRows(Payload):
    """Rows that are lists of numbers, as floats and as the JSON that they came in.

    The JSON is parsed again unless every column is a number, because a category or an id keeps all of its digits.
    """

    values: np.ndarray
    body: bytes

    def __post_init__(self) -> None:
        limits.check(len(self.values), limits.MAX_ROWS, "rows")

    def _records(self) -> list[Any]:
        return from_document(parse_json(self.body)).records()

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        rows, width = self.values.shape
        if not width == len(schema.scalars) == len(schema.columns):
            return from_document(parse_json(self.body)).batch(schema)
        limits.check(self.values.size, limits.MAX_VALUES, "values")
        return Batch(as_dtype(self.values, schema), np.empty((rows, 0), object), read_ids(self.ids, rows)), []

    def _holds_only_pixels(self) -> bool:
        return self.values.shape[1] > 1


@dataclass(slots=True)
class PlainText(Payload):
    """A body of text/plain in UTF-8. For a monitor of one text column, it is that text.

    For any other monitor it is JSON, because browsers and some HTTP clients send JSON under this type.
    """

    body: bytes

    def _records(self) -> list[Any]:
        if not looks_like_json(self.body):
            return [self.body.decode(errors="replace")]
        return self._as_json().records()

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        is_text = schema.only_content and schema.only_content.kind == "text"
        return (RowList([self.body]) if is_text else self._as_json()).batch(schema)

    def _as_json(self) -> Payload:
        payload = _from_json(self.body)
        self.ids = payload.ids
        return payload


@dataclass(slots=True)
class Csv(Payload):
    """CSV in UTF-8. It is read by the rules for files, in which the schema decides whether there is a header."""

    body: bytes

    def _records(self) -> list[Any]:
        return self._rows(None).records()

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        batch, extra = self._parse(schema)
        return blank_missing_words(schema, batch), extra

    def _parse(self, schema: Schema) -> tuple[Batch, list[str]]:
        # In a numeric column, a title, a second header or a decimal comma makes the quick reading fail. A monitor
        # without numbers would not notice them, so it always gets the full rules.
        with suppress(BadInput, UnicodeError, csv.Error):
            if (schema.scalars or schema.image) and (plain := self._plain(schema)):
                return plain.batch(schema)
        return self._rows(schema).batch(schema)

    def _plain(self, schema: Schema) -> Payload | None:
        """Parse plain comma-separated text quickly. Return None if the body may need the rules for files."""
        if not _ONLY_COMMAS.match(self.body):
            return None
        lines = io.StringIO(self.body.decode("utf-8-sig"), newline="")
        rows = list(filter(None, csv.reader(lines, skipinitialspace=True, strict=True)))
        # Only the rules for files can tell whether such a line is a row.
        if not all(map(any, rows)) or rows[-1][0].strip().lower() in TOTALS:
            return None
        table, first = np.array(rows, object), rows[0]
        # The numbers from 0, in any order, may be a header or a row.
        if table.ndim != 2 or are_positions(sorted((name for name in first if name), key=lambda one: (len(one), one))):
            return None
        table[table == ""] = None
        if not any(map(schema.own_name, first)):
            return Array(table)
        return Columns(first, list(table[1:].T)) if all(first) and schema.goes_by_name(first) else None

    def _rows(self, schema: Schema | None) -> Payload:
        # Imported here because it loads pandas, which only a worker process should do.
        from latentwatch.data.readers.csv.reader import rows_from_text

        return table_of(*rows_from_text(self.body, schema))


def _check_lines(body: bytes, headers: int) -> None:
    limits.check(max(body.count(b"\n"), body.count(b"\r")) - headers, limits.MAX_ROWS, "rows")


FORMAT = WireFormat(
    summary="Store all of the rows or none",
    paths=("/v1/monitors/{name}/rows",),
    bodies={
        "application/json": object_of("rows", rows=ROWS, ids=_IDS, columns=list_of({"type": ["string", "number"]})),
        "text/csv": TEXT,
        "application/x-ndjson": TEXT,
        "application/x-npy": BYTES,
        "image/*": BYTES,
        PLAIN_TYPE: TEXT,
        files.FORM_TYPE: {"type": "object", "additionalProperties": BYTES},
    },
    example={"rows": [EXAMPLE_ROW], "ids": ["request-17"]},
    decode=decode,
    reply=lambda receipt: {"accepted": receipt.accepted},
    status=202,
    bad_rows_status=422,
    headers={"First-Row": 'The place of the first row in its file. Rows without ids are then named as in "row 96".'},
)
BATCH_FORMAT = replace(
    FORMAT,
    summary="Judge these rows as one window, in any order",
    paths=(batch_headers.PATH,),
    reply=lambda receipt: {"accepted": receipt.accepted, "repeat": receipt.is_repeat},
    takes_batches=True,
    headers=batch_headers.HEADERS,
)
NOVELTY = replace(
    FORMAT,
    summary="Return a p-value for each row, at once",
    paths=("/v1/monitors/{name}/novelty",),
    reply=lambda receipt: {"p_values": receipt.p_values},
    status=200,
)
