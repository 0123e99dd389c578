"""Redis's files: a torn log, a full disk, and the erasure of dropped rows."""

import asyncio
import os
import resource
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pytest
import redis

from latentwatch.core.errors import Unavailable
from latentwatch.service.runtime import embedded_redis
from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.runtime.harness import LocalService, free_port, wait_for
from latentwatch.service.runtime.supervisor import SupervisedProcess
from latentwatch.service.store import MonitorStore
from support import ROOT
from support.senders import retry, sender_to
from support.servers import answers, on_loopback, plain_redis, redis_cluster
from support.serving import cheap_reference, gauges, post

FIRST_ROW = 1_234_567  # the bytes of a small number could be in a file by chance
EXEC = b"*1\r\n$4\r\nEXEC\r\n"


@contextmanager
def private(folder):
    """Like the two that follow, this gives a URL and the server's process."""
    with private_redis(folder) as found:
        yield found


@contextmanager
def users_own(folder):
    with plain_redis(folder, "--appendonly", "yes", "--appendfsync", "always") as (port, server, _):
        yield f"redis://127.0.0.1:{port}", server


@contextmanager
def of_compose(folder):
    """Run the script of Compose and the chart on this machine's Redis, on a loopback port of its own."""
    if not (shutil.which("redis-server") and shutil.which("redis-cli")):
        pytest.skip("needs redis-server and redis-cli")
    script = on_loopback((ROOT / "docker/start-redis").read_text(), port := free_port())
    with SupervisedProcess("sh", ["sh", "-c", f"cd '{folder}'; export REDISCLI_AUTH=sesame\n{script}"]) as server:
        yield f"redis://:sesame@127.0.0.1:{port}", server


def kill(server):
    os.killpg(server.process.pid, 9)  # each child leads a process group of its own
    server.process.wait()


def restart(server, url):
    server.__enter__()
    with redis.Redis.from_url(url, protocol=2) as client:
        wait_for(lambda: answers(client), "Redis", 20)


def newest_log(folder):
    return max(folder.rglob("*.incr.aof"), key=lambda path: int(path.name.split(".")[2]))


def tear(path, cut):
    """Leave the file as a crash would in the middle of its last transaction."""
    content = path.read_bytes()
    assert content.endswith(EXEC)
    path.write_bytes(content[:-cut])


def on_disk(folder, number):
    """Tell whether any file holds the bytes of a row."""
    files = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    return any(np.float64(number).tobytes() in content for content in files)


@pytest.mark.parametrize("start", [private, users_own, of_compose])
def test_rows_acknowledged_after_a_torn_log_survive_the_next_restart(start, tmp_path):
    with start(tmp_path) as (url, server), sender_to(url) as sender:
        sender.send(6)
        sender.send(50)
        kill(server)
        tear(newest_log(tmp_path), 30)
        del sender.acknowledged[6:]  # in a real crash, that request would have had no reply
        for _ in range(2):
            restart(server, url)
            assert retry(sender.stored) == sender.acknowledged
            retry(sender.send, 5)
            kill(server)


def test_the_private_log_may_be_torn_at_any_byte_and_end_in_zeros(tmp_path):
    rng = np.random.default_rng(0)
    with private_redis(tmp_path) as (url, server), sender_to(url) as sender:
        sender.send(1)
        for turn in range(16):
            size = newest_log(tmp_path).stat().st_size
            sender.send(3)
            kill(server)
            log = newest_log(tmp_path)
            tear(log, [1, len(EXEC)][turn] if turn < 2 else rng.integers(1, log.stat().st_size - size))
            log.write_bytes(log.read_bytes() + bytes(turn % 2 * 70_000))
            del sender.acknowledged[-3:]
            restart(server, url)
            assert retry(sender.stored) == sender.acknowledged
            retry(sender.send, 2)


def test_a_log_that_is_damaged_in_the_middle_is_refused_and_left_whole(tmp_path):
    with private_redis(tmp_path / "first") as (url, _), sender_to(url) as sender:
        for _ in range(3):
            sender.send(4)
        shutil.copytree(tmp_path / "first", tmp_path / "second")
    log = newest_log(tmp_path / "second")
    log.write_bytes(damaged := log.read_bytes().replace(EXEC, b"?" * len(EXEC), 1))
    with pytest.raises(Unavailable, match="did not start"), private_redis(tmp_path / "second"):
        pass
    assert log.read_bytes() == damaged


def test_every_node_of_a_cluster_has_rewritten_its_log_before_it_takes_rows(tmp_path):
    with redis_cluster(tmp_path) as (url, _), sender_to(url) as sender:
        for monitor in "abc":  # these fall on the three nodes
            retry(sender.send, 1, monitor)
        nodes = sender.run(sender.store.redis.info("persistence", target_nodes="all")).values()
        assert [(node["aof_rewrites"] > 0, node["aof_rewrite_in_progress"]) for node in nodes] == [(True, 0)] * 3


def test_a_redis_that_forbids_a_rewrite_is_still_used_with_a_warning(tmp_path, caplog):
    with plain_redis(tmp_path, "--appendonly", "yes") as (port, _, client):
        client.execute_command("ACL", "SETUSER", "default", "-@admin")
        with sender_to(f"redis://127.0.0.1:{port}") as sender:
            sender.send(2)
            assert sender.stored() == [0, 1]
    assert "aof-load-truncated" in caplog.text


@pytest.mark.parametrize("start", [private, of_compose])
def test_a_clean_stop_leaves_no_dropped_row_on_the_disk(start, tmp_path):
    with start(tmp_path) as (url, _), sender_to(url) as sender:
        sender.sent = FIRST_ROW
        for monitor in "pump", "tank":
            sender.send(4, monitor)
            sender.send(1, monitor)
        scored, waiting, removed = (sender.acknowledged[index] for index in (3, 4, 9))
        sender.score("pump")
        sender.run(MonitorStore(sender.store, "tank").remove())
        assert [on_disk(tmp_path, row) for row in (scored, waiting, removed)] == [True] * 3
    assert [on_disk(tmp_path, row) for row in (scored, waiting, removed)] == [False, True, False]


def test_dropped_rows_leave_the_disk_while_the_server_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded_redis, "_REWRITE_SECONDS", (0.05, 0.05))

    async def erase_until_gone(row):
        erasing = asyncio.create_task(server.erase_regularly())
        async with asyncio.timeout(60):
            while True:
                with suppress(FileNotFoundError):
                    if not on_disk(tmp_path, row):
                        return erasing.cancel()
                await asyncio.sleep(0.05)

    with private_redis(tmp_path) as (url, server), sender_to(url) as sender:
        sender.sent = FIRST_ROW
        sender.send(4)
        sender.score()
        (tmp_path / "redis" / "temp-rewriteaof-1.aof").write_bytes(newest_log(tmp_path).read_bytes())
        assert on_disk(tmp_path, sender.acknowledged[0])
        asyncio.run(erase_until_gone(sender.acknowledged[0]))


@contextmanager
def filled(folder, service):
    """Fill the disk if it is a small one of our own. Otherwise let the service write to no file."""
    if os.path.ismount(folder):
        with suppress(OSError), (folder / "filler").open("wb", 0) as filler:
            while True:
                filler.write(bytes(1 << 20))
        yield
        (folder / "filler").unlink()
    else:
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        size = newest_log(folder).stat().st_size
        for pid in service.child.process.pid, *service.pids("redis-server"), *service.pids("valkey-server"):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size + 100, hard))
        yield
        resource.prlimit(service.child.process.pid, resource.RLIMIT_FSIZE, (hard, hard))


@pytest.mark.skipif(sys.platform != "linux", reason="needs tmpfs or prlimit")
def test_a_full_disk_is_named_and_passes_with_nothing_lost(tmp_path, capfd):
    cheap_reference(gauges(200, 0)).save(tmp_path / "models" / "pump")
    (state := tmp_path / "state").mkdir()
    with ExitStack() as stack:
        if (
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", state], capture_output=True).returncode
            == 0
        ):
            stack.callback(subprocess.run, ["umount", "--lazy", state], check=True)
        service = stack.enter_context(LocalService(tmp_path / "models", state))
        post(service, "pump", gauges(1000, 1))

        def offer():
            return service.http.post("/v1/monitors/pump/rows", json={"rows": [[0, 0]] * 1000})

        with filled(state, service):
            wait_for(lambda: "disk" in service.http.get("/readyz").text, "the cause", 20)
            for _ in range(20):
                replies = offer(), service.http.get("/readyz")
                assert [(reply.status_code, "disk" in reply.text) for reply in replies] == [(503, True)] * 2
        wait_for(service.is_ready, "room")
        assert offer().status_code == 202
        status = service.settled("pump")
        assert (status["rows_total"], status["windows_total"]) == (2000, 100)
    log = capfd.readouterr().err
    assert (f"the disk that holds {state}" in log, log.count("starting redis-server again")) == (True, 1)
