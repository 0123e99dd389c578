"""The scorer's loop in this process, on a real Redis, with references that are made to fail or dawdle."""

import asyncio
import json
import shutil
import time
import uuid

import numpy as np
import pytest
import torch

from latentwatch.data.schema import Batch
from latentwatch.detection import Reference
from latentwatch.service.registry import folder_repository
from latentwatch.service.registry.reconciler import register_first_version
from latentwatch.service.scorer import cleanup, monitor, scheduler
from latentwatch.service.scorer.scheduler import Scheduler
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.connection import key
from latentwatch.service.store.monitor import AppendRequest, pack_chunks
from latentwatch.service.store.work import QueueConfig
from support.samples import needs_cuda
from support.serving import SMALL, cheap_reference, gauges, scorer_job

POISON = 123456.0
POLICY = QueueConfig(max_age=600, lease=600, keep_rows=0, keep_for=1)


@pytest.fixture(scope="module")
def reference():
    return cheap_reference(gauges(500, 0), device="cpu")


@pytest.fixture
def score(redis_url, reference, tmp_path):
    """Gives each array to a monitor of its own, and scores until the last of those is done."""

    async def scenario(arrays, device):
        store, monitors = Store(redis_url), []
        for position, rows in enumerate(arrays):
            monitors.append(monitor_store := MonitorStore(store, f"{position}-{uuid.uuid4().hex}"))
            reference.save(tmp_path / monitor_store.name)
            await register_first_version(folder_repository.FolderRepository(tmp_path), monitor_store)
            await monitor_store.append(
                AppendRequest(chunks=pack_chunks(Batch.of_numbers(rows))), reference.manifest.version, 600
            )
        rounds = Scheduler(scorer_job(redis_url, tmp_path, POLICY, device))
        running = asyncio.create_task(rounds.run())
        async with asyncio.timeout(120):
            while (await monitor_store.snapshot()).backlog_windows:
                await asyncio.sleep(0.02)
            rounds.stop()
            await running
        results = [(await one.snapshot(), [json.loads(w) for w in await one.windows(9999)][::-1]) for one in monitors]
        await store.close()
        return results

    return lambda *arrays, device="cpu": asyncio.run(scenario(arrays, device))


def windows_of(count):
    return gauges(count * SMALL, count).to_numpy().copy()


def before_testing(monkeypatch, interfere):
    test_many = Reference.test_many

    def replacement(self, windows):
        interfere(windows)
        return test_many(self, windows)

    monkeypatch.setattr(Reference, "test_many", replacement)


def test_a_window_that_cannot_be_scored_is_parked_and_no_value_is_logged(score, monkeypatch, caplog):
    def choke(windows):
        if any(POISON in window.numbers for window in windows):
            raise ValueError(f"cannot digest {POISON}")

    before_testing(monkeypatch, choke)
    monkeypatch.setattr(monitor, "_PAUSE_SECONDS", 0)
    rows = windows_of(6)
    rows[2 * SMALL + 3] = POISON
    ((snapshot, windows),) = score(rows)
    assert [window["status"] for window in windows] == ["judged"] * 2 + ["parked"] + ["judged"] * 3
    assert (snapshot.parked, snapshot.problems["parked_window"][:9]) == (1, "window 2 ")
    assert ("ValueError" in caplog.text, "123456" in caplog.text) == (True, False)


def test_running_out_of_memory_shrinks_the_batch(score, reference, monkeypatch):
    rows, sizes = windows_of(40), []
    expected = [verdict.score for verdict in reference.test_many(np.split(rows, 40))]

    def overflow(windows):
        sizes.append(len(windows))
        if len(windows) > 3:
            raise torch.OutOfMemoryError

    before_testing(monkeypatch, overflow)
    ((_, windows),) = score(rows)
    assert [window["score"] for window in windows] == pytest.approx(expected, abs=0.02)
    assert sum(size > 3 for size in sizes) == 1


@needs_cuda
def test_a_gpu_with_no_memory_left_hands_the_windows_to_the_cpu(score, monkeypatch, caplog):
    hoard = []

    def take_all_memory(windows):
        if len(windows[0]) == SMALL and not hoard:
            torch.cuda.set_per_process_memory_fraction(0.0)
            for size in 1 << 20, 512:
                with pytest.raises(torch.OutOfMemoryError):
                    hoard.extend(torch.empty(size, dtype=torch.uint8, device="cuda") for _ in range(10**7))

    before_testing(monkeypatch, take_all_memory)
    try:
        ((_, windows),) = score(windows_of(8), device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert ([window["status"] for window in windows], "out of memory" in caplog.text) == (["judged"] * 8, True)


def test_a_busy_monitor_does_not_starve_another(score, monkeypatch):
    before_testing(monkeypatch, lambda windows: time.sleep(0.05 * len(windows)))
    (busy, _), (quiet, _) = score(windows_of(2000), windows_of(10))
    assert (quiet.scored, busy.scored < 200) == (10, True)


def test_a_folder_deleted_by_hand_ends_its_incident_and_loses_nothing(score, redis_url, tmp_path, monkeypatch):
    monkeypatch.setattr(cleanup, "_GRACE_SECONDS", 0)
    score(windows_of(6) + 9)
    (folder,) = tmp_path.iterdir()
    shutil.rmtree(folder)
    folder.mkdir()  # as a volume leaves it, when it is unmounted

    async def scenario():
        monitor_store = MonitorStore(store := Store(redis_url), folder.name)
        present = [folder.name]
        watcher = cleanup.DeletedMonitorCleanup(store, scorer_job(redis_url, "", POLICY), lambda: present)
        await watcher.check()
        present = folder_repository.FolderRepository(tmp_path).names()
        await watcher.check()
        assert (await monitor_store.snapshot()).alarm.incident, "some scorer may still have the folder"
        await store.redis.delete(key(folder.name, "scorer"))
        for _ in range(2):
            await watcher.check()
        state, (incident,) = await monitor_store.snapshot(), await monitor_store.incidents(9)
        assert (state.events, state.scored, json.loads(incident)["ending"]) == (2, 6, "removed")
        await store.close()

    asyncio.run(scenario())


def test_a_backlog_is_tested_in_ever_larger_batches(score, monkeypatch):
    sizes = []
    monkeypatch.setattr(scheduler, "_SLICE_SECONDS", (600, 600))
    before_testing(monkeypatch, lambda windows: sizes.append(len(windows)))
    score(windows_of(340))
    assert sizes[-4:] == [4, 16, 64, 256]


def test_there_is_a_limit_on_monitors_and_newcomers_displace_none(reference, tmp_path, monkeypatch):
    monkeypatch.setattr(folder_repository, "MAX_MONITORS", 2)
    models = folder_repository.FolderRepository(tmp_path)
    for name in "cba":
        reference.save(tmp_path / name)
        entries = models.scan()
    assert {name: entry.error for name, entry in entries.items()} == {
        "a": "a service may have 2 monitors",
        "b": None,
        "c": None,
    }
