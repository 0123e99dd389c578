"""Describe OTLP/HTTP, in which OpenTelemetry exports traces and logs, and write its replies."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from google.protobuf import json_format
from google.rpc import code_pb2, status_pb2
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from latentwatch.core.errors import spell
from latentwatch.core.plurals import plural
from latentwatch.data.schema import Batch, Schema
from latentwatch.service.ingest.json_schema import BYTES, list_of, object_of
from latentwatch.service.ingest.otlp_records import JSON, PROTOBUF, Signal
from latentwatch.service.ingest.otlp_rows import Calls, read_batch, read_for_learning
from latentwatch.service.ingest.payload import Payload
from latentwatch.service.ingest.request import RawRequest
from latentwatch.service.ingest.wire_format import Envelope, Receipt, WireFormat

PATH = re.compile(r"/v1/monitors/[^/]+/otlp/v1/\w+")

_CODES = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    404: code_pb2.NOT_FOUND,
    429: code_pb2.RESOURCE_EXHAUSTED,
    503: code_pb2.UNAVAILABLE,
}


@dataclass(slots=True)
class Export(Payload):
    """A request that is decoded only when its rows are asked for, because the monitor decides what they hold.

    Attributes:
        signal: Whether the request has traces or logs.
        request: The request, which may be compressed.
        placeholder: Returns the schema of the monitor if that is learning. Set it before the rows are read.
        run: Calls a function with its arguments, here or in a worker process.
        calls: What the latest reading found.
    """

    signal: Signal
    request: RawRequest
    placeholder: Callable[[], Schema] = field(init=False)
    run: Callable[..., Any] = operator.call
    calls: Calls = field(default_factory=Calls)

    def _records(self) -> list[Any]:
        records, self.calls = self.run(read_for_learning, self.request, self.signal, self.placeholder())
        self.ids, self.row_keys = self.calls.ids, self.calls.keys
        return records

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        batch, self.calls = self.run(read_batch, self.request, self.signal, schema)
        self.row_keys = self.calls.keys
        return batch, []


@dataclass(slots=True, kw_only=True)
class ExportReceipt(Receipt):
    """The outcome of an export, of which a part may have been rejected."""

    calls: Calls


def encode_reply(document: Any, status: int, path: str, media_type: str) -> tuple[bytes, str]:
    """Return a reply or a refusal in the media type of the request, and that type."""
    if media_type != PROTOBUF:
        return msgspec.json.encode(document), JSON
    success = ExportLogsServiceResponse if path.endswith("/logs") else ExportTraceServiceResponse
    message = json_format.ParseDict(document, success() if status == 200 else status_pb2.Status())
    return message.SerializeToString(), PROTOBUF


def refusal(error: Exception, status: int) -> dict[str, Any]:
    """Return the JSON form of a `google.rpc.Status`."""
    return {"code": _CODES.get(status, code_pb2.INVALID_ARGUMENT), "message": spell(error, "http")}


def _reply(count_field: str, unit: str, receipt: Receipt) -> dict[str, Any]:
    if not isinstance(receipt, ExportReceipt) or not (calls := receipt.calls).rejected:
        return {}
    cause = f"the value for the column {calls.column!r} does not suit it" if calls.column else "a field is malformed"
    message = f"{plural(calls.rejected, unit)} could not be read; in one, {cause}"
    return {"partialSuccess": {count_field: str(calls.rejected), "errorMessage": message}}


def _format(signal: Signal, summary: str, root: str, example: Any, **more: Any) -> WireFormat:
    return WireFormat(
        summary=summary,
        paths=(f"/v1/monitors/{{name}}/otlp/v1/{signal}",),
        bodies={JSON: object_of(**{root: list_of({"type": "object"})}), PROTOBUF: BYTES},
        example={root: [example]},
        decode=partial(Export, signal),
        refusal=refusal,
        **more,
    )


class _Ignored(Envelope):
    """The hooks of a route that acknowledges every request and reads none."""

    def is_ignored(self, headers: dict[str, str], body: bytes | None) -> bool:
        return True


_EXAMPLE_CALL = {
    "traceId": "5b8efff798038103d269b633813fc60c",
    "spanId": "eee19b7ec3c1b174",
    "attributes": [
        {"key": "gen_ai.operation.name", "value": {"stringValue": "chat"}},
        {"key": "gen_ai.usage.input_tokens", "value": {"intValue": "212"}},
    ],
}
_EXAMPLE_EVENT = _EXAMPLE_CALL | {"eventName": "gen_ai.client.inference.operation.details"}

FORMATS = (
    _format(
        "traces",
        "OpenTelemetry traces",
        "resourceSpans",
        {"scopeSpans": [{"spans": [_EXAMPLE_CALL]}]},
        reply=partial(_reply, "rejectedSpans", "span"),
    ),
    _format(
        "logs",
        "OpenTelemetry logs",
        "resourceLogs",
        {"scopeLogs": [{"logRecords": [_EXAMPLE_EVENT]}]},
        reply=partial(_reply, "rejectedLogRecords", "log record"),
    ),
    # An SDK that is given one endpoint also sends its metrics there, and would log an error for each refusal.
    WireFormat(
        summary="OpenTelemetry metrics, which are acknowledged and dropped",
        paths=("/v1/monitors/{name}/otlp/v1/metrics",),
        bodies={JSON: {"type": "object"}, PROTOBUF: BYTES},
        example={},
        decode=partial(Export, "logs"),
        reply=lambda _: {},
        refusal=refusal,
        envelope=_Ignored(),
    ),
)
