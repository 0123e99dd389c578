"""Labels reach a live service on a Redis cluster, by each way of sending them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from latentwatch.backtest import replay
from latentwatch.cli.send import Sent, send_batch, send_file
from latentwatch.core.errors import LatentwatchError
from latentwatch.service.runtime.harness import LocalReceiver, LocalService, wait_for
from latentwatch_client import Client
from support.labels import WINDOW, loan_reference, loans
from support.pages import example
from support.samples import records
from support.servers import redis_cluster
from support.serving import cheap_reference, gauges, metric

TOKEN, ADMIN = "ingest-token-0123456789", "admin-token-0123456789"
NAMES = "loans", "story", "numbers", "refused", "seldon", "client", "files", "nightly", "refit", "brief"


@pytest.fixture(scope="module")
def reference():
    return loan_reference()


@pytest.fixture(scope="module")
def receiver():
    with LocalReceiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def service(tmp_path_factory, reference, receiver):
    folder = tmp_path_factory.mktemp("labels")
    for name in NAMES:
        reference.save(folder / "models" / name)
    cheap_reference(gauges(500, 0)).save(folder / "models" / "plain")
    (config := folder / "serve.toml").write_text('[monitors.brief]\nkeep_predictions_for = "1s"\n')
    options = f"--ingest-token={TOKEN}", f"--admin-token={ADMIN}", f"--webhook={receiver.url}", f"--config={config}"
    with (
        redis_cluster(folder) as (url, _),
        LocalService(folder / "models", folder / "state", f"--redis={url}", *options) as service,
    ):
        service.http.headers["authorization"] = f"Bearer {ADMIN}"
        yield service


def post(service, name, route, body, **headers):
    return service.http.post(
        f"/v1/monitors/{name}/{route}", json=body, headers={"authorization": f"Bearer {TOKEN}"} | headers
    )


def send(service, name, rows, **options):
    return send_file(service.url, name, rows, TOKEN, **options)


def counts(service, name, queued=0):
    """The counts that are not zero, once the scorer has done what it can."""
    service.settled(name)
    wait_for(lambda: service.get(name)["labels"]["queued"] == queued, "the labels")
    found = service.get(name)["labels"]
    return {key: found[key] for key in ("matched", "repeated", "corrected", "sampled_out", "unmatched") if found[key]}


def accuracy(service, name):
    return service.get(name)["quality"]["measured"]["performance"]["accuracy"]["estimate"]


def true_accuracy(frame):
    return pytest.approx(((frame["score"] >= 0.5) == (frame["late"] == "yes")).mean())


def test_the_examples_of_the_manual_run(service, tmp_path):
    (frame := loans(2 * WINDOW, 1)).drop(columns="late").to_csv(tmp_path / "scored.csv", index=False)
    frame[["loan_id", "late"]].to_csv(tmp_path / "outcomes.csv", index=False)
    (tmp_path / ".curlrc").write_text(f'header = "Authorization: Bearer {TOKEN}"\nnoproxy = "*"\n')
    variables = {"LATENTWATCH_URL": service.url, "LATENTWATCH_TOKEN": TOKEN, "CURL_HOME": str(tmp_path)}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": os.environ | variables, "text": True}
    said = subprocess.check_output(["sh", "-ec", example("labels.md", "sh")], **options)
    assert said.splitlines() == ["Sent 200 rows to loans.", "Sent 200 labels to loans.", '{"accepted":2}']
    subprocess.check_output([sys.executable, "-c", example("labels.md", "python")], **options)
    assert counts(service, "loans", queued=1) == {"matched": 200, "unmatched": 2}
    assert accuracy(service, "loans") == true_accuracy(frame)


def test_late_labels_alone_open_an_incident_that_reaches_receivers_and_prometheus(service, receiver, reference):
    frame = pd.concat([loans(500, 1), loans(1500, 2, wrong=0.4)], ignore_index=True)
    assert send(service, "story", frame.drop(columns="late")) == Sent(rows=2000)
    assert service.settled("story")["state"] == "ok"
    assert metric(service, "quality", monitor="story", source="measured") is None
    assert send(service, "story", frame, only_labels=True) == Sent(labels=2000)
    assert counts(service, "story") == {"matched": 2000}

    status, (checked,) = service.get("story"), replay(reference, frame).incidents
    assert (status["state"], status["incident"]["kind"]) == ("alarm", "performance")
    wait_for(lambda: any(event["data"]["monitor"] == "story" for event in receiver.events), "the webhook", 60)
    (event,) = [event for event in receiver.events if event["data"]["monitor"] == "story"]
    assert (event["type"], event["data"]["kind"]) == ("drift.started", "performance")
    assert event["data"]["summary"] == status["incident"]["summary"] == checked.summary
    assert service.get("story", "/quality")["measured"] == [status["quality"]["measured"]]
    assert service.http.get("/", params={"monitor": "story"}).is_success

    def value(name, **labels):
        return metric(service, name, monitor="story", **labels)

    measured, estimated = ({"metric": "accuracy", "source": source} for source in ("measured", "estimated"))
    assert value("quality", **measured) == true_accuracy(frame)
    assert value("quality", **estimated) == status["latest"]["performance"]["accuracy"]["estimate"]
    assert value("quality_high", **measured) < value("quality", metric="accuracy", source="reference")
    assert (value("alarm"), value("incident_info", kind="performance"), value("labels_total", outcome="matched")) == (
        1,
        1,
        2000,
    )
    assert (metric(service, "quality", monitor="plain"), service.get("plain")["labels"]) == (None, None)


def test_a_number_and_its_text_are_one_id(service):
    rows = records(loans(WINDOW, 1)[["debt", "score"]])
    post(service, "numbers", "labels", {"ids": ["7", 8, 9.0, "010"], "labels": ["yes"] * 4})
    post(service, "numbers", "rows", {"rows": rows, "ids": [7, "8", "9", 10, 11.0, *range(12, 107)]})
    for _ in range(2):
        reply = post(
            service,
            "numbers",
            "labels",
            {"ids": [11, 7, "8"], "labels": ["no", "YES", None]},
            **{"idempotency-key": "a"},
        )
        assert (reply.status_code, reply.json()) == (202, {"accepted": 3})
    assert counts(service, "numbers") == {"matched": 4, "repeated": 1, "corrected": 1, "unmatched": 1}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"ids": ["a", "b"], "labels": ["yes", "maybe"]}, "row 1, column 'late': expected 'no' or 'yes', got 'maybe'"),
        ({"ids": ["a", "b"], "labels": ["yes"]}, "there are 2 ids and 1 labels"),
        ({"ids": ["a", None], "labels": ["yes", "no"]}, "row 1: a label needs the id of its row"),
        ({"ids": ["a"], "labels": [["yes"]]}, "a label must be text"),
        ({"ids": [{"a": 1}], "labels": ["yes"]}, "an id must be text or a number"),
        ({"labels": ["yes"]}, 'expected {"ids": [...], "labels": [...]}'),
        (["yes"], "must be a JSON object"),
        ({"ids": ["x" * 99] * 6000, "labels": ["yes"] * 5999 + [3]}, "row 5999"),
    ],
)
def test_a_bad_request_is_refused_whole(service, body, words):
    reply = post(service, "refused", "labels", body)
    assert (reply.status_code, words in reply.json()["error"]) == (422, True), reply.text
    assert service.get("refused")["labels"]["received"] == 0


def test_a_monitor_without_a_model_says_how_to_get_one_but_ignores_events(service):
    reply = post(service, "plain", "labels", body := {"ids": ["a"], "labels": [1]})
    assert (reply.status_code, "--prediction and --label" in reply.json()["error"]) == (409, True)
    assert post(service, "plain", "events", body, **{"ce-type": "io.seldon.serving.feedback"}).json() == {"accepted": 0}


def test_seldons_feedback_finds_the_rows_of_its_request(service):
    frame, event = loans(WINDOW, 1), {"ce-type": "io.seldon.serving.feedback"}
    parts = {"a": frame[:1], "b": frame[1:40], "c": frame[40:70], "d": frame[70:]}
    for puid, part in parts.items():
        data = {"names": ["debt", "score"], "ndarray": part[["debt", "score"]].to_numpy().tolist()}
        assert post(service, "seldon", "api/v1.0/predictions", {"meta": {"puid": puid}, "data": data}).is_success
    late = {puid: part["late"].tolist() for puid, part in parts.items()}
    one_hot = {
        "shape": [39, 2],
        "values": np.ravel([[one == "yes", one == "no"] for one in late["b"]]).astype(float).tolist(),
    }
    structured = {"specversion": "1.0", "id": "1", "source": "s", "type": event["ce-type"], "requestid": "d"}
    for route, body, headers in [
        ("api/v1.0/feedback", {"response": {"meta": {"puid": "a"}}, "truth": {"data": {"ndarray": [late["a"]]}}}, {}),
        ("api/v1.0/feedback", {"truth": {"data": {"names": ["yes", "no"], "tensor": one_hot}}}, {"seldon-puid": "b"}),
        ("api/v1.0/feedback", {"reward": 1}, {}),
        ("events", {"truth": {"data": {"ndarray": late["c"]}}}, event | {"ce-requestid": "c"}),
        (
            "events",
            structured | {"data": {"truth": {"data": {"ndarray": late["d"]}}}},
            {"content-type": "application/cloudevents+json"},
        ),
    ]:
        assert post(service, "seldon", route, body, **headers).is_success
    assert (counts(service, "seldon"), accuracy(service, "seldon")) == ({"matched": WINDOW}, true_accuracy(frame))
    refusal = post(service, "seldon", "api/v1.0/feedback", {"truth": {"data": {"ndarray": ["yes"]}}})
    assert (refusal.status_code, "names no request" in refusal.json()["status"]["info"]) == (400, True)


def test_the_client_keeps_each_label_with_its_row_and_drops_only_bad_ones(service):
    frame = loans(WINDOW, 1)
    with Client("client", service.url, token=TOKEN) as client:
        for place, (debt, score, late) in enumerate(frame[["debt", "score", "late"]].to_numpy()):
            client.log({"debt": debt, "score": score}, id=np.int64(place % 30))
            client.log_label(place % 30, np.str_(late))
        client.log_labels(pd.Series(["x", "y", "z"]), np.array(["yes", "maybe", "no"]))
        client.log_labels(["x"], [])
        client.log_label(None, "yes")
        client.log_label("x", ["yes"])
        assert client.flush(120)
        assert (client.stats().sent, client.stats().dropped) == (202, {"refused": 1, "unreadable": 3})
    assert counts(service, "client") == {"matched": WINDOW, "unmatched": 2}
    assert accuracy(service, "client") == true_accuracy(frame)


def test_send_gives_each_row_of_a_file_its_own_label_whatever_its_ids(service, tmp_path):
    frame, path = loans(4 * WINDOW, 1), tmp_path / "rows.csv"
    frame.loc[:9, "late"] = None
    for part in (
        frame[:100].drop(columns="loan_id"),
        frame[100:200].drop(columns="loan_id"),
        frame[200:300].assign(loan_id=[1, 2, None, 3] * 25),
    ):
        part.to_csv(path, index=False)
        assert send(service, "files", path) == Sent(rows=100, labels=part["late"].count())
    (last := frame[300:].assign(loan_id=[f"{n:05}" for n in range(100)])).to_csv(path, index=False)
    send(service, "files", last.drop(columns="late"))
    last.rename(columns={"loan_id": "ID", "late": "label"})[["label", "ID"]].to_csv(path, index=False)
    assert send(service, "files", path) == Sent(labels=100)
    assert (counts(service, "files"), accuracy(service, "files")) == ({"matched": 390}, true_accuracy(frame[10:]))

    frame.loc[250, "late"] = "maybe"
    with pytest.raises(LatentwatchError, match=r"row 250.*'maybe'; 0 rows were accepted"):
        send(service, "files", frame)
    with pytest.raises(LatentwatchError, match="needs a column 'loan_id' or 'id' and a column 'late' or 'label'"):
        send(service, "files", frame[["debt", "late"]], only_labels=True)


def test_a_batch_gets_its_labels_at_once_or_later(service):
    frame = loans(900, 1)
    assert send_batch(service.url, "nightly", frame[:450], TOKEN) == Sent(rows=450, labels=450)
    send_batch(service.url, "nightly", frame[450:].drop(columns="late"), TOKEN)
    send(service, "nightly", frame[450:][["loan_id", "late"]])
    assert (counts(service, "nightly"), accuracy(service, "nightly")) == ({"matched": 900}, true_accuracy(frame))


def test_a_monitor_has_its_own_retention(service):
    send(service, "brief", (frame := loans(WINDOW, 1)).drop(columns="late"))
    closed = service.settled("brief")["latest"]["time"]
    wait_for(lambda: pd.Timestamp.now("UTC").timestamp() > closed + 1, "the retention to pass")
    send(service, "brief", frame, only_labels=True)
    assert (counts(service, "brief"), service.get("brief")["labels"]["kept_predictions"]) == ({"unmatched": WINDOW}, 0)


def test_a_refit_keeps_the_predictions_and_the_incident(service):
    frame = loans(3000, 1, wrong=0.5)
    send(service, "refit", frame.assign(late=frame["late"].where(frame.index < 1000)))
    assert counts(service, "refit") == {"matched": 1000}
    before = service.get("refit")
    assert service.get("refit", "/refit")["incidents"] == []
    assert service.http.post("/v1/monitors/refit/refit", json={"rows": 2000}).is_success
    wait_for(lambda: service.get("refit")["change"]["state"] in ("done", "failed"), "the refit")
    send(service, "refit", frame[1000:], only_labels=True)
    assert counts(service, "refit") == {"matched": 3000}
    after = service.get("refit")
    assert (after["reference"] != before["reference"], after["incidents"]) == (True, [before["incident"]])
