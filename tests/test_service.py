"""The real service, with its scorer, Redis and Prometheus, over HTTP."""

import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from latentwatch.api.ingest.limits import MAX_BODY_BYTES
from latentwatch.backtest import replay
from latentwatch.runtime.embedded import private_redis
from latentwatch.runtime.local import LocalService, Receiver, free_port, wait_for
from samples import WINDOW, broken_customers, customers, records

GOOD = records(customers(1, seed=9))[0]


def post(service, name, frame):
    reply = service.http.post(f"/v1/monitors/{name}/rows", json={"rows": records(frame)})
    assert (reply.status_code, reply.json()) == (202, {"accepted": len(frame)})


def metric(service, name, **labels):
    samples = (
        s for family in text_string_to_metric_families(service.http.get("/metrics").text) for s in family.samples
    )
    return next(
        (s.value for s in samples if s.name == f"latentwatch_{name}" and labels.items() <= s.labels.items()),
        None,
    )


def children(service):
    """The process ids of the service's own children, by role."""
    listing = subprocess.check_output(["ps", "-Aww", "-o", "pid=,ppid=,args="], text=True)
    rows = (line.split(None, 2) for line in listing.splitlines())
    return {
        "scorer" if "scorer" in args else "redis": int(pid)
        for pid, parent, args in rows
        if int(parent) == service.child.process.pid
    }


def is_gone(pid):
    return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()[:1] in (
        "",
        "Z",
    )


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def service(tmp_path_factory, models, receiver):
    """Each test has a monitor of its own."""
    folder = tmp_path_factory.mktemp("service")
    for name in "story", "strict", "crowd", "scraped", "future":
        shutil.copytree(models / "churn", folder / "models" / name)
    (folder / "models" / "future" / "manifest.json").write_text('{"format_version": 99}')
    dead = f"http://127.0.0.1:{free_port()}/"
    with LocalService(folder / "models", folder / "state", f"--webhook={dead}", f"--webhook={receiver.url}") as service:
        yield service


def test_one_episode_gives_one_incident_and_the_verdicts_of_check(service, receiver, churn):
    assert service.get("story")["state"] == "waiting"
    assert metric(service, "drift_score", monitor="story") is None
    parts = [
        customers(5 * WINDOW, seed=1),
        broken_customers(6 * WINDOW, seed=2),
        customers(12 * WINDOW, seed=3),
    ]
    for rows, state in zip(parts, ["ok", "alarm", "ok"], strict=True):
        for start, stop in (0, 1), (1, 38), (38, 341), (341, None):
            post(service, "story", rows[start:stop])
        assert service.settled("story")["state"] == state
        assert metric(service, "alarm", monitor="story") == (state == "alarm")

    served = service.get("story", "/windows?limit=1000")["windows"][::-1]
    offline = replay(churn, [row for part in parts for row in records(part)])
    assert [(w["window"], w["rows"], w["drift"], w["alarm"]) for w in served] == [
        (w["window"], w["rows"], w["drift"], w["alarm"]) for w in offline.window_documents()
    ]
    assert [w["score"] for w in served] == pytest.approx([w.verdict.score for w in offline.windows], abs=0.02)
    (incident,) = service.get("story", "/incidents")["incidents"]
    assert incident["state"] == "resolved"
    assert 5 <= incident["opened_window"] <= 6

    started, resolved = receiver.event(0), receiver.event(1)
    assert [event["type"] for event in receiver.events] == ["drift.started", "drift.resolved"]
    assert started["data"]["incident"] == resolved["data"]["incident"] == incident["id"]
    assert (started["data"]["monitor"], started["data"]["features"][0]["name"]) == ("story", "age")
    assert started["data"]["unusual_rows"][0]["id"].startswith("r2-")


@pytest.mark.parametrize(
    ("body", "status", "place"),
    [
        ({"rows": [GOOD, GOOD | {"age": "three"}]}, 422, {"row": 1, "column": "age"}),
        ({"rows": [GOOD, {"age": 3}]}, 422, {"row": 1, "column": "score"}),
        ({"rows": [GOOD, [1, 2, 3]]}, 422, {"row": 1, "column": "weight"}),
        ({"rows": [GOOD], "ids": ["a", "b"]}, 422, {}),
        ([GOOD], 422, {}),
        (b'{"rows": [{"age": 4', 400, {}),
        (b'{"rows": [["\\ud800"]]}', 400, {}),
        pytest.param(b"[" * 100_000, 400, {}, id="deep"),
        pytest.param(b" " * (MAX_BODY_BYTES + 1), 413, {}, id="large"),
    ],
)
def test_a_bad_request_is_named_counted_and_stores_nothing(service, body, status, place):
    before = service.get("strict")
    reply = service.http.post("/v1/monitors/strict/rows", content=body if isinstance(body, bytes) else json.dumps(body))
    refusal = reply.json()
    assert refusal.pop("error")
    assert (reply.status_code, refusal) == (status, place)
    assert service.get("strict")["rows_total"] == before["rows_total"]
    assert metric(service, "rejected_requests_total", monitor="strict") == before["rejected_requests_total"] + 1


def test_missing_values_new_categories_and_extra_columns_are_no_errors(service):
    rows = [GOOD | {"age": None, "score": float("nan"), "plan": "new", "colour": "red"}]
    assert service.http.post("/v1/monitors/strict/rows", content=json.dumps({"rows": rows})).status_code == 202
    assert service.get("strict")["last_extra_columns"]["columns"] == ["colour"]


def test_unknown_monitors_share_one_counter(service):
    for name in "nope", "nada":
        assert service.http.post(f"/v1/monitors/{name}/rows", json={"rows": []}).status_code == 404
    assert metric(service, "rejected_requests_total", monitor="(unknown)") == 2


@pytest.mark.parametrize("headers", [{"origin": "http://page.example"}, {"host": "page.example"}])
def test_a_web_page_cannot_use_the_service(service, headers):
    assert service.http.post("/v1/monitors/strict/rows", json={"rows": [GOOD]}, headers=headers).status_code == 403
    assert service.http.get("/v1/monitors", headers=headers).status_code == 403


def test_a_future_reference_is_reported_while_the_others_serve(service):
    listing = service.http.get("/v1/monitors").json()
    assert len(listing["monitors"]) == 4
    assert "format version 99" in listing["broken"][0]["error"]
    assert metric(service, "reference_up", monitor="future") == 0


def test_concurrent_requests_good_and_bad_lose_no_row(service):
    rows = records(customers(250, seed=4))
    bodies = [{"rows": [one]} for row in rows for one in (row, [1])]
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda body: service.http.post("/v1/monitors/crowd/rows", json=body), bodies))
    assert [reply.status_code for reply in replies] == [202, 422] * 250
    status = service.settled("crowd")
    assert (status["rows_total"], status["windows_total"], status["pending_rows"]) == (250, 2, 50)


def test_the_api_process_has_no_torch(service):
    maps = Path(f"/proc/{service.child.process.pid}/maps")
    if not maps.exists():
        pytest.skip("needs /proc")
    assert "libtorch" not in maps.read_text()
    assert "/v1/monitors/{name}/rows" in service.http.get("/openapi.json").json()["paths"]


@pytest.mark.parametrize("death", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_keeps_the_open_window_the_incident_and_the_undelivered_page(models, tmp_path, death):
    with Receiver() as receiver:
        receiver.status = 500
        with LocalService(models, tmp_path, f"--webhook={receiver.url}") as service:
            post(service, "churn", broken_customers(3 * WINDOW + 40, seed=6))
            before, pids = service.settled("churn"), children(service)
            wait_for(lambda: len(receiver.attempts) >= 2, "a retry")
            service.child.process.send_signal(death)
            assert service.child.process.wait(30) == (0 if death == signal.SIGTERM else -death)
            wait_for(lambda: all(map(is_gone, pids.values())), "the children to stop", 30)
        receiver.status = 204
        with LocalService(models, tmp_path, f"--webhook={receiver.url}") as service:
            assert service.get("churn") == before
            assert (before["state"], before["pending_rows"], len(pids)) == ("alarm", 40, 2)
            post(service, "churn", customers(10 * WINDOW - 40, seed=7))
            assert service.settled("churn")["windows_total"] == 13
            assert receiver.event(1)["type"] == "drift.resolved"
            assert len(receiver.events) == len(set(receiver.attempts)) == 2


def test_killed_children_come_back_with_every_acknowledged_row(models, tmp_path):
    with LocalService(models, tmp_path) as service:
        post(service, "churn", customers(WINDOW + 30, seed=8))
        for pid in children(service).values():
            os.kill(pid, signal.SIGKILL)
        wait_for(service.is_ready, "Redis")
        post(service, "churn", customers(70, seed=9))
        assert [service.settled("churn")[field] for field in ("rows_total", "windows_total")] == [200, 2]


def test_old_windows_close_by_themselves_and_an_outage_is_shown(models, tmp_path):
    with (
        private_redis(tmp_path / "own") as (url, redis),
        LocalService(models, tmp_path / "unused", f"--redis={url}", "--max-window-age=0.3s") as service,
    ):
        for count, rows in enumerate([1, 8], 1):
            post(service, "churn", customers(rows, seed=rows))
            wait_for(lambda count=count: service.get("churn")["windows_total"] == count, "the window to close")
        wait_for(lambda: service.get("churn")["state"] == "stale", "silence to show")
        assert [(w["rows"], w["status"]) for w in service.get("churn", "/windows")["windows"]] == [
            (8, "judged"),
            (1, "too_small"),
        ]
        assert not (tmp_path / "unused").exists()

        redis.__exit__()
        reply = service.http.post("/v1/monitors/churn/rows", json={"rows": [GOOD]})
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        assert [service.http.get(route).status_code for route in ("/healthz", "/readyz")] == [200, 503]
        assert (metric(service, "redis_up"), metric(service, "alarm")) == (0, None)
        redis.__enter__()
        wait_for(service.is_ready, "recovery")
        assert service.get("churn")["rows_total"] == 9
