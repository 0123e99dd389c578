"""Choose where a request is decoded, so that a large one never holds up the small ones."""

import operator
import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from latentwatch.data.request_cells import takes_photos
from latentwatch.data.schema import Batch, Schema
from latentwatch.service.ingest import limits
from latentwatch.service.ingest.batch_headers import row_number
from latentwatch.service.ingest.files import FORM_TYPE
from latentwatch.service.ingest.native import CSV_TYPES, NPY_MAGIC
from latentwatch.service.ingest.payload import Payload
from latentwatch.service.ingest.request import RawRequest
from latentwatch.service.ingest.wire_format import Decoder
from latentwatch.service.ingest.workers import WorkerPool

_SHORT_HEADER_BYTES = 4 << 10  # A .npy header is parsed as Python source, which is slow if it is long.
_NUMERIC_NPY = re.compile(
    NPY_MAGIC + rb"\x01\x00..\{'descr': '[<|][fiu]\d', '\w+': \w+, 'shape': [\d(, )]+}", re.DOTALL
)
_EXTRA_NAMES = 100  # A worker returns this many names of unknown columns. The status shows fewer.


class Executor(Enum):
    """A place where a request can be decoded."""

    EVENT_LOOP = auto()
    THREAD = auto()
    PROCESS = auto()


def choose_executor(request: RawRequest, schema: Schema | None = None) -> Executor:
    """Return where to decode a request.

    Args:
        request: The request, already inflated if it is small.
        schema: The monitor's schema, if it is known. Only with it can the answer be a thread.
    """
    body = request.body
    # CSV of any size may need pandas, and a form of many parts is slow to parse.
    if request.is_compressed or request.media_type in CSV_TYPES or request.media_type == FORM_TYPE:
        return Executor.PROCESS
    if body.startswith(NPY_MAGIC):
        header_bytes = int.from_bytes(body[8:10] if body[6:7] == b"\x01" else body[8:12], "little")
        if header_bytes > _SHORT_HEADER_BYTES:
            return Executor.PROCESS
    if len(body) <= limits.SMALL_BYTES:
        return Executor.EVENT_LOOP
    # Numbers for a monitor of numbers are at most cast, and NumPy does that without the GIL.
    if schema and len(schema.scalars) == len(schema.columns) and not schema.resized and _NUMERIC_NPY.match(body):
        return Executor.THREAD
    return Executor.PROCESS


def decode_request(decode: Decoder, request: RawRequest) -> Payload:
    """Decode a request here. X-Request-Id names its rows, unless the format has an id of its own."""
    payload = decode(request)
    payload.request_id = payload.request_id or request.headers.get("x-request-id")
    if "first-row" in request.headers:
        payload.first_row = row_number(request.headers, "First-Row")
    return payload


@dataclass(slots=True)
class OffloadedPayload(Payload):
    """A payload that is decoded only when its rows are asked for. Its methods block, so call them in a thread."""

    workers: WorkerPool
    decode: Decoder
    request: RawRequest

    def _records(self) -> list[Any]:
        records, self.ids, self.request_id = self.workers.call(_read_records, self.decode, self.request)
        return records

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        call = self.workers.call if choose_executor(self.request, schema) is Executor.PROCESS else operator.call
        batch, extra, self.request_id = call(_read_batch, self.decode, self.request, schema)
        return batch, extra


def _read_batch(decode: Decoder, request: RawRequest, schema: Schema) -> tuple[Batch, list[str], str | None]:
    with limits.pixels_allowed(takes_photos(schema)):
        payload = decode_request(decode, request.inflated())
        batch, extra = payload.batch(schema)
    return batch, extra[:_EXTRA_NAMES], payload.request_id


def _read_records(decode: Decoder, request: RawRequest) -> tuple[list[Any], Any, str | None]:
    payload = decode_request(decode, request.inflated())
    return payload.records(), payload.ids, payload.request_id
