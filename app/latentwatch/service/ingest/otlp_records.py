"""Read the spans or the log records of an OTLP/HTTP request, from protobuf or from JSON.

An attribute's value is converted only when it is asked for. So an attribute that no column needs costs little, and
cannot make its span fail. No error repeats a part of the body, because a body holds prompts.
"""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from latentwatch.core.errors import MalformedBody
from latentwatch.service.ingest import limits
from latentwatch.service.ingest.request import RawRequest, check_json_size

Signal = Literal["traces", "logs"]

JSON, PROTOBUF = "application/json", "application/x-protobuf"

# These fields lead from a request to its records: first to a resource, then to a scope.
_PROTOBUF_FIELDS = {
    "traces": ("resource_spans", "scope_spans", "spans"),
    "logs": ("resource_logs", "scope_logs", "log_records"),
}
_JSON_FIELDS = {"traces": ("resourceSpans", "scopeSpans", "spans"), "logs": ("resourceLogs", "scopeLogs", "logRecords")}
_JSON_KINDS = "stringValue", "boolValue", "intValue", "doubleValue", "bytesValue", "arrayValue", "kvlistValue"
_REQUESTS: dict[Signal, Any] = {"traces": ExportTraceServiceRequest, "logs": ExportLogsServiceRequest}
_WIRE_TYPE_BITS, _LENGTH_DELIMITED = 7, 2
_RECORDS = "spans or log records"


@dataclass(slots=True, kw_only=True)
class Record:
    """A span or a log record. Its times are in nanoseconds, and are 0 if they are unknown."""

    trace_id: bytes
    span_id: bytes
    start: int
    end: int = 0
    failed: bool = False
    event: str | None = None  # This is None for a span.
    attributes: dict[str, Any]  # Each value is an `AnyValue`, or its JSON form.
    inherited: tuple[dict[str, Any], ...]  # These are the attributes of its scope and of its resource.

    def get(self, *names: str) -> Any:
        """Return the value of the first of these attributes that has one. Raise ValueError if it is malformed."""
        for name in names:
            if name in self.attributes and (value := _plain(self.attributes[name])) is not None:
                return value
        return None

    def get_or_inherit(self, name: str) -> Any:
        """Return the value of the record's own attribute, or else that of its scope or its resource."""
        return next((_plain(one[name]) for one in (self.attributes, *self.inherited) if name in one), None)


def read_records(request: RawRequest, signal: Signal) -> Iterator[Record | None]:
    """Yield each record of a request that is not compressed. None stands for a record that is malformed."""
    if request.media_type == PROTOBUF:
        return _from_protobuf(request.body, signal)
    if request.media_type == JSON:
        return _from_json(request.utf8(), signal)
    raise limits.UnsupportedMedia(f"Content-Type must be {PROTOBUF} or {JSON}")


def _from_protobuf(body: bytes, signal: Signal) -> Iterator[Record]:
    # Two bytes can stand for a message that takes far more memory. Each message starts with a byte of this form, so
    # their count bounds the memory before parsing. As with JSON, such bytes inside text count too.
    tags = np.count_nonzero(np.frombuffer(body, np.uint8) & _WIRE_TYPE_BITS == _LENGTH_DELIMITED)
    limits.check(int(tags), limits.MAX_VALUES, "values")
    try:
        export = _REQUESTS[signal].FromString(body)
    except DecodeError:
        raise MalformedBody(f"the body is not an OTLP request for {signal} in protobuf") from None
    resources, scopes, records = _PROTOBUF_FIELDS[signal]
    count = 0
    for resource in getattr(export, resources):
        of_resource = _by_key(resource.resource.attributes)
        limits.check(count := count + 1 + len(getattr(resource, scopes)), limits.MAX_ROWS, _RECORDS)
        for scope in getattr(resource, scopes):
            inherited = _by_key(scope.scope.attributes), of_resource
            limits.check(count := count + len(getattr(scope, records)), limits.MAX_ROWS, _RECORDS)
            for one in getattr(scope, records):
                own: dict[str, Any]
                if signal == "traces":
                    own = {"start": one.start_time_unix_nano, "end": one.end_time_unix_nano}
                    own["failed"] = one.status.code == Status.STATUS_CODE_ERROR
                else:
                    own = {"start": one.time_unix_nano or one.observed_time_unix_nano, "event": one.event_name}
                attributes = _by_key(one.attributes)
                yield Record(
                    trace_id=one.trace_id, span_id=one.span_id, attributes=attributes, inherited=inherited, **own
                )


def _by_key(attributes: Any) -> dict[str, Any]:
    return {one.key: one.value for one in attributes}


def _from_json(text: bytes, signal: Signal) -> Iterator[Record | None]:
    check_json_size(text)
    try:
        # Unlike `parse_json`, this takes half a surrogate pair, which JavaScript leaves when it shortens an attribute.
        export = json.loads(text.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        raise MalformedBody("the body is not valid JSON") from None
    resources, scopes, records = _JSON_FIELDS[signal]
    count = 0
    try:
        for resource in _listed(export, resources):
            of_resource = _json_by_key(resource.get("resource") or {})
            for scope in _listed(resource, scopes):
                inherited = _json_by_key(scope.get("scope") or {}), of_resource
                limits.check(count := count + len(_listed(scope, records)), limits.MAX_ROWS, _RECORDS)
                for one in _listed(scope, records):
                    yield _json_record(one, signal, inherited)
    except (AttributeError, TypeError):
        raise MalformedBody(f"the body is not an OTLP request for {signal} in JSON") from None


def _json_record(one: Any, signal: Signal, inherited: tuple[dict[str, Any], ...]) -> Record | None:
    """Read a record by hand. Protobuf's JSON parser is slow, and expects ids in base64 where OTLP has hex."""
    try:
        own: dict[str, Any]
        if signal == "traces":
            own = {"start": _json_time(one, "startTimeUnixNano"), "end": _json_time(one, "endTimeUnixNano")}
            own["failed"] = (one.get("status") or {}).get("code") in (Status.STATUS_CODE_ERROR, "STATUS_CODE_ERROR")
        else:
            start = _json_time(one, "timeUnixNano") or _json_time(one, "observedTimeUnixNano")
            own = {"start": start, "event": one.get("eventName") or ""}
        trace_id, span_id = (bytes.fromhex(one.get(name) or "") for name in ("traceId", "spanId"))
        return Record(trace_id=trace_id, span_id=span_id, attributes=_json_by_key(one), inherited=inherited, **own)
    except (AttributeError, TypeError, ValueError, OverflowError):
        return None


def _listed(parent: Any, field: str) -> list[Any]:
    if not isinstance(items := parent.get(field), list | None):
        raise TypeError
    return items or []


def _json_by_key(parent: Any) -> dict[str, Any]:
    return {str(one.get("key")): one.get("value") or {} for one in _listed(parent, "attributes")}


def _json_time(parent: Any, field: str) -> int:
    if not 0 <= (time := int(parent.get(field) or 0)) < 1 << 64:
        raise OverflowError
    return time


def _plain(value: Any) -> Any:
    """Convert an attribute's value to Python's own types."""
    try:
        return _from_message(value) if isinstance(value, AnyValue) else _from_json_value(value)
    except (AttributeError, TypeError, ValueError, OverflowError, RecursionError):
        raise ValueError("the attribute's value is malformed") from None


def _from_message(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case "array_value":
            return [_from_message(one) for one in value.array_value.values]
        case "kvlist_value":
            return {one.key: _from_message(one.value) for one in value.kvlist_value.values}
        case "string_value" | "bool_value" | "int_value" | "double_value" | "bytes_value" as kind:
            return getattr(value, kind)
    return None


def _from_json_value(value: Any) -> Any:
    match next(((kind, one) for kind, one in (value or {}).items() if kind in _JSON_KINDS and one is not None), None):
        case None:
            return None
        case "stringValue", str(text):
            return storable(text)
        case "boolValue", bool(flag):
            return flag
        case "intValue", number:
            return int(np.int64(int(number)))  # This refuses a number beyond 64 bits.
        case "doubleValue", number:
            return float(number)
        case "bytesValue", text:
            return base64.b64decode(text)
        case "arrayValue", array:
            return [_from_json_value(one) for one in _listed(array, "values")]
        case "kvlistValue", pairs:
            return {
                storable(str(one.get("key"))): _from_json_value(one.get("value")) for one in _listed(pairs, "values")
            }
    raise TypeError


def storable(text: str) -> str:
    """Return the text without halves of surrogate pairs, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()
