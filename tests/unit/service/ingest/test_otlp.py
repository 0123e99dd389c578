"""Read rows from OTLP requests."""

import gzip
import json
import random
from contextlib import suppress

import numpy as np
import pytest

from latentwatch.core.errors import BadInput, MalformedBody, TooLarge
from latentwatch.data.schema import Column, Schema
from latentwatch.service.ingest import limits, otlp_rows
from latentwatch.service.ingest.request import RawRequest
from latentwatch.service.registry.warmup import WarmupOptions, encode_raw_rows
from support.telemetry import EVENT, JSON, PROTOBUF, START, calls, event, export, gen_ai, message, open_inference, span

(CALL,) = calls(1, seed=0)
CHAT, LLM = {"gen_ai.operation.name": "chat"}, {"openinference.span.kind": "LLM"}
TEXTS = {"prompt": "text", "completion": "text"}

both_types = pytest.mark.parametrize("media_type", [JSON, PROTOBUF])


def learned(body, media_type=JSON, signal="traces", **options):
    placeholder = WarmupOptions(**options).placeholder_manifest().schema
    return otlp_rows.read_for_learning(RawRequest(body, {"content-type": media_type}), signal, placeholder)


def row_of(attributes, media_type=JSON, **fields):
    (row,), _ = learned(export([span(1, attributes, **fields)], media_type), media_type, types=TEXTS)
    return row


@both_types
@pytest.mark.parametrize("convention", [gen_ai, open_inference])
def test_each_convention_gives_the_same_row(convention, media_type):
    assert row_of(convention(CALL), media_type) == CALL | {"completion": "Sorry.", "duration": 1.5}


@both_types
def test_a_log_event_gives_the_row_and_the_key_of_its_span(media_type):
    structured = gen_ai(CALL, write=list)
    records = [event(1, structured), event(2, structured | {"event.name": EVENT}, eventName=""), span(3, structured)]
    rows, found = learned(export(records, media_type, "logs"), media_type, "logs", types=TEXTS)
    assert rows == [CALL | {"completion": "Sorry.", "duration": None}] * 2
    assert found.keys == learned(export([span(1, gen_ai(CALL)), span(2, gen_ai(CALL))]))[1].keys
    assert found.ids[0] == f"{1:032x}-{1:016x}"


def test_events_in_one_span_or_in_none_have_keys_of_their_own():
    records = [event(1, {"gen_ai.response.id": name}) for name in "ab"]
    records += [event(0, {}, timeUnixNano=START + later) for later in (1, 2)]
    records += [event(0, {}, observedTimeUnixNano=0)]
    _, found = learned(export(records, signal="logs"), signal="logs")
    assert len(set(found.keys)) == 5
    assert (found.keys[-1], found.ids[2:]) == (None, [None] * 3)


@both_types
def test_spans_that_are_not_model_calls_are_ignored(media_type):
    others = [{"gen_ai.operation.name": name} for name in ("embeddings", "execute_tool", "invoke_agent", ["chat"])]
    others += [{"openinference.span.kind": "CHAIN", "input.value": "hi"}, {"http.route": "/"}, {}]
    rows, found = learned(export([span(1, one) for one in others], media_type), media_type)
    assert (rows, found.rejected) == ([], 0)


def test_learning_keeps_only_the_usual_columns_and_those_that_are_named():
    body = export([span(1, gen_ai(CALL) | {"user.email": "a@b", "tier": "gold"})], resource={"service.name": "bot"})
    (row,), _ = learned(body, ignore=["prompt"])
    assert list(row) == ["model", "input_tokens", "output_tokens", "duration", "finish_reason"]
    (more,), _ = learned(body, keep=["tier"], slices=["service.name"], time="time", types={"Prompt": "text"})
    assert more == row | {"prompt": CALL["prompt"], "tier": "gold", "service.name": "bot", "time": START / 1e9}


def messages(*given):
    return CHAT | {"gen_ai.input.messages": json.dumps(given)}


FIRST = "llm.input_messages.0.message"
PICTURE, RESULT = {"type": "blob", "content": "aGk="}, {"type": "tool_call_response", "response": "7"}


@pytest.mark.parametrize(
    ("attributes", "prompt"),
    [
        (CHAT, None),
        (messages(), None),
        (messages(message("system", "Be brief.")), None),
        (messages(message("user", "__REDACTED__")), None),
        (messages(message("user", "hi"), {"role": "user", "parts": [PICTURE]}), None),
        (messages(message("user", "hi"), {"role": "user", "parts": [RESULT]}), "hi"),
        (messages({"role": "user", "parts": [PICTURE, *message("", "a")["parts"] * 2]}), "a\na"),
        (messages({"role": "user", "content": "hi"}), "hi"),
        (messages(message("user", "héllo 你好 \ud83d")), "héllo 你好 ?"),
        (CHAT | {"gen_ai.input.messages": json.dumps([message("user", "hi")] * 2)[:-9]}, None),
        (CHAT | {"gen_ai.input.messages": "[" * 100_000}, None),
        (LLM | {"input.value": "__REDACTED__"}, None),
        (LLM | {"input.value": "hi"}, "hi"),
        (LLM | {"input.value": "cut \ud83d"}, "cut ?"),
        (LLM | {"input.value": '{"model": "m", "messages": [{"role": "user", "content": "hi"}]}'}, "hi"),
        (LLM | {"input.value": '{"model": "m", "prompt": "hi"}'}, "hi"),
        (LLM | {"input.value": "hidden", f"{FIRST}.role": "user", f"{FIRST}.content": "__REDACTED__"}, None),
        (LLM | {f"{FIRST}.contents.{place}.message_content.text": str(place) for place in (10, 2)}, "2\n10"),
    ],
)
def test_the_prompt_is_what_the_user_last_wrote_or_is_missing(attributes, prompt):
    assert row_of(attributes)["prompt"] == prompt


@both_types
def test_a_call_that_failed_or_has_no_end_still_counts(media_type):
    row = row_of(CHAT | {"gen_ai.request.model": "alias"}, media_type, status={"code": 2}, endTimeUnixNano=0)
    assert row == dict.fromkeys(row) | {"model": "alias", "finish_reason": "error"}


@both_types
def test_a_fitted_monitor_reads_its_own_columns_and_loses_only_the_bad_span(media_type):
    columns = Column("inputTokens", "number"), Column("app.tier", "category"), Column("sent", "time")
    good = CHAT | {"gen_ai.usage.input_tokens": 7, "app.tier": "gold", "gen_ai.usage.output_tokens": "unused"}
    records = [span(1, good), span(2, good | {"gen_ai.usage.input_tokens": "a secret"}), span(3, CHAT)]
    request = RawRequest(gzip.compress(export(records, media_type)), {"content-type": media_type})
    batch, found = otlp_rows.read_batch(request, "traces", Schema(columns=columns, time="sent"))
    np.testing.assert_array_equal(batch.numbers, [[7], [np.nan]])
    assert (batch.categories.tolist(), batch.times.tolist()) == ([["gold"], [None]], [START / 1e9] * 2)
    assert (found.rejected, found.column, len(found.keys)) == (1, "inputTokens", 2)


@pytest.mark.parametrize(
    "bad",
    [
        7,
        span(2, CHAT, traceId="not hex"),
        span(2, CHAT, endTimeUnixNano="soon"),
        span(2, CHAT, endTimeUnixNano=10**400),
        span(2, CHAT) | {"attributes": {"gen_ai.operation.name": "chat"}},
        span(2, CHAT) | {"attributes": [{"key": "gen_ai.operation.name", "value": {"intValue": "chat"}}]},
        span(2, CHAT | {"gen_ai.usage.input_tokens": [1, 2]}),
        span(2, messages(message("user", "x" * 1_000_001))),
    ],
    ids=lambda _: "",
)
def test_a_malformed_span_in_json_is_rejected_alone(bad):
    rows, found = learned(export([span(1, CHAT), bad, span(3, CHAT, newField=1)]), types=TEXTS)
    assert (len(rows), found.rejected) == (2, 1)


@pytest.mark.parametrize(
    ("body", "media_type"),
    [(b"secret", JSON), (b'["secret"]', JSON), (b'{"resourceSpans": "secret"}', JSON), (b"\x0a\x09secret", PROTOBUF)],
)
def test_a_malformed_body_is_refused_and_not_repeated(body, media_type):
    with pytest.raises(MalformedBody) as refusal:
        learned(body, media_type)
    assert "secret" not in str(refusal.value)


def test_requests_past_a_limit_are_refused(monkeypatch):
    with pytest.raises(TooLarge, match="4,000,000 values"):  # It is malformed too, so it was not parsed.
        learned(b"\x0a\x00" * (limits.MAX_VALUES + 1) + b"\x0a", PROTOBUF)
    with pytest.raises(TooLarge, match="once inflated"):
        learned(gzip.compress(bytes(limits.MAX_BODY_BYTES + 1), 1), PROTOBUF)
    with pytest.raises(TooLarge, match="characters in its rows"):
        learned(export([span(1, CHAT)] * 40, resource={"note": "x" * 1_000_000}), keep=["note"])
    monkeypatch.setattr(otlp_rows, "MAX_CALLS", 2)
    with pytest.raises(TooLarge, match="2 model calls"):
        learned(export([span(1, CHAT)] * 3))


@both_types
def test_damaged_requests_give_rows_or_a_refusal(media_type):
    """Any other error would be a 500, which exporters do not retry."""
    rng, body = random.Random(0), export([span(1, gen_ai(CALL, list)), span(2, open_inference(CALL))], media_type)
    whole, read = json.loads(export([span(1, gen_ai(CALL, list) | {"tier": 1})])), 0

    def damaged(node):
        if rng.random() < 0.01:
            return rng.choice([None, 1, -1.5, 10**30, True, "", "x", "\ud83d", [], [[]], [None], {}, {"values": 1}])
        if isinstance(node, dict):
            return {key: damaged(value) for key, value in node.items()}
        return list(map(damaged, node)) if isinstance(node, list) else node

    for _ in range(400):
        place = rng.randrange(len(body))
        changed = body[:place] + rng.randbytes(1) + body[place + 1 :]
        sent = changed if media_type == PROTOBUF else json.dumps(damaged(whole)).encode()
        with suppress(BadInput):
            rows, found = learned(sent, media_type, types=TEXTS, keep=["tier"])
            read += len(rows) and len(encode_raw_rows(rows, found.ids).pack()) > 0
    assert read > 100
