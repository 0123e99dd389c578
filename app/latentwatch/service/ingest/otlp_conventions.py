"""Find the calls to a language model among spans and log records, and read their columns.

There are two conventions: OpenTelemetry's GenAI, whose attributes start with `gen_ai.`, and OpenInference. A column
takes its value from whichever a record follows.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from latentwatch.data.schema import Column
from latentwatch.data.schema.names import compact_name
from latentwatch.data.schema.text_cells import MESSAGES
from latentwatch.service.ingest.otlp_records import Record, storable
from latentwatch.service.ingest.request import check_json_size

Reader = Callable[[Record], Any]

# A monitor learns these without being asked. None of them holds anything that a person wrote.
USUAL_COLUMNS = (
    Column("model", "category", exact=True),
    Column("input_tokens", "number"),
    Column("output_tokens", "number"),
    Column("duration", "number"),
    Column("finish_reason", "category", exact=True),
)
TEXT_COLUMNS = Column("prompt", "text"), Column("completion", "text")

_OPERATIONS = "chat", "text_completion", "generate_content"
_EVENT = "gen_ai.client.inference.operation.details"
_REDACTED = "__REDACTED__"
_TRACE_ID_BYTES, _SPAN_ID_BYTES = 16, 8
_FLAT_MESSAGE = re.compile(
    r"llm\.(input|output)_messages\.(\d{1,9})\.message\.(role|content|contents\.(\d{1,9})\.message_content\.text)"
)


def is_model_call(record: Record) -> bool:
    """Tell whether the record is a call to a language model, and not one to a tool, an agent or a database."""
    if record.event is not None:
        is_details = (record.event or record.get("event.name")) == _EVENT
        return is_details and record.get("gen_ai.operation.name") in (*_OPERATIONS, None)
    return record.get("gen_ai.operation.name") in _OPERATIONS or record.get("openinference.span.kind") == "LLM"


def id_of_call(record: Record) -> str | None:
    """Return the trace id and the span id in hex, or None if the record has no valid ones."""
    ids = record.trace_id, record.span_id
    is_valid = tuple(map(len, ids)) == (_TRACE_ID_BYTES, _SPAN_ID_BYTES) and all(map(any, ids))
    return f"{record.trace_id.hex()}-{record.span_id.hex()}" if is_valid else None


def key_of_call(record: Record) -> str | None:
    """Return text that is equal for a call that is sent again, and for the span and the log event of one call.

    Events have no id of their own, and several may lie in one span or in none. What the model answered tells those
    apart. A record with neither ids nor a time has no key, and counts each time that it is sent.
    """
    if not (place := id_of_call(record) or record.start):
        return None
    answer = record.get("gen_ai.response.id"), _input_tokens(record), _output_tokens(record)
    return f"otlp {place} {answer}"


def reader_of(column: str, *, is_time: bool = False) -> Reader:
    """Return the function that reads a column's cell. A name that is none of ours is that of an attribute."""
    if reader := _READERS.get(compact_name(column)):
        return reader
    if is_time:
        return lambda record: _named(record, column) or _time(record)
    return lambda record: _named(record, column)


def _named(record: Record, name: str) -> Any:
    # A map is no cell. A fit would split it into columns whose names no attribute has.
    return None if isinstance(value := record.get_or_inherit(name), dict) or value == _REDACTED else value


def _attribute(record: Record, *names: str) -> Any:
    return None if (value := record.get(*names)) == _REDACTED else value


def _model(record: Record) -> Any:
    # The response names the exact version, so it shows when a provider changes the model behind an alias.
    return _attribute(record, "gen_ai.response.model", "gen_ai.request.model", "llm.model_name")


def _input_tokens(record: Record) -> Any:
    return _attribute(record, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")


def _output_tokens(record: Record) -> Any:
    names = "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"
    return _attribute(record, *names)


def _duration(record: Record) -> float | None:
    return (record.end - record.start) / 1e9 if 0 < record.start <= record.end else None


def _time(record: Record) -> float | None:
    return record.start / 1e9 or None


def _finish_reason(record: Record) -> Any:
    reason = _attribute(record, "gen_ai.response.finish_reasons", "llm.finish_reason")
    if isinstance(reason, list):  # There is one for each choice.
        reason = reason[0] if reason else None
    if not reason and (record.failed or record.get("error.type")):
        return "error"
    return reason or _text(next(iter(_messages(record, "output") or ()), {}).get("finish_reason"))


def _prompt(record: Record) -> str | None:
    """Return the last thing that the user said. The input holds the whole conversation so far."""
    if (messages := _messages(record, "input")) is None:
        text = _text(record.get("input.value"))
        # OpenInference often puts the whole request here, as JSON.
        request = _parsed(text) if text and text.startswith("{") else None
        if not isinstance(request, dict) or MESSAGES not in request:
            return _text(request["prompt"]) if isinstance(request, dict) and "prompt" in request else text
        messages = _objects(request[MESSAGES])
    return next((_text_of(one) for one in reversed(messages) if _is_from_user(one)), None)


def _completion(record: Record) -> str | None:
    """Return the text of the first choice."""
    if (messages := _messages(record, "output")) is None:
        return _text(record.get("output.value"))
    return _text_of(messages[0]) if messages else None


def _messages(record: Record, side: str) -> list[dict[str, Any]] | None:
    """Return the "input" or the "output" messages in GenAI's form, or None if the record has no such attribute."""
    if (messages := record.get(f"gen_ai.{side}.messages")) is not None:
        return _objects(_parsed(messages) if isinstance(messages, str) else messages)
    # OpenInference has one attribute for each field of each message.
    fields: dict[int, dict[int | str, str]] = defaultdict(dict)
    for name in record.attributes:
        if (found := _FLAT_MESSAGE.fullmatch(name)) and found[1] == side:
            fields[int(found[2])][int(found[4]) if found[4] else found[3]] = name
    return [_unflattened(record, fields[position]) for position in sorted(fields)] or None


def _unflattened(record: Record, names: dict[int | str, str]) -> dict[str, Any]:
    parts = [names[position] for position in sorted(key for key in names if isinstance(key, int))]
    texts = map(record.get, [names["content"]] if "content" in names else parts)
    role = record.get(names["role"]) if "role" in names else "user"
    return {"role": role, "parts": [{"type": "text", "content": text} for text in texts]}


def _parsed(text: str) -> Any:
    """Return the JSON in an attribute. It is None if an SDK's limit on the length of attributes has cut it short."""
    try:
        check_json_size(text.encode())
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _objects(items: Any) -> list[dict[str, Any]]:
    return [one for one in items if isinstance(one, dict)] if isinstance(items, list) else []


def _is_from_user(message: dict[str, Any]) -> bool:
    """Tell whether a user wrote the message. Some providers also give the results of tools that role."""
    parts = _objects(message.get("parts"))
    is_result = bool(parts) and all(part.get("type") == "tool_call_response" for part in parts)
    return message.get("role") in ("user", "human") and not is_result


def _text_of(message: dict[str, Any]) -> str | None:
    """Return a message's text, without its pictures, tool calls and reasoning."""
    content = message.get("parts", message.get("content"))
    if not isinstance(content, list):
        return _text(content)
    texts = (_text(part.get("content", part.get("text"))) for part in _objects(content) if part.get("type") == "text")
    return "\n".join(filter(None, texts)) or None


def _text(value: Any) -> str | None:
    return storable(value) if isinstance(value, str) and value != _REDACTED else None


_READERS: dict[str, Reader] = {
    compact_name(name): reader
    for name, reader in {
        "prompt": _prompt,
        "completion": _completion,
        "model": _model,
        "input_tokens": _input_tokens,
        "output_tokens": _output_tokens,
        "duration": _duration,
        "finish_reason": _finish_reason,
        "time": _time,
    }.items()
}
