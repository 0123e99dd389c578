"""Our own route's bodies: JSON rows, JSON Lines, CSV and .npy."""

import csv
import io
import math
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib import format as npy

from latentwatch.api.ingest import limits
from latentwatch.api.ingest.message import Message, check_json_size, parse_json
from latentwatch.api.ingest.payload import Array, Columns, Payload, Rows, check_shape, table_of
from latentwatch.errors import BadInput, BrokenJson
from latentwatch.schema import Batch, Schema
from latentwatch.schema.columns import are_positions
from latentwatch.schema.values import TOTALS

NPY_MAGIC = npy.MAGIC_PREFIX
CSV_TYPES = "text/csv", "text/tab-separated-values"
LINES_TYPES = "application/x-ndjson", "application/ndjson", "application/jsonl", "application/jsonlines"

_NPY_HEADER_BYTES = 256 << 10
_SHORT_HEADER_BYTES = 4 << 10
_NUMERIC_NPY = re.compile(
    NPY_MAGIC + rb"\x01\x00..\{'descr': '[<|][fiu]\d', '\w+': \w+, 'shape': [\d(, )]+}", re.DOTALL
)
_SEPARATORS = b",;\t|"
_ONLY_COMMAS = re.compile(rb"[^,;\t|\r\n]*+,[^;\t|\r\n]*+([\r\n]|$)")


def decode(message: Message) -> Payload:
    """Any other Content-Type is taken for JSON, since tools such as curl put their own default there."""
    if message.body.startswith(NPY_MAGIC) or message.media_type == "application/x-npy":
        return from_npy(message.body)
    if message.media_type in CSV_TYPES:
        return from_csv(message.utf8())
    if message.media_type in LINES_TYPES:
        return from_lines(message.utf8())
    text = message.utf8()
    try:
        return from_document(parse_json(text))
    except BrokenJson as error:
        raise BrokenJson(f"{error}; CSV and JSON Lines need their Content-Type") from None


def is_slow(message: Message) -> bool:
    """However small it is: CSV may need pandas, and a .npy header is parsed as Python."""
    body = message.body
    if body.startswith(NPY_MAGIC):
        return int.from_bytes(body[8:10] if body[6:7] == b"\x01" else body[8:12], "little") > _SHORT_HEADER_BYTES
    return message.media_type in CSV_TYPES


def is_quick(message: Message, schema: Schema) -> bool:
    """However large it is: numbers for a monitor of numbers are at most cast, which does not hold the GIL."""
    is_numbers = _NUMERIC_NPY.match(message.body) and not is_slow(message)
    return bool(is_numbers) and len(schema.scalars) == len(schema.columns) and not schema.resized


def from_document(document: Any) -> Payload:
    if isinstance(document, list):
        return Rows(document)
    rows = document.get("rows") if isinstance(document, dict) else None
    if not isinstance(rows, list):
        raise BadInput('expected {"rows": [...]}, where each row is an object or a list')
    return Rows(rows, ids=document.get("ids"))


def from_lines(body: bytes) -> Payload:
    _check_lines(body, headers=0)
    check_json_size(body)
    return Rows([parse_json(line, row) for row, line in enumerate(filter(bytes.strip, body.splitlines()))])


def from_npy(body: bytes) -> Payload:
    """Not np.load, which makes an array of the declared size before it looks for the bytes."""
    stream = io.BytesIO(body)
    try:
        with warnings.catch_warnings(action="ignore"):
            version = npy.read_magic(stream)
            read_header: Callable[..., Any] = npy.read_array_header_1_0 if version < (2,) else npy.read_array_header_2_0
            shape, fortran, dtype = read_header(stream, max_header_size=_NPY_HEADER_BYTES)
    except Exception:  # the header is Python source, and its parser has many ways to fail
        raise BrokenJson("the body is not a .npy file; write it with numpy.save") from None
    if dtype.hasobject:
        raise BadInput("an array of objects is a pickle, which is never read; send numbers, text or a structured array")
    fields = [dtype[name] for name in dtype.names or ()] or [dtype]
    count = math.prod(check_shape(shape))
    limits.check(count * sum(math.prod(field.shape) for field in fields), limits.MAX_VALUES, "values")
    if dtype.shape or not all(field.base.itemsize and field.base.kind in "biufSUmM" for field in fields):
        raise BadInput("a .npy body must hold numbers, text or times")
    if (size := len(body) - stream.tell()) != count * dtype.itemsize:
        raise BrokenJson(f"the shape {list(shape)} needs {count * dtype.itemsize:,} bytes, and there are {size:,}")
    values = np.frombuffer(body, dtype, count, stream.tell()).reshape(shape, order="F" if fortran else "C")
    if not dtype.names:
        return Array(values)
    # Version 3 differs from 2 only in that its header is UTF-8.
    names = [name.encode("latin-1" if version >= (3,) else "utf-8", "replace") for name in dtype.names]
    return Columns([name.decode(errors="replace") for name in names], [values.ravel()[name] for name in dtype.names])


def from_csv(body: bytes) -> Payload:
    _check_lines(body, headers=1)
    limits.check(max(map(body.count, _SEPARATORS)), limits.MAX_VALUES, "values")
    for line in body.splitlines():
        if len(line) > limits.MAX_COLUMNS:
            limits.check(max(map(line.count, _SEPARATORS)) + 1, limits.MAX_COLUMNS, "columns")
    try:
        body.decode()
    except UnicodeError as error:
        advice = "declare its charset, as in `Content-Type: text/csv; charset=windows-1252`"
        raise BrokenJson(f"the body is not UTF-8 ({error}); {advice}") from None
    return Csv(body)


@dataclass(slots=True)
class Csv(Payload):
    """Read by the rules for files, in which the schema settles whether there is a header."""

    body: bytes

    def _records(self) -> list[Any]:
        return self._rows(None).records()

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        # Among numbers, anything that takes those rules is an error here: a title, a second header, a decimal comma.
        with suppress(BadInput, UnicodeError, csv.Error):
            if (schema.scalars or schema.image) and (plain := self._plain(schema)):
                return plain.batch(schema)
        return self._rows(schema).batch(schema)

    def _plain(self, schema: Schema) -> Payload | None:
        """CSV as programs write it, at a fraction of the cost."""
        if not _ONLY_COMMAS.match(self.body):
            return None
        lines = io.StringIO(self.body.decode("utf-8-sig"), newline="")
        rows = list(filter(None, csv.reader(lines, skipinitialspace=True, strict=True)))
        if not all(map(any, rows)) or rows[-1][0].strip().lower() in TOTALS:  # either may or may not be a row
            return None
        table = np.array(rows, object)
        if table.ndim != 2 or are_positions(list(filter(None, first := table[0].tolist()))):
            return None
        table[table == ""] = None
        if not any(map(schema.own_name, first)):
            return Array(table)
        return Columns(first, list(table[1:].T)) if all(first) and schema.goes_by_name(first) else None

    def _rows(self, schema: Schema | None) -> Payload:
        # It brings pandas, which only a worker should hold.
        from latentwatch.schema.files.delimited import rows_from_text

        return table_of(*rows_from_text(self.body, schema))


def _check_lines(body: bytes, headers: int) -> None:
    limits.check(max(body.count(b"\n"), body.count(b"\r")) - headers, limits.MAX_ROWS, "rows")
