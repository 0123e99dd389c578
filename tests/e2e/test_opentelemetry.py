"""Send calls to a live service with OpenTelemetry's own exporters."""

import gzip
import secrets

import pandas as pd
import pytest
from google.protobuf import json_format
from google.rpc.status_pb2 import Status
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult

import latentwatch
from latentwatch.service.runtime.harness import LocalService
from support.serving import verdicts
from support.telemetry import EVENT, JSON, PROTOBUF, START, calls, event, export, gen_ai, open_inference, span

INGEST, ADMIN, WINDOW = secrets.token_hex(16), secrets.token_hex(16), 50


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("opentelemetry")
    options = {"window": WINDOW, "flow": "identity", "projections": 8, "types": {"prompt": "text"}, "encoder": "none"}
    reference = latentwatch.fit(pd.DataFrame(calls(1000, seed=0)), **options)
    for name in "rows", "gen_ai", "open_inference", "repeats", "replies":
        reference.save(folder / "models" / name)
    tokens = f"--ingest-token={INGEST}", f"--admin-token={ADMIN}"
    with LocalService(folder / "models", folder / "state", *tokens) as service:
        service.http.headers["authorization"] = f"Bearer {ADMIN}"
        yield service


@pytest.fixture
def aim(service, monkeypatch):
    """Set the variables that send the exporters to a monitor."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "300")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer%20{INGEST}")
    return lambda name: monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"{service.url}/v1/monitors/{name}/otlp")


def spans_of(rows, convention):
    """Return a span for each call, each after one that is no call."""
    tracer, spans = TracerProvider().get_tracer("test"), []
    for row in rows:
        for attributes in {"http.route": "/ask"}, convention(row):
            spans.append(one := tracer.start_span("span", attributes=attributes, start_time=START))
            one.end(START + round(row["duration"] * 1e9))
    return spans


def test_spans_give_the_same_verdicts_as_rows_in_json(service, aim):
    rows = calls(2 * WINDOW, seed=1) + calls(2 * WINDOW, seed=2, longer=3)
    rows = [row | {"duration": round(row["duration"], 6)} for row in rows]  # A span counts whole nanoseconds.
    service.http.post("/v1/monitors/rows/rows", json={"rows": rows}).raise_for_status()

    def judged(name):
        return [[one[key] for key in ("score", "p_value", "drift", "summary")] for one in verdicts(service, name)]

    assert [drift for _, _, drift, _ in judged("rows")][2:] == [True, True]
    for convention, compression in (gen_ai, Compression.NoCompression), (open_inference, Compression.Gzip):
        aim(convention.__name__)
        exporter, spans = OTLPSpanExporter(compression=compression), spans_of(rows, convention)
        for part in spans[:6], spans[6:]:  # A small request and a large one are read in different places.
            assert exporter.export(part) is SpanExportResult.SUCCESS
        assert judged(convention.__name__) == judged("rows")


def test_a_call_counts_once_however_it_is_sent_again(service, aim):
    aim("repeats")
    rows = calls(12, seed=3)
    exporter, spans = OTLPSpanExporter(), spans_of(rows, gen_ai)
    for part, total in (spans[:10], 5), (spans[:10], 5), (spans[4:20] * 2, 10):
        assert exporter.export(part) is SpanExportResult.SUCCESS
        assert service.get("repeats")["rows_total"] == total
    assert service.get("repeats")["duplicate_requests_total"] == 1

    (provider := LoggerProvider(shutdown_on_exit=False)).add_log_record_processor(
        SimpleLogRecordProcessor(OTLPLogExporter())
    )
    for row, one in list(zip(rows, spans[1::2], strict=True))[8:11]:
        context = trace.set_span_in_context(one)
        provider.get_logger("test").emit(event_name=EVENT, attributes=gen_ai(row, list), context=context)
    assert service.get("repeats")["rows_total"] == 11
    assert exporter.export(spans) is SpanExportResult.SUCCESS
    assert service.get("repeats")["rows_total"] == 12


@pytest.mark.parametrize("media_type", [JSON, PROTOBUF])
def test_replies_have_the_type_of_the_request_and_repeat_no_value(service, media_type):
    def post(body, kind, status, signal="traces", name="replies", token=INGEST):
        headers = {"content-type": media_type, "authorization": f"Bearer {token}"}
        reply = service.http.post(f"/v1/monitors/{name}/otlp/v1/{signal}", content=body, headers=headers)
        assert (reply.status_code, reply.headers["content-type"]) == (status, media_type)
        assert b"secret" not in reply.content
        return json_format.Parse(reply.content, kind()) if media_type == JSON else kind.FromString(reply.content)

    before, number = service.get("replies"), 10 * len(media_type)
    good = gen_ai(calls(1, seed=4)[0])
    bad = good | {"gen_ai.usage.input_tokens": "a secret"}
    traces = export([span(number, bad), span(number + 1, good)], media_type)
    partial = post(gzip.compress(traces), ExportTraceServiceResponse, 200).partial_success
    assert (partial.rejected_spans, "'input_tokens'" in partial.error_message) == (1, True)
    logs = export([event(number + 2, bad)], media_type, "logs")
    assert post(logs, ExportLogsServiceResponse, 200, "logs").partial_success.rejected_log_records == 1
    after = service.get("replies")
    assert [after[key] - before[key] for key in ("rows_total", "rejected_requests_total")] == [1, 1]

    empty = b"{}" if media_type == JSON else b""
    for signal in "traces", "metrics":
        assert not post(empty, ExportTraceServiceResponse, 200, signal).HasField("partial_success")
    assert "the body is not" in post(b"\x0a\x09secret", Status, 400).message
    assert "no monitor 'absent'" in post(traces, Status, 404, name="absent").message
    assert "ingest" in post(traces, Status, 401, token="wrong").message
    assert service.http.post("/v1/monitors/replies/otlp/v1/traces", content=traces).status_code == 415
