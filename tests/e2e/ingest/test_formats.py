"""Every wire format, against the live service."""

import gzip

import numpy as np
import pandas as pd
import pytest
import tritonclient.http as triton
from cloudevents.core.bindings import http as binding
from cloudevents.core.v1.event import CloudEvent
from tritonclient.utils import InferenceServerException

from support.bodies import (
    EVENTS,
    JSON,
    LOGGED,
    MLFLOW,
    ROWS,
    SELDON,
    STRUCTURED,
    V1,
    V2,
    binary,
    dumps,
    every_format,
    npy,
    post,
    rows_total,
    strings,
    structured,
    tensor,
)
from support.samples import WINDOW, customers

ROW = {"age": 41, "plan": "basic"}


def latest(service, monitor, count):
    service.settled(monitor)
    return service.get(monitor, f"/windows?limit={count}")["windows"][::-1]


def test_the_same_rows_give_the_same_verdict_in_every_format(service, churn):
    frame = customers(WINDOW, seed=21)
    frame = frame.assign(weight=frame.weight + 4, score=frame.score.mask(frame.index == 3))
    formats = every_format(frame)
    for name, (route, body, headers) in formats.items():
        reply = post(service, route, "customers", body, headers)
        assert reply.status_code == (202 if route == ROWS else 200), (name, reply.text)
    offline = churn.test(frame)
    windows = dict(zip(formats, latest(service, "customers", len(formats)), strict=True))
    for name, window in windows.items():
        assert (window["rows"], window["drift"]) == (WINDOW, True), name
        assert window["score"] == pytest.approx(offline.score, rel=1e-3), name
        assert window["features"][0]["name"] == offline.features[0].name, name
    assert service.get("customers")["last_extra_columns"] is None


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_tritonclient_with_its_defaults(service, churn, compression):
    frame = customers(WINDOW, seed=22)
    with triton.InferenceServerClient(service.url.removeprefix("http://")) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("customers", "3")
        assert not client.is_model_ready("nope")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        inputs = []
        for described in client.get_model_metadata("customers")["inputs"]:
            name, is_text = described["name"], described["datatype"] == "BYTES"
            inputs.append(triton.InferInput(name, [WINDOW, 1], "BYTES" if is_text else "FP32"))
            inputs[-1].set_data_from_numpy(frame[[name]].to_numpy(object if is_text else np.float32))
        result = client.infer("customers", inputs, request_id="r1", request_compression_algorithm=compression)
        assert result.get_response() == {"model_name": "customers", "id": "r1", "outputs": []}
        with pytest.raises(InferenceServerException, match="column 'age': missing"):
            client.infer("customers", inputs[1:], model_version="3")
    assert latest(service, "customers", 1)[0]["score"] == pytest.approx(churn.test(frame).score, rel=1e-3)


@pytest.mark.parametrize("write", [binding.to_binary_event, binding.to_structured_event])
def test_the_cloudevents_sdk_and_a_brokers_repeat(service, write):
    def send(event):
        message = write(event)
        return service.http.post("/v1/events", content=message.body, headers=message.headers)

    attributes = {"type": "com.example.request", "source": "/shop", "id": "same", "inferenceservicename": "churn"}
    before, event = rows_total(service, "churn"), CloudEvent(dict(attributes), {"instances": [ROW, ROW]})
    assert [send(event).json() for _ in range(2)] == [{"accepted": 2}] * 2
    assert rows_total(service, "churn") == before + 2
    assert send(CloudEvent(dict(attributes), {"instances": [ROW, ROW]})).status_code == 200  # the id again, but later
    assert rows_total(service, "churn") == before + 4


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (dumps({"predictions": [1]}), {"ce-type": "org.kubeflow.serving.inference.response"}),
        (dumps({"data": {"ndarray": [[0.9]]}}), {"ce-type": "io.seldon.serving.inference.response"}),
        (dumps({"reward": 1}), {"ce-type": "io.seldon.serving.feedback"}),
        (structured(type="io.seldon.serving.feedback", data={"reward": 1}), STRUCTURED),
        (b"", LOGGED),
        (dumps({"instances": []}), LOGGED),
    ],
)
def test_events_without_rows_are_acknowledged_and_ignored(service, body, headers):
    before = service.get("churn")
    assert post(service, EVENTS, "churn", body, headers).json() == {"accepted": 0}
    assert [service.get("churn")[f] for f in ("rows_total", "rejected_requests_total")] == [
        before["rows_total"],
        before["rejected_requests_total"],
    ]


def test_a_reused_event_id_loses_no_row_and_a_reused_key_adds_none(service):
    before = rows_total(service, "churn")
    for _ in range(2):
        post(service, EVENTS, "churn", ROW, LOGGED).raise_for_status()
        post(service, ROWS, "churn", {"rows": [ROW] * 10}, {"idempotency-key": "once"}).raise_for_status()
    assert rows_total(service, "churn") == before + 12


@pytest.mark.parametrize(
    ("route", "body", "status", "path", "words"),
    [
        (ROWS, {"rows": [{"age": 1}]}, 422, ["error"], "column 'plan': missing"),
        (EVENTS, {"instances": ["hi"]}, 400, ["error"], "expected 2 values"),
        (EVENTS, {"jsonData": "hi"}, 400, ["error"], "jsonData is not supported"),
        (V1, {"instances": [{"age": [1, 2], "plan": ["pro"]}]}, 400, ["error"], "'plan': has 1 values"),
        (V2, {"inputs": [tensor("x", [2, 2], "FP32", [1, 2, 3])]}, 400, ["error"], "needs 4 values"),
        (V2, {"inputs": [tensor("age", [2], "FP32", [1, 2])]}, 400, ["error"], "column 'plan': missing"),
        (
            V2,
            {"inputs": [tensor("x", [1], "FP32", []) | {"parameters": {"shared_memory_region": "r"}}]},
            400,
            ["error"],
            "shared memory",
        ),
        (SELDON, {"data": {"tftensor": {}}}, 400, ["status", "info"], "tftensor is not supported"),
        (SELDON, {"data": {"names": ["age", "age"], "ndarray": [[1, 2]]}}, 400, ["status", "info"], "given twice"),
        (MLFLOW, [ROW], 400, ["message"], "exactly one of"),
        (MLFLOW, {"inputs": [ROW], "dataframe_records": [ROW]}, 400, ["message"], "exactly one of"),
        (ROWS, npy(np.array([[1, None]])), 422, ["error"], "pickle"),
        (ROWS, npy(np.zeros((3, 2)))[:-1], 400, ["error"], "needs 48 bytes"),
        (ROWS, gzip.compress(dumps({"rows": [ROW]}))[:-3], 400, ["error"], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_sender_gets_its_own_kind_of_refusal_and_it_is_counted(service, route, body, status, path, words):
    before = service.get("churn")
    reply = post(service, route, "churn", body)
    text = reply.json()
    for key in path:
        text = text[key]
    assert (reply.status_code, words in text) == (status, True), text
    after = service.get("churn")
    assert after["rejected_requests_total"] == before["rejected_requests_total"] + 1
    assert after["rows_total"] == before["rows_total"]
    post(service, ROWS, "churn", {"rows": [ROW]}).raise_for_status()


def test_each_sender_gets_its_own_kind_of_reply(service):
    assert post(service, V1, "churn", {"instances": [ROW]}).json() == {"predictions": []}
    seldon = post(service, SELDON, "churn", {"meta": {"puid": "p1"}, "data": {"ndarray": [41, "pro"]}}).json()
    assert (seldon["meta"], seldon["status"]["status"]) == ({"puid": "p1"}, "SUCCESS")
    assert post(service, SELDON, "nope", {}).json()["status"]["status"] == "FAILURE"
    assert post(service, MLFLOW, "nope", {}).json()["error_code"] == "RESOURCE_DOES_NOT_EXIST"
    for media_type in "text/plain", "application/json; charset=latin-1", "application/json; format=pandas-split":
        assert post(service, MLFLOW, "churn", {"inputs": [ROW]}, {"content-type": media_type}).status_code == 415
    assert post(service, ROWS, "churn", {"rows": [ROW]}, {"content-encoding": "br"}).status_code == 415
    assert "names no monitor" in post(service, "/v1/events", "", ROW, LOGGED).json()["error"]


def test_tier_has_one_rule_of_equality_in_every_format(service):
    """The same window, with its tiers spelt in other ways."""
    calls, plain = list(range(50)), ["gold", "2", "2", "2", "1"] * 10
    mixed = ["gold", 2, "2", 2.0, True] * 10
    frame = pd.DataFrame({"tier": mixed, "calls": calls})
    spelt = strings([str(cell).encode() for cell in mixed])
    requests = [
        (ROWS, {"rows": list(zip(plain, calls, strict=True))}, JSON),
        (ROWS, {"rows": list(zip(mixed, map(float, calls), strict=True))}, JSON),
        (ROWS, frame.to_csv(index=False).encode(), {"content-type": "text/csv"}),
        (V2, {"inputs": [tensor("tier", [50], "BYTES", mixed), tensor("calls", [50], "FP64", calls)]}, JSON),
        (V2, *binary(("tier", [50], "BYTES", spelt), ("calls", [50], "UINT8", bytes(calls)))),
        (SELDON, {"data": {"ndarray": frame.to_numpy().tolist()}}, JSON),
        (ROWS, {"rows": list(zip(["gold", "02", "02", "02", "1"] * 10, calls, strict=True))}, JSON),
    ]
    for route, body, headers in requests:
        post(service, route, "cases", body, headers).raise_for_status()
    *same, other = (window["score"] for window in latest(service, "cases", len(requests)))
    assert same == pytest.approx([same[0]] * len(same), rel=1e-4)
    assert other != pytest.approx(same[0], rel=1e-2)


def test_calls_of_three_in_words_is_refused_by_name_in_every_format(service):
    formats = every_format(pd.DataFrame({"tier": ["gold"] * 9, "calls": ["3.0"] * 8 + ["three"]}))
    before = service.get("cases")
    for name, (route, body, headers) in formats.items():
        assert "row 8, column 'calls'" in post(service, route, "cases", body, headers).text, name
    after = service.get("cases")
    assert after["rejected_requests_total"] == before["rejected_requests_total"] + len(formats)
    assert (after["rows_total"], after["last_rejected"]["column"]) == (before["rows_total"], "calls")


def test_a_bare_row_with_a_field_called_data_is_no_seldon_message(service):
    assert post(service, EVENTS, "fuzzed", ROW | {"data": {"page": 3}}, LOGGED).json() == {"accepted": 1}


def test_a_row_of_63_values_is_refused_alone(service):
    rows = np.random.default_rng(1).normal(size=(50, 64))
    padding = -rows_total(service, "wide") % 50
    post(service, ROWS, "wide", npy(rows[:padding])).raise_for_status()
    bodies = npy(rows), {"rows": rows[:20].tolist()}, {"rows": [rows[0, :63].tolist()]}, {"rows": rows[20:].tolist()}
    assert [post(service, ROWS, "wide", body).status_code for body in bodies] == [202, 202, 422, 202]
    whole, interrupted = latest(service, "wide", 2)
    assert (interrupted["rows"], interrupted["score"]) == (50, pytest.approx(whole["score"], rel=1e-4))


@pytest.mark.parametrize("shape", [[1, 4], [4]])
def test_a_tensor_with_or_without_an_axis_for_its_rows_is_one_row(service, shape):
    before, values = rows_total(service, "four"), [1.5, -2.0, 0.0, 0.25]
    post(service, V2, "four", {"inputs": [tensor("x", shape, "FP32", values)]}).raise_for_status()
    post(service, V2, "four", *binary(("x", shape, "FP32", np.array(values, "<f4").tobytes()))).raise_for_status()
    post(service, SELDON, "four", {"data": {"tensor": {"shape": shape, "values": values}}}).raise_for_status()
    post(service, ROWS, "four", npy(np.reshape(values, shape))).raise_for_status()
    assert rows_total(service, "four") == before + 4


def test_a_learning_monitor_takes_every_format(service):
    service.http.post("/v1/monitors/pupil/learn", json={"rows": 5000}).raise_for_status()
    formats = every_format(pd.DataFrame([ROW] * 8))
    for name, (route, body, headers) in formats.items():
        assert post(service, route, "pupil", body, headers).is_success, name
    assert rows_total(service, "pupil") == 8 * len(formats)
    assert service.http.get("/v2/models/pupil").json()["inputs"] == []
    swelling = {"columns": [f"{i:01000}" for i in range(100)], "data": [[0] * 100] * 400}
    assert post(service, MLFLOW, "pupil", {"dataframe_split": swelling}).status_code == 413
