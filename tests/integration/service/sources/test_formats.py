"""The forms of a message's value, and messages that cannot be used."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from latentwatch.data.label_ids import LABEL, hash_ids
from latentwatch.service.sources import avro
from latentwatch.service.store.connection import key
from support.labels import loan_reference

READING = {
    "type": "record",
    "name": "Reading",
    "fields": [{"name": name, "type": "double"} for name in ("flow", "heat")],
}
SCHEMAS = {
    "/schemas/ids/1": {"schema": json.dumps(READING)},
    "/schemas/ids/2": {"schema": '["null", "Reading"]', "references": [{"subject": "a/b", "version": 3}]},
    "/subjects/a%2Fb/versions/3": {"schema": json.dumps(READING)},
    "/schemas/ids/3": {"schema": "syntax = 'proto3';", "schemaType": "PROTOBUF"},
}


def test_json_in_every_form_with_bad_messages_between(run, caplog):
    good = [
        {"flow": 0, "heat": 0},
        [1, 0],
        {"heat": 0, "flow": 2, "color": "red"},
        [{"flow": 3, "heat": 0}, [4, 0]],
        {"rows": [[5, 0]], "ids": ["five"]},
        {"rows": [[6, 0], [7, 0]], "ids": ["six", 7]},
        {"rows": [[0, 8]], "columns": ["heat", "flow"]},
        {"rows": []},
        None,
    ]
    bad = [b"", b"\xff{", b"[" * 500, 3, [1], {"flow": 1}, {"rows": [[1, 0]], "ids": []}, {"rows": [[1, 0], [1]]}]
    bad.append({"flow": "private", "heat": 0})

    async def scenario(topic):
        topic.produce([one for pair in zip(good, bad, strict=True) for one in pair] + good[:2] + bad)
        async with topic.running():
            report = await topic.report(lambda report: report.messages == 29)
        rows, state = await topic.rows(), await topic.monitor.snapshot()
        assert rows.numbers[:, 0].tolist() == [*range(9), 0, 1]
        assert rows.ids[4:9].tolist() == [None, "five", "six", "7", None]
        assert report.skipped == 18
        assert report.last_skipped == "partition 0, offset 28, which has a wrong value in the column 'flow'"
        assert report.last_skipped in state.problems["failing_source"]
        assert "'color'" in state.problems["extra_columns"]
        assert "private" not in caplog.text

    run(scenario)


def test_open_inference_in_protobuf_and_json(run):
    def tensor(name, datatype, shape, **contents):
        return {"name": name, "datatype": datatype, "shape": shape} | ({"contents": contents} if contents else {})

    def matrix(*values):
        return {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": values}

    request, response = service_pb2.ModelInferRequest, service_pb2.ModelInferResponse
    columns = [
        tensor("heat", "INT64", [2], int64_contents=[-1, -2]),
        tensor("flow", "BYTES", [2], bytes_contents=[b"4", b"5"]),
    ]
    messages = [
        request(id="own", inputs=[tensor("x", "FP32", [1, 2], fp32_contents=[0, 0])], outputs=[{"name": "y"}]),
        request(
            inputs=[tensor("x", "FP16", [1, 2])],
            outputs=[{"name": "y"}],
            raw_input_contents=[np.float16([1, 0]).tobytes()],
        ),
        response(model_name="m", outputs=[tensor("x", "FP64", [1, 2], fp64_contents=[2, 0])]),
        response(outputs=[tensor("x", "INT32", [1, 2])], raw_output_contents=[np.int32([3, 0]).tobytes()]),
        request(inputs=columns),
        request(inputs=[tensor("x", "FP32", [1 << 40, 2], fp32_contents=[0, 0])]),
        request(inputs=[tensor("x", "FP32", [1, 2])], raw_input_contents=[b"abc"]),
    ]
    values = [one.SerializeToString() for one in messages] + [
        {"inputs": [matrix(6, 0)]},
        {"outputs": [matrix(7, 0)]},
        b"?",
    ]

    async def scenario(topic):
        topic.produce(values, headers={"x-request-id": "piped"})
        async with topic.running():
            assert (await topic.has_read(len(values))).skipped == 3
        rows = await topic.rows()
        assert rows.numbers.tolist() == [[0, 0], [1, 0], [2, 0], [3, 0], [4, -1], [5, -2], [6, 0], [7, 0]]
        assert rows.ids[:5].tolist() == ["own", "piped", "piped", "piped", "piped[0]"]

    run(scenario, format="open-inference")


@pytest.fixture
def registry():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status = server.failure or (200 if self.path in SCHEMAS else 404)
            self.send_response_only(status if self.headers["authorization"] == "Basic bWU6aHVudGVyMg==" else 401)
            self.send_header("content-type", "application/vnd.schemaregistry.v1+json")
            self.end_headers()
            self.wfile.write(
                json.dumps({} if server.failure else SCHEMAS.get(self.path, {"error_code": 40403})).encode()
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.failure = None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_avro_skips_nothing_while_its_registry_is_down(run, registry, monkeypatch, caplog):
    monkeypatch.setattr(avro, "_NEW_SCHEMA_SECONDS", 0.1)

    def framed(schema_id, flow, schema=READING):
        fastavro.schemaless_writer(stream := io.BytesIO(), schema, {"flow": flow, "heat": 0})
        return b"\0" + schema_id.to_bytes(4) + stream.getvalue()

    async def scenario(topic):
        bad = [framed(9, 0), framed(3, 0), framed(1, 0)[:-1], framed(1, 0) + b"x", b"{}"]
        registry.failure = 503
        topic.produce([framed(1, 0), *bad, framed(2, 1, ["null", READING]), framed(1, 2)])
        async with topic.running():
            for registry.failure in 503, 404:
                report = await topic.report(lambda report: f"status {registry.failure}" in (report.error or ""))
                assert (report.messages, report.lag) == (0, 8)
            registry.failure = None
            assert (await topic.has_read(8)).skipped == len(bad)
        assert (await topic.rows()).numbers[:, 0].tolist() == [0, 1, 2]
        assert "hunter2" not in caplog.text

    run(scenario, format="avro", schema_registry=f"http://me:hunter2@127.0.0.1:{registry.server_port}")


def test_a_topic_of_labels(run):
    async def scenario(topic):
        values = [{"id": "a", "label": "yes"}, {"id": None, "label": "no"}, {"ids": ["b", 7], "labels": ["no", "yes"]}]
        topic.produce(values, [1, 1, 2])
        async with topic.running():
            assert (await topic.has_read(3)).skipped == 1
        chunks = await topic.store.redis.xrange(key(topic.name, "label_queue"))
        queued = np.frombuffer(b"".join(fields[b"chunk"] for _, fields in chunks), LABEL)
        assert queued["id"].tolist() == hash_ids(["a", "b", "7"]).tolist()
        assert queued["label"].tolist() == served.manifest.task.read_labels(["yes", "no", "yes"]).tolist()

    run(scenario, served=(served := loan_reference()), carries="labels", late=1)


def test_labels_wait_for_a_reference_that_takes_them(run):
    async def scenario(topic):
        topic.produce([{"id": "a", "label": 1}])
        async with topic.running():
            assert (await topic.report(lambda report: "takes no labels" in (report.error or ""))).skipped == 0

    run(scenario, carries="labels")
