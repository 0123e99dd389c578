"""CloudEvents, as the KServe and Seldon loggers send them: a model's request, unchanged, in any of the formats."""

import base64
import codecs
import hashlib
import json
from typing import Any
from urllib.parse import unquote

from pydantic_core import to_json

from latentwatch.api.ingest import bulk, instances, limits, mlflow, seldon, tensors
from latentwatch.api.ingest.message import Message, parse_json
from latentwatch.api.ingest.payload import Payload, Rows
from latentwatch.errors import BadInput, BrokenJson

_OUTPUT_TYPES = ".inference.response", ".feedback"
_MONITOR_HEADERS = "ce-monitor", "ce-inferenceservicename"
_IDENTITY = "ce-source", "ce-id", "ce-type", "ce-component", "ce-modelid", "ce-time"
_ATTRIBUTES = (*_IDENTITY, *_MONITOR_HEADERS, "ce-requestid", "ce-metadata")
_ATTRIBUTE_LENGTH = 4096
_SEARCHED_BYTES = 1 << 20  # for the end of the JSON in front of binary tensors


def is_structured(message: Message) -> bool:
    return message.media_type.startswith("application/cloudevents")


def to_binary_mode(message: Message) -> Message:
    """A structured event, which has its attributes and its data in one JSON object, as headers and a body."""
    if message.media_type != "application/cloudevents+json":
        raise limits.UnsupportedMedia("send one event a request, in binary mode or as application/cloudevents+json")
    event = parse_json(message.inflated().utf8())
    if not isinstance(event, dict) or not event.keys() >= {"specversion", "id", "source", "type"}:
        raise BadInput("a structured CloudEvent is an object with specversion, id, source, type and data")
    headers = {
        name: event[key][:_ATTRIBUTE_LENGTH]
        for name, key in [("content-type", "datacontenttype"), *((name, name[3:]) for name in _ATTRIBUTES)]
        if isinstance(event.get(key), str)
    }
    if is_structured(Message(b"", headers)):
        raise BadInput("an event inside an event is not supported")
    if (encoded := event.get("data_base64")) is not None:
        try:
            return Message(base64.b64decode(encoded), headers)
        except (TypeError, ValueError):
            raise BrokenJson("data_base64 is not base64") from None
    data = event.get("data")
    headers["content-type"] = Message(b"", headers).media_type  # the event's JSON has already settled the charset
    return Message(b"" if data is None else data.encode() if isinstance(data, str) else to_json(data), headers)


def is_about_outputs(headers: dict[str, str]) -> bool:
    """By default the loggers also send the model's responses."""
    return headers.get("ce-type", "").endswith(_OUTPUT_TYPES)


def monitor_of(headers: dict[str, str]) -> str:
    """Empty if the event names none."""
    return next(filter(None, map(headers.get, _MONITOR_HEADERS)), "")


def delivery_key(message: Message) -> str | None:
    """Equal for a broker's repeats of one event. The id will not do: KServe reuses any that the model's caller sent."""
    if not message.headers.keys() >= {"ce-id", "ce-time"}:
        return None
    digest = hashlib.sha256(repr([message.headers.get(name) for name in _IDENTITY]).encode())
    digest.update(message.body)
    return digest.hexdigest()[:32]


def decode(message: Message) -> Payload:
    """By the body's looks: its Content-Type is that of the model's caller, and may be missing or wrong."""
    payload = _recognise(message)
    event_id = message.headers.get("ce-requestid") or message.headers.get("ce-id", "")
    payload.request_id = payload.request_id or unquote(event_id) or None
    return payload


def _recognise(message: Message) -> Payload:
    if message.body.startswith(bulk.NPY_MAGIC):
        return bulk.from_npy(message.body)
    if length := _json_length(message):
        return tensors.decode(Message(message.body, message.headers | {tensors.JSON_LENGTH: length}))
    body = message.utf8()
    if message.media_type in bulk.CSV_TYPES and body[:100].removeprefix(codecs.BOM_UTF8).lstrip()[:1] not in b"{[":
        return bulk.from_csv(body)
    try:
        document = parse_json(body)
    except BrokenJson:
        if message.media_type in bulk.LINES_TYPES:
            return bulk.from_lines(body)
        raise
    return _from_document(document)


def _from_document(document: Any) -> Payload:
    if isinstance(document, list):
        return instances.Instances(document)
    if not isinstance(document, dict):
        raise BadInput("expected a model's request, an object that is a row, or a list of rows")
    parts = {key for key, value in document.items() if isinstance(value, list | dict)}
    if tensors.is_request(document.get("inputs")):
        return tensors.from_document(document)
    if not parts.isdisjoint(mlflow.FRAME_KEYS):
        return mlflow.from_document(document)
    if not parts.isdisjoint(("instances", "inputs")):
        return instances.from_document(document)
    if seldon.is_request(document):
        return seldon.from_document(document)
    return bulk.from_document(document) if "rows" in parts else Rows([document])


def _json_length(message: Message) -> str | None:
    """Where binary tensors start. KServe drops the header that says so, unless told to keep it in Ce-Metadata."""
    if declared := message.headers.get(tensors.JSON_LENGTH):
        return declared
    if b'"binary_data_size"' not in message.body:
        return None
    try:
        match {name.lower(): value for name, value in json.loads(message.headers.get("ce-metadata", "{}")).items()}:
            case {tensors.JSON_LENGTH: [str(declared)]}:
                return declared
        # In Latin-1, positions in the text are positions in the bytes.
        text = message.body[:_SEARCHED_BYTES].decode("latin-1")
        return str(json.JSONDecoder().raw_decode(text, text.index("{"))[1])
    except (ValueError, AttributeError, RecursionError):
        return None
