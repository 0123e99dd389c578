"""The real service, with its scorer, over HTTP: on its private Redis, and on a cluster of three nodes."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from latentwatch.backtest import replay
from latentwatch.service.ingest.limits import MAX_BODY_BYTES
from latentwatch.service.runtime.harness import LocalReceiver, LocalService, free_port
from support.samples import WINDOW, broken_customers, customers, records
from support.servers import redis_cluster
from support.serving import metric, post, post_apart

GOOD = records(customers(1, seed=9))[0]


@pytest.fixture(scope="module", params=["private", "cluster"])
def parts(request, tmp_path_factory, models):
    """Each test has a monitor of its own. Between them, the names reach all three nodes of the cluster."""
    folder = tmp_path_factory.mktemp("service")
    for name in "story", "strict", "crowd", "feed", "retried", "future":
        shutil.copytree(models / "churn", folder / "models" / name)
    (folder / "models" / "future" / "manifest.json").write_text('{"format_version": 99}')
    with ExitStack() as stack:
        receiver = stack.enter_context(LocalReceiver())
        options = [f"--webhook=http://127.0.0.1:{free_port()}/", f"--webhook={receiver.url}"]
        if request.param == "cluster":
            options.append(f"--redis={stack.enter_context(redis_cluster(folder))[0]}")
        yield stack.enter_context(LocalService(folder / "models", folder / "state", *options)), receiver


@pytest.fixture
def service(parts):
    return parts[0]


@pytest.fixture
def receiver(parts):
    return parts[1]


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
        ({"rows": 3}, 422, {}),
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
    error = refusal.pop("error")
    assert error.endswith(refusal.pop("problem")) if "row" in place else error
    assert (reply.status_code, refusal) == (status, place)
    assert service.get("strict")["rows_total"] == before["rows_total"]
    assert metric(service, "rejected_requests_total", monitor="strict") == before["rejected_requests_total"] + 1


def test_missing_values_new_categories_and_extra_columns_are_no_errors(service):
    rows = [GOOD | {"age": None, "score": float("nan"), "plan": "new", "colour": "red"}]
    assert service.http.post("/v1/monitors/strict/rows", content=json.dumps({"rows": rows})).status_code == 202
    assert service.get("strict")["last_extra_columns"]["columns"] == ["colour"]


@pytest.mark.parametrize(
    ("row", "requests", "kind", "named"),
    [
        ({name: GOOD[name] for name in GOOD if name != "height"}, 1, "missing_column", "'height'"),
        (GOOD | {"colour": "red"}, 1, "extra_columns", "'colour'"),
        (GOOD | {"age": "three"}, 5, "refused_requests", "'age'"),
    ],
)
def test_a_schema_break_is_loud_until_it_is_fixed(service, row, requests, kind, named):
    post(service, "feed", customers(WINDOW, seed=1))
    for _ in range(requests):
        assert service.settled("feed")["state"] == "ok"
        service.http.post("/v1/monitors/feed/rows", json={"rows": [row]})
    status = service.get("feed")
    (problem,) = status["problems"]
    assert (status["state"], problem["kind"], named in problem["message"]) == ("degraded", kind, True)
    assert metric(service, "problem", monitor="feed", kind=kind) == 1
    post(service, "feed", customers(1, seed=2))
    assert (service.get("feed")["state"], metric(service, "problem", monitor="feed", kind=kind)) == ("ok", None)


def test_a_retried_request_counts_once(service):
    def send(key):
        return post_apart(service, "/v1/monitors/retried/rows", json={"rows": [GOOD]}, headers={"idempotency-key": key})

    with ThreadPoolExecutor(8) as pool:
        assert {reply.text for reply in pool.map(send, "aaaabbbb" * 3)} == {'{"accepted":1}'}
    assert [service.get("retried")[field] for field in ("rows_total", "duplicate_requests_total")] == [2, 22]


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
    assert len(listing["monitors"]) == 5
    assert "format version 99" in listing["broken"][0]["error"]
    assert metric(service, "reference_up", monitor="future") == 0


def test_concurrent_requests_good_and_bad_lose_no_row(service):
    rows = records(customers(250, seed=4))
    bodies = [{"rows": [one]} for row in rows for one in (row, [1])]
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda body: post_apart(service, "/v1/monitors/crowd/rows", json=body), bodies))
    assert [reply.status_code for reply in replies] == [202, 422] * 250
    status = service.settled("crowd")
    assert (status["rows_total"], status["windows_total"], status["pending_rows"]) == (250, 2, 50)


def test_the_api_process_has_no_torch(service):
    maps = Path(f"/proc/{service.child.process.pid}/maps")
    if not maps.exists():
        pytest.skip("needs /proc")
    assert "libtorch" not in maps.read_text()
    assert "/v1/monitors/{name}/rows" in service.http.get("/openapi.json").json()["paths"]
