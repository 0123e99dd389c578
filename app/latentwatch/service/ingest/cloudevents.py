"""Decode the CloudEvents of the KServe and Seldon loggers. Each holds a model's request in one of the other formats."""

import base64
import hashlib
import json
from typing import Any
from urllib.parse import unquote

from pydantic_core import to_json

from latentwatch.core.errors import BadInput, MalformedBody
from latentwatch.service.ingest import files, kserve_v1, labels, limits, mlflow, native, open_inference, seldon
from latentwatch.service.ingest.json_schema import EXAMPLE_ROW, TEXT, object_of
from latentwatch.service.ingest.payload import Payload, RowList
from latentwatch.service.ingest.request import RawRequest, parse_json
from latentwatch.service.ingest.wire_format import Envelope, LabelDecoder, WireFormat

_MONITOR_HEADERS = "ce-monitor", "ce-inferenceservicename"
_IDENTITY = "ce-source", "ce-id", "ce-type", "ce-component", "ce-modelid", "ce-time"
_ATTRIBUTES = (*_IDENTITY, *_MONITOR_HEADERS, "ce-requestid", "ce-metadata")
_ATTRIBUTE_LENGTH = 4096
_SEARCHED_BYTES = 1 << 20  # The JSON in front of binary tensors must end within this. It was chosen by hand.


class _CloudEvent(Envelope):
    """The hooks that read an event's attributes, in binary mode and in structured mode."""

    def is_ignored(self, headers: dict[str, str], body: bytes | None) -> bool:
        """Ignore the model's responses, which the loggers send by default, and the empty event of a GET."""
        return headers.get("ce-type", "").endswith(".inference.response") or body == b""

    def monitor(self, headers: dict[str, str]) -> str:
        return next(filter(None, map(headers.get, _MONITOR_HEADERS)), "")

    def label_decoder(self, headers: dict[str, str]) -> LabelDecoder | None:
        return labels.decode_event if headers.get("ce-type", "").endswith(".feedback") else None

    def is_wrapped(self, request: RawRequest) -> bool:
        """Recognise structured mode, in which the attributes and the data are one JSON object."""
        return request.media_type.startswith("application/cloudevents")

    def unwrap(self, request: RawRequest) -> RawRequest:
        """Convert an event to binary mode, in which the attributes are headers and the data is the body."""
        if request.media_type != "application/cloudevents+json":
            raise limits.UnsupportedMedia(
                "send one event in each request, in binary mode or as application/cloudevents+json"
            )
        event = parse_json(request.inflated().utf8())
        if not isinstance(event, dict) or not event.keys() >= {"specversion", "id", "source", "type"}:
            raise BadInput("a structured CloudEvent is an object with specversion, id, source, type and data")
        headers = {
            name: event[key][:_ATTRIBUTE_LENGTH]
            for name, key in [("content-type", "datacontenttype"), *((name, name[3:]) for name in _ATTRIBUTES)]
            if isinstance(event.get(key), str)
        }
        if self.is_wrapped(RawRequest(b"", headers)):
            raise BadInput("an event inside an event is not supported")
        if (encoded := event.get("data_base64")) is not None:
            try:
                return RawRequest(base64.b64decode(encoded), headers)
            except (TypeError, ValueError):
                raise MalformedBody("data_base64 is not base64") from None
        data = event.get("data")
        # The data is already text, so a charset in `datacontenttype` must not be applied again.
        headers["content-type"] = RawRequest(b"", headers).media_type
        return RawRequest(b"" if data is None else data.encode() if isinstance(data, str) else to_json(data), headers)

    def idempotency_key(self, request: RawRequest) -> str | None:
        """Hash the event. Its id is not enough, because KServe reuses any id that the model's caller sent."""
        if not request.headers.keys() >= {"ce-id", "ce-time"}:
            return None
        digest = hashlib.sha256(repr([request.headers.get(name) for name in _IDENTITY]).encode())
        digest.update(request.body)
        return digest.hexdigest()[:32]


def decode(request: RawRequest) -> Payload:
    """Recognise the format from the body. Content-Type comes from the model's caller, and may be missing or wrong."""
    payload = _recognise(request)
    event_id = request.headers.get("ce-requestid") or request.headers.get("ce-id", "")
    payload.request_id = payload.request_id or unquote(event_id) or None
    return payload


def _recognise(request: RawRequest) -> Payload:
    if request.body.startswith(native.NPY_MAGIC):
        return native.from_npy(request.body)
    if payload := files.decode(request):
        return payload
    if length := _json_length(request):
        return open_inference.decode(RawRequest(request.body, request.headers | {open_inference.JSON_LENGTH: length}))
    body = request.utf8()
    if request.media_type in native.CSV_TYPES and not native.looks_like_json(body):
        return native.from_csv(body)
    if request.media_type == native.PLAIN_TYPE and not native.looks_like_json(body):
        return native.PlainText(body)
    try:
        document = parse_json(body)
    except MalformedBody:
        if request.media_type == native.PLAIN_TYPE:
            return native.PlainText(body)
        if request.media_type in native.LINES_TYPES:
            return native.from_lines(body)
        raise
    return _from_document(document)


def _from_document(document: Any) -> Payload:
    if isinstance(document, list):
        return kserve_v1.Instances(document)
    if isinstance(document, str):
        return files.BareCell(document)
    if not isinstance(document, dict):
        raise BadInput("expected a model's request, an object that is a row, or a list of rows")
    nested = {key for key, value in document.items() if isinstance(value, list | dict)}
    if open_inference.is_request(document.get("inputs")):
        return open_inference.from_document(document)
    if not nested.isdisjoint(mlflow.FRAME_KEYS):
        return mlflow.from_document(document)
    if not nested.isdisjoint(("instances", "inputs")):
        return kserve_v1.from_document(document)
    if seldon.is_request(document):
        return seldon.from_document(document)
    return native.from_document(document) if "rows" in nested else RowList([document])


def _json_length(request: RawRequest) -> str | None:
    """Return where binary tensors start, if there are any. KServe drops that header, or moves it to Ce-Metadata."""
    if declared := request.headers.get(open_inference.JSON_LENGTH):
        return declared
    if b'"binary_data_size"' not in request.body:
        return None
    try:
        match {name.lower(): value for name, value in json.loads(request.headers.get("ce-metadata", "{}")).items()}:
            case {open_inference.JSON_LENGTH: [str(declared)]}:
                return declared
        # In Latin-1, positions in the text are positions in the bytes.
        text = request.body[:_SEARCHED_BYTES].decode("latin-1")
        return str(json.JSONDecoder().raw_decode(text, text.index("{"))[1])
    except (ValueError, AttributeError, RecursionError):
        return None


_STRUCTURED = object_of(
    "specversion", "id", "source", "type", specversion=TEXT, id=TEXT, source=TEXT, type=TEXT, data={}
)

FORMAT = WireFormat(
    summary="A CloudEvent that holds a model's request",
    paths=("/v1/monitors/{name}/events", "/v1/events"),
    bodies={
        "application/json": {"anyOf": [kserve_v1.BODY, {"type": "object"}]},
        "application/cloudevents+json": _STRUCTURED,
    },
    example={"instances": [EXAMPLE_ROW]},
    decode=decode,
    reply=native.FORMAT.reply,
    envelope=_CloudEvent(),
)
