"""Changes of reference among several replicas, with every step taken by hand, on a real Redis."""

import asyncio
import os
import shutil
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pytest
import redis

from latentwatch.core.errors import BacklogFull, Conflict, LatentwatchError
from latentwatch.core.monitor_settings import SettingsByMonitor
from latentwatch.data.manifest import Manifest, read_manifest
from latentwatch.data.schema import Batch
from latentwatch.service.api.monitor_cache import MonitorCache
from latentwatch.service.registry import operations, transitions, worker
from latentwatch.service.registry.folder_repository import FolderRepository
from latentwatch.service.registry.jobs import DeploymentJob, JobRunner
from latentwatch.service.registry.reconciler import Reconciler, register_first_version
from latentwatch.service.registry.warmup import WarmupOptions, encode_raw_rows
from latentwatch.service.runtime.harness import wait_for
from latentwatch.service.scorer.monitor import Scorer
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.connection import key
from latentwatch.service.store.deployments import LEARNING, Deployment
from latentwatch.service.store.monitor import AppendRequest, pack_chunks
from latentwatch.service.store.work import QueueConfig, WorkQueue
from support.servers import plain_redis
from support.serving import cheap_reference, gauges, scorer_job


class Site:
    """One monitor, which serves the first of three references."""

    def __init__(self, url, models, references):
        self.url, self.store, self.models, self.references = url, Store(url), models, references
        self.monitor_store, self.repository = MonitorStore(self.store, uuid.uuid4().hex), FolderRepository(models)
        self.folder = models / self.monitor_store.name
        self.versions = [one.manifest.version for one in references]

    def reconciler(self):
        new_job = partial(DeploymentJob, models=str(self.models), redis=self.url, cluster=False, device="cpu")
        return Reconciler(FolderRepository(self.models), self.store, new_job, lease=600)

    def monitor_cache(self):
        return MonitorCache(FolderRepository(self.models), self.store, SettingsByMonitor())

    async def publish(self, number):
        self.references[number].save(self.folder / "incoming" / self.versions[number])
        await self.monitor_store.submit(Deployment(kind="publish", version=self.versions[number]))
        await self.reconciler().catch_up()

    async def send(self, rows, shift=0.0):
        batch = Batch.of_numbers(gauges(rows, 9, shift).to_numpy())
        await self.monitor_store.append(AppendRequest(chunks=pack_chunks(batch)), self.versions[0], 600)

    async def change(self):
        change = (await self.monitor_store.snapshot()).change
        return change.kind, change.state

    async def learn(self, rows):
        await operations.learn(self.repository, self.monitor_store, WarmupOptions(rows=rows, window=10))


async def in_this_process(_, job):
    return await asyncio.to_thread(worker.run_job, job)


@pytest.fixture(scope="module")
def references():
    return [cheap_reference(gauges(200, seed), device="cpu") for seed in range(3)]


@pytest.fixture
def run(redis_url, references, tmp_path, monkeypatch):
    monkeypatch.setattr(JobRunner, "run", in_this_process)

    async def whole(scenario, served):
        site = Site(redis_url, tmp_path, references)
        if served:
            references[0].save(site.folder)
            await register_first_version(site.repository, site.monitor_store)
        await scenario(site)
        await site.store.close()

    return lambda scenario, served=True: asyncio.run(whole(scenario, served))


def test_a_second_replica_does_not_bring_back_what_was_cancelled(run, monkeypatch):
    monkeypatch.setattr(transitions, "_is_ready", lambda *_: False)

    async def scenario(site):
        reconcilers = site.reconciler(), site.reconciler()
        for reconciler in reconcilers:
            await reconciler.catch_up()
        site.references[1].save(site.folder)
        for reconciler in reconcilers:
            await reconciler.catch_up()
        await operations.cancel(site.monitor_store)
        for reconciler in reconcilers:
            await reconciler.catch_up()
        assert await site.change() == ("publish", "cancelled")

    run(scenario)


@pytest.mark.parametrize(("written", "change"), [(-60, ("refit", "waiting")), (60, ("publish", "done"))])
def test_a_restart_lets_the_folder_overtake_only_an_earlier_refit(run, written, change):
    async def scenario(site):
        site.references[1].save(site.folder)
        asked = (site.folder / "manifest.json").stat().st_ctime - written
        await site.monitor_store.submit(Deployment(kind="refit", rows=200, time=asked))
        await site.reconciler().catch_up()
        assert await site.change() == change

    run(scenario)


def test_a_roll_back_skips_a_version_that_was_never_served(run):
    async def scenario(site):
        site.references[1].save(site.folder)
        await site.publish(2)
        assert (await site.monitor_store.snapshot()).reference == site.versions[2]
        assert (await operations.roll_back(site.repository, site.monitor_store, None)).version == site.versions[0]
        assert read_manifest(site.folder / "displaced").version == site.versions[1]

    run(scenario)


def test_a_slow_disk_does_not_lose_the_change_to_another_replica(run, monkeypatch):
    install = FolderRepository.install

    async def scenario(site):
        def slowly(*arguments, **options):
            with redis.Redis.from_url(site.url, protocol=2) as client:
                renewed = partial(client.hget, key(site.monitor_store.name, "state"), "change_ms")
                before = renewed()
                wait_for(lambda: renewed() != before, "the lease to be renewed", 30)
            install(*arguments, **options)

        monkeypatch.setattr(FolderRepository, "install", slowly)
        await site.publish(1)
        assert await site.change() == ("publish", "done")

    run(scenario)


def test_a_roll_back_mends_damaged_tensors(run):
    async def scenario(site):
        next(site.folder.glob("*.safetensors")).write_bytes(b"damaged")
        await operations.roll_back(site.repository, site.monitor_store, site.versions[0])
        await site.reconciler().catch_up()
        assert (await site.change(), site.repository.get(site.monitor_store.name).error) == (("rollback", "done"), None)

    run(scenario)


def test_a_folder_with_only_stray_files_counts_as_gone(run):
    async def scenario(site):
        assert site.repository.names() == [site.monitor_store.name]
        shutil.rmtree(site.folder / "versions")
        (site.folder / "manifest.json").unlink()
        assert (site.repository.scan(), site.repository.names()) == ({}, []), "or its incident would stay open, unseen"

    run(scenario)


def test_every_replica_hears_that_learning_was_started_again(run):
    async def scenario(site):
        polling, asked = site.monitor_cache(), site.monitor_cache()
        for rows in 100, 300:
            await site.learn(rows)
            await register_first_version(
                site.repository, site.monitor_store
            )  # a third replica is quicker than these two
            await polling.refresh_all()
            await asked.refresh(site.monitor_store.name)
            assert [one.find(site.monitor_store.name).manifest.rows for one in (polling, asked)] == [rows] * 2

    run(scenario, served=False)


def test_rows_taken_the_moment_that_learning_starts_are_kept(run, monkeypatch):
    async def scenario(site):
        remove, rows = site.monitor_store.remove, AppendRequest(chunks=pack_chunks(encode_raw_rows([[1, 2]], None)))
        accepted = []

        async def another_replica():
            await register_first_version(site.repository, site.monitor_store)
            if (await site.monitor_store.snapshot()).reference:
                accepted.append(await site.monitor_store.append(rows, LEARNING, 600))

        async def slow_remove():
            await another_replica()
            return await remove()

        monkeypatch.setattr(site.monitor_store, "remove", slow_remove)
        await site.learn(100)
        await another_replica()
        assert (await site.monitor_store.snapshot()).rows == len(accepted) > 0

    run(scenario, served=False)


def test_a_learner_with_no_scorer_is_a_problem(run):
    async def scenario(site):
        await site.learn(100)
        await register_first_version(site.repository, site.monitor_store)
        await site.monitor_store.append(
            AppendRequest(chunks=pack_chunks(encode_raw_rows([[1, 2]] * 100, None))), LEARNING, 600
        )
        state = key(site.monitor_store.name, "state")
        await site.store.redis.hincrby(state, "epoch", 3_600_000)
        assert not (await site.monitor_store.snapshot()).problems, "a scorer has yet to notice a new monitor"
        await site.store.redis.hincrby(state, "epoch", -7_200_000)
        assert "no_scorer" in (await site.monitor_store.snapshot()).problems

    run(scenario, served=False)


@pytest.mark.parametrize(("sent", "again"), [(signal.SIGTERM, True), (signal.SIGKILL, False)])
def test_a_fit_that_is_stopped_with_its_service_is_taken_up_again(monkeypatch, tmp_path, sent, again):
    (python := tmp_path / "python").write_text(f"#!/bin/sh\nread job\nkill -{int(sent)} $$\n")
    python.chmod(0o700)
    monkeypatch.setattr("sys.executable", str(python))
    job = DeploymentJob(
        models="", redis="", cluster=False, device="cpu", monitor="pump", deployment=Deployment(kind="refit")
    )
    assert asyncio.run(JobRunner().run(job)).retryable is again


class Removal:
    """Removes the monitor, as another replica would, just before the n-th call that reads or writes a reference."""

    def __init__(self, site, monkeypatch, countdown):
        self.site, self.countdown = site, countdown
        for owner, name in (os, "fsync"), (os, "mkdir"), (Manifest, "read_tensor_bytes"):
            monkeypatch.setattr(owner, name, self.before(getattr(owner, name)))

    def before(self, function):
        def call(*arguments, **options):
            self.countdown -= 1
            if self.countdown == 0:
                with ThreadPoolExecutor() as pool:
                    pool.submit(asyncio.run, self.remove()).result()
            return function(*arguments, **options)

        return call

    async def remove(self):
        store = Store(self.site.url)
        await operations.remove(FolderRepository(self.site.models), MonitorStore(store, self.site.monitor_store.name))
        await store.close()


async def publish_and_install(site):
    async def upload(write):
        write(site.archive)

    await operations.publish(site.repository, site.monitor_store, upload)
    await site.reconciler().catch_up()


async def fit_and_install(site):
    await (reconciler := site.reconciler()).catch_up()
    await asyncio.gather(*(task for _, task in reconciler._tasks.values()))


@pytest.mark.parametrize("operation", [publish_and_install, fit_and_install, "adopt"])
def test_a_removal_at_any_moment_is_final(run, monkeypatch, tmp_path_factory, references, operation):
    references[1].save(source := tmp_path_factory.mktemp("new"))
    archive = Path(shutil.make_archive(tmp_path_factory.mktemp("zip") / "new", "zip", source)).read_bytes()
    monkeypatch.setattr("latentwatch.detection.fit", lambda *_, **__: references[1])
    moments = []

    async def scenario(site):
        site.archive = archive
        if operation is fit_and_install:
            await site.learn(100)
            await register_first_version(site.repository, site.monitor_store)
            rows = AppendRequest(chunks=pack_chunks(encode_raw_rows([[1, 2]] * 100, None)))
            await site.monitor_store.append(rows, LEARNING, 600)
        elif operation == "adopt":
            references[0].save(site.folder)
        with monkeypatch.context() as patch, suppress(Conflict):
            removal = Removal(site, patch, len(moments) + 1)
            await (
                register_first_version(site.repository, site.monitor_store) if operation == "adopt" else operation(site)
            )
        moments.append(removal.countdown <= 0)
        state = await site.monitor_store.snapshot()
        if moments[-1]:
            assert (site.folder.exists(), state.reference, state.change) == (False, None, None), len(moments)
        else:
            assert state.reference == site.versions[operation != "adopt"]

    while all(moments):
        run(scenario, served=operation is publish_and_install)
    assert len(moments) > 5


def test_one_row_waits_across_a_swap(run):
    async def scenario(site):
        policy = QueueConfig(max_age=600, lease=600, keep_rows=0, keep_for=600)
        await WorkQueue(site.store, site.monitor_store.name, policy).maintain(site.versions[0], fewest_rows=2)
        await site.send(1)
        await site.publish(1)
        state = await site.monitor_store.snapshot()
        assert (state.reference, state.windows, state.pending_rows) == (site.versions[1], 0, 1)

    run(scenario)


@pytest.mark.parametrize(("events_at_request", "outcome"), [(1, "done"), (0, "failed")])
def test_a_refit_that_was_pending_in_format_1_goes_on(run, events_at_request, outcome):
    async def scenario(site):
        name, policy = site.monitor_store.name, QueueConfig(max_age=600, lease=600, keep_rows=1000, keep_for=600)
        await site.send(300, shift=9)
        while await Scorer(site.store, name, scorer_job(site.url, site.models, policy)).run_time_slice(
            site.versions[0], 9
        ):
            pass
        stored = (  # As release 0.1.0 wrote it.
            '{"kind":"refit","id":"5ca1ab1e","state":"waiting","time":1.5,"version":null,"in_place":false,"rows":200,'
            f'"most_rows":null,"first_row":20,"events":{events_at_request},"error":null,"token":"0ddba11"}}'
        )
        incident = (await site.monitor_store.snapshot()).alarm.incident
        alarm = msgspec.json.encode({"pressure": 1, "began": None, "strongest": None, "calm": 0, "incident": incident})
        await site.store.redis.hdel(key(name, "state"), "rule_state")
        fields = {"format": 1, "events": 1, "change": stored, "alarm": alarm}
        await site.store.redis.hset(key(name, "state"), mapping=fields)
        await fit_and_install(site)
        change = (await site.monitor_store.snapshot()).change
        assert (change.id, change.state) == ("5ca1ab1e", outcome)

    run(scenario)


@pytest.mark.usefixtures("brief_training")
def test_a_learner_that_fills_its_share_of_redis_is_fitted_on_what_it_has(tmp_path, monkeypatch):
    monkeypatch.setattr(JobRunner, "run", in_this_process)
    rng = np.random.default_rng(0)

    async def send(site, rows, version=LEARNING):
        records = [
            {"flow": flow, "heat": heat, "note": "x" * 2000} for flow, heat in rng.normal(size=(rows, 2)).tolist()
        ]
        await site.monitor_store.append(AppendRequest(chunks=pack_chunks(encode_raw_rows(records, None))), version, 600)

    async def scenario(site):
        options = WarmupOptions(rows=100_000, window=10, ignore=("note",))
        await operations.learn(site.repository, site.monitor_store, options)
        await register_first_version(site.repository, site.monitor_store)
        reconciler = site.reconciler()
        await send(site, 100)
        with pytest.raises(LatentwatchError):
            await send(site, 3000)
        await reconciler.catch_up()
        assert (await site.monitor_store.snapshot()).change is None, "one huge request must not end the learning"

        with suppress(BacklogFull):
            while True:
                await send(site, 100)
        accepted = (await site.monitor_store.snapshot()).rows
        await reconciler.catch_up()
        assert (await site.monitor_store.snapshot()).change.rows == accepted
        while (state := await site.monitor_store.snapshot()).change.is_pending:
            await asyncio.sleep(0.05)
        assert (state.change.error, (await site.monitor_store.served_manifest()).rows) == (None, accepted)

        queue = QueueConfig(max_age=600, lease=600, keep_rows=0, keep_for=600)
        scorer = Scorer(site.store, site.monitor_store.name, scorer_job(site.url, site.models, queue))
        while await scorer.run_time_slice(state.reference, 9):
            pass
        await send(site, 100, state.reference)
        await site.store.close()

    with plain_redis(tmp_path, "--maxmemory", "8mb") as (port, *_):
        asyncio.run(scenario(Site(f"redis://127.0.0.1:{port}", tmp_path / "models", [])))
