"""Large and hostile requests."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from latentwatch.core.errors import BacklogFull
from latentwatch.data.schema import Column, Schema
from latentwatch.service.api import bodies
from latentwatch.service.ingest import backpressure, limits, native
from latentwatch.service.ingest.executor import Executor, choose_executor
from latentwatch.service.ingest.limits import MAX_BODY_BYTES
from latentwatch.service.ingest.request import RawRequest
from latentwatch.service.runtime.harness import wait_for
from support import oversized
from support.bodies import EVENTS, JSON, LOGGED, ROWS, V2, dumps, npy, post, rows_total, tensor
from support.servers import has_ended
from support.serving import post_apart

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads memory from /proc")

ONE_ROW = dumps({"inputs": [tensor("x", [4], "FP32", [0, 1, 0, 1])]})


def workers(service):
    return service.pids("ingest.worker")


def infer(service, body):
    return post_apart(service, V2.format("four"), content=body, headers=JSON)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_at_the_limit_is_taken_and_one_byte_more_is_not(service, chunked):
    def send(size):
        body = ONE_ROW.ljust(size)
        return service.http.post(V2.format("four"), content=iter([body]) if chunked else body)

    before = rows_total(service, "four")
    assert send(MAX_BODY_BYTES).status_code == 200
    refusal = send(MAX_BODY_BYTES + 1)
    assert (refusal.status_code, "33,554,432 bytes" in refusal.json()["error"]) == (413, True)
    assert rows_total(service, "four") == before + 1


def test_the_most_rows_are_taken_though_they_hold_more_lists():
    body = oversized.rows(b'[[1, 2], [3], "{}"]', limits.MAX_ROWS)
    assert len(native.decode(RawRequest(body, {})).records()) == limits.MAX_ROWS


@pytest.mark.parametrize(("dtype", "quick"), [("<f4", True), ("<i8", True), ("U4", False)])
def test_a_large_array_is_taken_with_or_without_a_worker(service, dtype, quick):
    body, before = npy(np.ones((2100, 64), dtype)), rows_total(service, "wide")
    executor = choose_executor(RawRequest(body, {}), Schema(columns=(Column("x0", "number"),)))
    assert executor is (Executor.THREAD if quick else Executor.PROCESS)
    assert post(service, ROWS, "wide", body).json() == {"accepted": 2100}
    assert post(service, ROWS, "four", body).status_code == 422
    assert rows_total(service, "wide") == before + 2100


def test_a_gzipped_event_has_a_cap_on_its_inflated_size(service):
    before = service.get("four")["rejected_requests_total"]
    reply = post(service, EVENTS, "four", oversized.bomb()[:100_000], LOGGED)
    assert (reply.status_code, "33,554,432 bytes once inflated" in reply.json()["error"]) == (413, True)
    assert service.get("four")["rejected_requests_total"] == before + 1


@needs_proc
def test_each_limit_holds_under_a_memory_cap():
    printed = subprocess.check_output([sys.executable, "-P", oversized.__file__], timeout=300)
    *outcomes, unguarded = json.loads(printed)
    assert unguarded == "MemoryError()"
    assert [(case[0], got) for case, got in zip(oversized.CASES, outcomes, strict=True) if case[0] not in got] == []


@needs_proc
def test_many_large_bodies_at_once_take_bounded_memory(service):
    def kibibytes(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{service.child.process.pid}/status").read_text())[1])

    uploads = [ONE_ROW.ljust(MAX_BODY_BYTES), b"?" * MAX_BODY_BYTES] * 12
    before = kibibytes("VmRSS")
    with ThreadPoolExecutor(len(uploads)) as pool:
        statuses = list(pool.map(lambda body: infer(service, body).status_code, uploads))
    assert statuses == [200, 400] * 12
    assert (kibibytes("VmHWM") - before) * 1024 < len(uploads) * MAX_BODY_BYTES / 2
    assert len(workers(service)) <= 2


def test_small_requests_pass_a_large_one_and_a_dead_worker_is_replaced(service):
    large = ONE_ROW.ljust(4 * limits.SMALL_BYTES)
    post(service, V2, "four", large).raise_for_status()
    before, pids = rows_total(service, "four"), workers(service)
    with ThreadPoolExecutor(1) as pool:
        try:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            stuck = pool.submit(infer, service, large)
            for _ in range(20):
                post(service, ROWS, "four", {"rows": [[0, 1, 0, 1]]}).raise_for_status()
            assert not stuck.done()
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGKILL)
    assert stuck.result().status_code in (200, 503)  # 200 if it came so late that it got a new worker
    wait_for(lambda: all(map(has_ended, pids)), "the workers to die")
    post(service, V2, "four", large).raise_for_status()
    assert rows_total(service, "four") == before + 21 + stuck.result().is_success


def test_a_stalled_upload_and_a_long_wait_for_memory_are_refused(monkeypatch):
    monkeypatch.setattr(backpressure, "WAIT_SECONDS", 0.01)
    monkeypatch.setattr(bodies, "ARRIVAL_SECONDS", 0.01)

    async def run():
        memory = backpressure.WeightedSemaphore(10)
        async with memory.hold(6, "a"), memory.hold(4, "a"):
            with pytest.raises(BacklogFull):
                await memory.hold(1, "a").__aenter__()
        async with memory.hold(10, "a"):
            with pytest.raises(bodies.SlowBody):
                await bodies.BodyReader(asyncio.Event().wait, None).read_all(memory.has_waiters)

    asyncio.run(run())
