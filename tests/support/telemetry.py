"""Write model calls as OpenTelemetry's spans and log events, under each convention."""

import base64
import json

import numpy as np
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.contents import prompts

JSON, PROTOBUF = "application/json", "application/x-protobuf"
EVENT = "gen_ai.client.inference.operation.details"
START = 1_750_000_000 * 10**9


def calls(rows, seed, longer=1):
    rng = np.random.default_rng(seed)
    return [
        {
            "prompt": prompt,
            "model": str(rng.choice(["small", "large"])),
            "input_tokens": int(longer * rng.integers(20, 400)),
            "output_tokens": int(rng.integers(5, 200)),
            "duration": int(rng.integers(1, 4000)) / 1024,  # This is exact as a float.
            "finish_reason": str(rng.choice(["stop", "length"], p=[0.9, 0.1])),
        }
        for prompt in prompts(rows, seed)
    ]


def message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def gen_ai(call, write=json.dumps):
    history = [message("system", "Be brief."), message("user", "hi"), message("assistant", "Hello.")]
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "alias",
        "gen_ai.response.model": call["model"],
        "gen_ai.usage.input_tokens": call["input_tokens"],
        "gen_ai.usage.output_tokens": call["output_tokens"],
        "gen_ai.response.finish_reasons": [call["finish_reason"]],
        "gen_ai.input.messages": write([*history, message("user", call["prompt"])]),
        "gen_ai.output.messages": write([message("assistant", "Sorry.")]),
    }


def open_inference(call):
    history = [("user", "hi"), ("assistant", "Hello.")] * 5  # The tenth message must not sort before the second.
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.model_name": call["model"],
        "llm.token_count.prompt": call["input_tokens"],
        "llm.token_count.completion": call["output_tokens"],
        "llm.finish_reason": call["finish_reason"],
        "input.value": "the whole request",
        "llm.output_messages.0.message.content": "Sorry.",
    }
    for place, (role, text) in enumerate([*history, ("user", call["prompt"])]):
        attributes[f"llm.input_messages.{place}.message.role"] = role
        attributes[f"llm.input_messages.{place}.message.content"] = text
    return attributes


def _value(value):
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": list(map(_value, value))}}
        case dict():
            return {"kvlistValue": {"values": pairs(value)}}
    return {"stringValue": value}


def pairs(attributes):
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _record(number, attributes):
    return {"traceId": f"{number:032x}", "spanId": f"{number:016x}", "attributes": pairs(attributes)}


def span(number, attributes, seconds=1.5, **fields):
    times = {"startTimeUnixNano": str(START), "endTimeUnixNano": START + round(seconds * 1e9)}
    return _record(number, attributes) | times | fields


def event(number, attributes, **fields):
    return _record(number, attributes) | {"eventName": EVENT, "observedTimeUnixNano": str(START)} | fields


def export(records, media_type=JSON, signal="traces", resource=None):
    """Return the body of a request. Its records are in OTLP's JSON form."""
    if media_type == PROTOBUF:
        ids = "traceId", "spanId"
        records = [one | {key: base64.b64encode(bytes.fromhex(one[key])).decode() for key in ids} for one in records]
    kind, field = ("Spans", "spans") if signal == "traces" else ("Logs", "logRecords")
    source = {"resource": {"attributes": pairs(resource or {})}, f"scope{kind}": [{field: records}]}
    document = {f"resource{kind}": [source]}
    if media_type == JSON:
        return json.dumps(document).encode()
    request = ExportTraceServiceRequest() if signal == "traces" else ExportLogsServiceRequest()
    return json_format.ParseDict(document, request, ignore_unknown_fields=True).SerializeToString()
