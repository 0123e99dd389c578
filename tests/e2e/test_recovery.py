"""Deaths, outages and replicas."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest
import redis
from redis.crc import key_slot

from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.runtime.harness import LocalReceiver, LocalService, wait_for
from latentwatch.service.store.connection import key
from support.samples import records
from support.servers import has_ended, redis_cluster
from support.serving import SMALL, cheap_reference, gauges, metric, post, verdicts


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    cheap_reference(gauges(2000, 0)).save(folder / "pump")
    cheap_reference(gauges(2000, 0), window=200).save(folder / "tank")
    return folder


def offer(service, rows=1, name="pump"):
    return service.http.post(f"/v1/monitors/{name}/rows", json={"rows": records(gauges(rows, 1))})


def first_drift(receiver):
    """Wait for the first drift event, and return its data. On a slow machine, a problem may be told before it."""

    def found():
        return next((event["data"] for event in receiver.events if event["type"].startswith("drift")), None)

    wait_for(found, "the webhook")
    return found()


def test_restarts_keep_the_open_window_the_incident_and_the_undelivered_page(models, tmp_path):
    with LocalReceiver() as receiver:
        receiver.status, before = 500, None
        for death, workers in (signal.SIGTERM, 1), (signal.SIGKILL, 2):
            with LocalService(models, tmp_path, f"--webhook={receiver.url}", f"--workers={workers}") as service:
                if before is None:
                    post(service, "pump", gauges(5 * SMALL + 7, 6, shift=9))
                    before = service.settled("pump")
                    wait_for(lambda: len(receiver.attempts) >= 2, "a retry")
                pids = service.pids()
                assert {path.stat().st_mode & 0o077 for path in tmp_path.glob("redis/**/*") if path.name != "lock"} == {
                    0
                }
                assert (service.get("pump"), len(pids)) == (before, 2 * workers)
                service.child.process.send_signal(death)
                assert service.child.process.wait(60) == (0 if death == signal.SIGTERM else -death)
                wait_for(lambda pids=pids: all(map(has_ended, pids)), "the children to stop", 60)
        receiver.status = 204
        with LocalService(models, tmp_path, f"--webhook={receiver.url}") as service:
            assert (service.get("pump"), before["state"], before["pending_rows"]) == (before, "alarm", 7)
            # A message that is cut off before it is recorded may rightly be repeated.
            wait_for(lambda: metric(service, "deliveries_total", monitor="pump", outcome="delivered"), "the page")
            for pid in service.pids():
                os.kill(pid, signal.SIGKILL)
            wait_for(service.is_ready, "Redis")
            post(service, "pump", gauges(30 * SMALL - 7, 7))
            assert service.settled("pump")["windows_total"] == 35
            assert receiver.event(1)["type"] == "drift.resolved"
            assert len(receiver.events) == len(set(receiver.attempts)) == 2


@pytest.fixture(scope="module")
def receiver():
    with LocalReceiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def shared(models, receiver, tmp_path_factory):
    """A service on a Redis that is not its own; that Redis's process, a client of it, and its URL."""
    folder = tmp_path_factory.mktemp("shared")
    with (
        private_redis(folder / "own") as (url, server),
        LocalService(
            models, folder / "unused", f"--redis={url}", "--max-window-age=0.5s", f"--webhook={receiver.url}"
        ) as service,
        redis.Redis.from_url(url, protocol=2) as client,
    ):
        assert not (folder / "unused").exists()
        yield service, server, client, url


def test_old_windows_close_by_themselves_at_their_true_size(shared):
    service = shared[0]
    for count, rows in enumerate([2, 8, 120], 1):
        post(service, "tank", gauges(rows, rows))
        wait_for(lambda count=count: service.get("tank")["windows_total"] == count, "the window to close")
    wait_for(lambda: service.get("tank")["state"] == "stale", "silence to show")
    closed = verdicts(service, "tank")
    assert [(w["rows"], w["status"]) for w in closed] == [(2, "judged"), (8, "judged"), (120, "judged")]
    assert all(0 < window["p_value"] <= 1 for window in closed)


def test_an_outage_is_shown_and_passes(shared):
    service, server, *_ = shared
    post(service, "pump", gauges(9, 0))
    before = service.get("pump")["rows_total"]
    server.__exit__()
    reply = offer(service)
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert [service.http.get(route).status_code for route in ("/healthz", "/readyz")] == [200, 503]
    assert [metric(service, name) for name in ("redis_up", "alarm", "unavailable_requests_total")] == [0, None, 1]
    server.__enter__()
    wait_for(service.is_ready, "recovery")
    assert service.get("pump")["rows_total"] == before


def test_a_redis_that_hangs_gives_a_503_and_the_retry_counts_once(shared):
    service, server, *_ = shared
    post(service, "pump", gauges(1, 0))
    before = service.get("pump")["rows_total"]
    request = {"url": "/v1/monitors/pump/rows", "json": {"rows": [[0, 0]]}, "headers": {"idempotency-key": "once"}}
    server.process.send_signal(signal.SIGSTOP)
    try:
        assert service.http.post(**request).status_code == 503
    finally:
        server.process.send_signal(signal.SIGCONT)
    wait_for(lambda: service.http.post(**request).is_success, "the retry")
    assert service.get("pump")["rows_total"] == before + 1


def test_a_full_redis_refuses_rows_but_scores_its_backlog_and_makes_room(shared, receiver):
    service, _, client, _ = shared
    (scorer,) = service.pids("scorer")
    os.kill(scorer, signal.SIGSTOP)
    try:
        post(service, "tank", gauges(4000, 2, shift=9))
        client.config_set("maxmemory", 1)
        reply = offer(service)
        assert (reply.status_code, reply.headers["retry-after"], "full" in reply.text) == (503, "1", True)
        assert (service.http.get("/readyz").json(), metric(service, "redis_full")) == ({"error": "Redis is full"}, 1)
        os.kill(scorer, signal.SIGCONT)
        assert service.settled("tank")["incident"]["id"] == first_drift(receiver)["incident"]
        wait_for(lambda: service.get("tank")["kept_rows"] == 0, "the kept rows to make way")
    finally:
        os.kill(scorer, signal.SIGCONT)
        client.config_set("maxmemory", 0)
    assert offer(service).status_code == 202


def test_a_replica_whose_rows_redis_refuses_is_not_ready(shared):
    service, _, client, _ = shared
    wait_for(service.is_ready, "the service")
    client.set(broken := key("pump", "keys"), "not a sorted set")
    request = {"url": "/v1/monitors/pump/rows", "json": {"rows": [[0, 0]]}, "headers": {"idempotency-key": "new"}}
    try:
        assert service.http.post(**request).status_code == 503
        assert service.http.get("/readyz").json() == {"error": "Redis refuses writes"}
    finally:
        client.delete(broken)
    assert (service.http.post(**request).status_code, service.is_ready()) == (202, True)


def test_a_flushed_redis_starts_again_from_nothing(shared):
    service, _, client, _ = shared
    client.flushall()
    client.script_flush()
    post(service, "pump", gauges(2 * SMALL, 3))
    assert [window["window"] for window in verdicts(service, "pump")] == [0, 1]


def test_three_replicas_share_the_rows_while_one_is_killed(shared, models, tmp_path):
    service, _, client, url = shared
    client.flushall()
    rows = gauges(3000, 4, shift=3)
    with ExitStack() as stack:
        replicas = [
            stack.enter_context(LocalService(models, tmp_path, f"--redis={url}", "--role=api")) for _ in range(3)
        ]
        assert [replica.pids() for replica in replicas] == [[]] * 3
        for turn, start in enumerate(range(0, 3000, 200)):  # whole windows, since here they age quickly
            if turn == 7:
                replicas[2].child.process.kill()
                replicas[2].child.process.wait()
            try:
                post(replicas[turn % 3], "tank", rows[start : start + 200])
            except httpx.TransportError:
                post(replicas[0], "tank", rows[start : start + 200])
        assert (len(verdicts(service, "tank")), len(service.get("tank", "/incidents")["incidents"])) == (15, 1)
        assert [metric(one, "rows_total", monitor="tank") for one in replicas[:2]] == [3000, 3000]


def test_sigterm_lets_a_request_in_hand_finish(shared, models, tmp_path):
    service, *_, url = shared
    before, body = service.get("pump")["rows_total"], b'{"rows": [[0, 0]]}'
    head = f"POST /v1/monitors/pump/rows HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n"
    with (
        LocalService(models, tmp_path, f"--redis={url}", "--role=api") as replica,
        socket.create_connection(("127.0.0.1", httpx.URL(replica.url).port), 60) as sender,
    ):
        sender.sendall(f"{head}expect: 100-continue\r\n\r\n".encode())
        assert b" 100 " in sender.recv(1000)
        replica.child.process.terminate()
        wait_for(lambda: not replica.is_ready(), "the port to close")
        sender.sendall(body)
        assert (b" 202 " in sender.recv(1000), replica.child.process.wait(60)) == (True, 0)
    assert service.get("pump")["rows_total"] == before + 1


def test_a_cluster_serves_the_monitors_on_its_live_nodes_and_recovers(models, tmp_path):
    home = {name: key_slot(name.encode()) * 3 // 16_384 for name in ("pump", "tank")}
    assert home["pump"] != home["tank"]
    with (
        redis_cluster(tmp_path) as (url, nodes),
        LocalReceiver() as receiver,
        LocalService(models, tmp_path, f"--redis={url}", f"--webhook={receiver.url}") as service,
    ):
        post(service, "pump", gauges(SMALL - 1, 0))
        for node in {0, 1, 2} - {home["tank"]}:
            nodes[node].__exit__()
        post(service, "tank", gauges(1000, 0, shift=9))
        assert (first_drift(receiver)["monitor"], service.settled("tank")["windows_total"]) == ("tank", 5)
        for node in nodes:
            node.__exit__()
        assert (offer(service).status_code, service.is_ready()) == (503, False)
        for node in nodes:
            node.__enter__()
        wait_for(service.is_ready, "the cluster")
        wait_for(lambda: offer(service).is_success, "a write")
        assert [window["rows"] for window in verdicts(service, "pump")] == [SMALL]


def test_a_read_only_folder_is_served_and_followed(tmp_path):
    versions = []
    for seed in 0, 1:
        (reference := cheap_reference(gauges(200, seed))).save(tmp_path / str(seed) / "pump")
        versions.append(reference.manifest.version)
        subprocess.run(["chmod", "-R", "a-w", tmp_path / str(seed)], check=True)
    (models := tmp_path / "models").symlink_to("0")
    service = LocalService(models, tmp_path)
    if os.geteuid() == 0:  # root may write anywhere
        service.child._command[:0] = "setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"
    with service:
        post(service, "pump", gauges(SMALL, 2))
        assert [service.http.post(f"/v1/monitors/pump/{ask}").status_code for ask in ("refit", "rollback")] == [409] * 2
        assert service.http.delete("/v1/monitors/pump").status_code == 409
        (tmp_path / "next").symlink_to("1")
        (tmp_path / "next").replace(models)
        wait_for(lambda: service.get("pump")["reference"] == versions[1], "the swap")
        post(service, "pump", gauges(SMALL, 3))
        assert [window["reference"] for window in verdicts(service, "pump")] == versions


def test_changes_of_reference_survive_a_restart(tmp_path):
    """One monitor's refit is cut short by a kill, and the other is refitted on disk while the service is down."""
    models, renamed = tmp_path / "models", gauges(200, 1).add_prefix("new_")
    for name in "pump", "tank":
        cheap_reference(gauges(200, 0)).save(models / name)
    with LocalService(models, tmp_path, "--lease=1s") as service:
        post(service, "pump", gauges(200, 2))
        service.http.post("/v1/monitors/pump/refit").raise_for_status()
        wait_for(lambda: service.pids("registry.worker"), "the fit to start")
        pids, before = service.pids(), service.get("pump")
        service.child.process.kill()
        wait_for(lambda: all(map(has_ended, pids)), "the children to stop")
    cheap_reference(renamed).save(models / "tank")
    with LocalService(models, tmp_path, "--lease=1s") as service:
        post(service, "tank", renamed)
        wait_for(lambda: service.get("pump")["change"]["state"] == "done", "the refit")
        assert (before["change"]["state"], service.get("pump")["reference"] != before["reference"]) == ("running", True)


def test_an_orphan_that_cannot_stop_is_killed():
    stubborn = (
        "import signal, time; from latentwatch.service.parent_watchdog import end_with_parent; "
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); end_with_parent(0.1); "
        "print(flush=True); time.sleep(60); print(1)"
    )
    launch = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"
    with subprocess.Popen([sys.executable, "-c", launch, stubborn], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        parent.kill()
        assert parent.stdout.read() == b""  # the pipe closed before the sleep was over
