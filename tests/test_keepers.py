"""Changes of reference among several replicas, with every step taken by hand, on a real Redis."""

import asyncio
import shutil
import signal
import uuid
from functools import partial

import pytest
import redis

from latentwatch.api.catalogue import Catalogue
from latentwatch.errors import BadReference
from latentwatch.lifecycle import requests, worker
from latentwatch.lifecycle.errand import Errand, Outcome, Worker
from latentwatch.lifecycle.keeper import Keeper, adopt
from latentwatch.lifecycle.learning import Lesson, as_untyped
from latentwatch.lifecycle.shelf import Shelf
from latentwatch.manifest import read_manifest
from latentwatch.runtime.local import wait_for
from latentwatch.store import MonitorStore, Store
from latentwatch.store.connection import key
from latentwatch.store.monitor import Delivery, in_chunks
from latentwatch.store.snapshot import LEARNING, Change
from serving import cheap_reference, gauges


class Site:
    """One monitor, which serves the first of three references."""

    def __init__(self, url, models, references):
        self.url, self.store, self.models, self.references = url, Store(url), models, references
        self.kept, self.shelf = MonitorStore(self.store, uuid.uuid4().hex), Shelf(models)
        self.folder = models / self.kept.name
        self.versions = [one.manifest.version for one in references]

    def keeper(self):
        errand = partial(Errand, models=str(self.models), redis=self.url, cluster=False, device="cpu")
        return Keeper(Shelf(self.models), self.store, errand, lease=600)

    def catalogue(self):
        return Catalogue(Shelf(self.models), self.store, max_age=600)

    async def publish(self, number):
        self.references[number].save(self.shelf.incoming(self.kept.name, self.versions[number]))
        await self.kept.ask_for(Change(kind="publish", version=self.versions[number]))
        await self.keeper().catch_up()

    async def change(self):
        change = (await self.kept.snapshot()).change
        return change.kind, change.state

    async def learn(self, rows):
        await requests.learn(self.shelf, self.kept, Lesson(rows=rows, window=10))


async def in_this_process(_, errand):
    try:
        version, place = await asyncio.to_thread(worker._carry_out, errand)
    except BadReference as error:
        return Outcome(error=str(error))
    return Outcome(version=version, place=str(place))


@pytest.fixture(scope="module")
def references():
    return [cheap_reference(gauges(200, seed), device="cpu") for seed in range(3)]


@pytest.fixture
def run(redis_url, references, tmp_path, monkeypatch):
    monkeypatch.setattr(Worker, "ask", in_this_process)

    async def whole(scenario, served):
        site = Site(redis_url, tmp_path, references)
        if served:
            references[0].save(site.folder)
            await adopt(site.shelf, site.kept)
        await scenario(site)
        await site.store.close()

    return lambda scenario, served=True: asyncio.run(whole(scenario, served))


def test_a_second_replica_does_not_bring_back_what_was_cancelled(run, monkeypatch):
    monkeypatch.setattr(Keeper, "_is_ready", lambda *_: False)

    async def scenario(site):
        keepers = site.keeper(), site.keeper()
        for keeper in keepers:
            await keeper.catch_up()
        site.references[1].save(site.folder)
        for keeper in keepers:
            await keeper.catch_up()
        await requests.cancel(site.kept)
        for keeper in keepers:
            await keeper.catch_up()
        assert await site.change() == ("publish", "cancelled")

    run(scenario)


@pytest.mark.parametrize(("written", "change"), [(-60, ("refit", "waiting")), (60, ("publish", "done"))])
def test_a_restart_lets_the_folder_overtake_only_an_earlier_refit(run, written, change):
    async def scenario(site):
        site.references[1].save(site.folder)
        asked = (site.folder / "manifest.json").stat().st_ctime - written
        await site.kept.ask_for(Change(kind="refit", rows=200, time=asked))
        await site.keeper().catch_up()
        assert await site.change() == change

    run(scenario)


def test_a_roll_back_skips_a_version_that_was_never_served(run):
    async def scenario(site):
        site.references[1].save(site.folder)
        await site.publish(2)
        assert (await site.kept.snapshot()).reference == site.versions[2]
        assert (await requests.roll_back(site.shelf, site.kept, None)).version == site.versions[0]
        assert read_manifest(site.folder / "displaced").version == site.versions[1]

    run(scenario)


def test_a_slow_disk_does_not_lose_the_change_to_another_replica(run, monkeypatch):
    install = Shelf.install

    async def scenario(site):
        def slowly(*arguments, **options):
            with redis.Redis.from_url(site.url, protocol=2) as client:
                renewed = partial(client.hget, key(site.kept.name, "state"), "change_ms")
                before = renewed()
                wait_for(lambda: renewed() != before, "the lease to be renewed", 30)
            install(*arguments, **options)

        monkeypatch.setattr(Shelf, "install", slowly)
        await site.publish(1)
        assert await site.change() == ("publish", "done")

    run(scenario)


def test_a_roll_back_mends_damaged_tensors(run):
    async def scenario(site):
        next(site.folder.glob("*.safetensors")).write_bytes(b"damaged")
        await requests.roll_back(site.shelf, site.kept, site.versions[0])
        await site.keeper().catch_up()
        assert (await site.change(), site.shelf.look(site.kept.name).error) == (("rollback", "done"), None)

    run(scenario)


def test_a_folder_with_only_stray_files_counts_as_gone(run):
    async def scenario(site):
        assert site.shelf.folders() == [site.kept.name]
        shutil.rmtree(site.folder / "versions")
        (site.folder / "manifest.json").unlink()
        assert (site.shelf.scan(), site.shelf.folders()) == ({}, []), "or its incident would stay open, unseen"

    run(scenario)


def test_every_replica_hears_that_learning_was_started_again(run):
    async def scenario(site):
        polling, asked = site.catalogue(), site.catalogue()
        for rows in 100, 300:
            await site.learn(rows)
            await adopt(site.shelf, site.kept)  # a third replica is quicker than these two
            await polling.refresh_all()
            await asked.refresh(site.kept.name)
            assert [one.find(site.kept.name).manifest.rows for one in (polling, asked)] == [rows] * 2

    run(scenario, served=False)


def test_rows_taken_the_moment_that_learning_starts_are_kept(run, monkeypatch):
    async def scenario(site):
        remove, rows = site.kept.remove, Delivery(chunks=in_chunks(as_untyped([[1, 2]], None)))
        accepted = []

        async def another_replica():
            await adopt(site.shelf, site.kept)
            if (await site.kept.snapshot()).reference:
                accepted.append(await site.kept.append(rows, LEARNING, 600))

        async def slow_remove():
            await another_replica()
            return await remove()

        monkeypatch.setattr(site.kept, "remove", slow_remove)
        await site.learn(100)
        await another_replica()
        assert (await site.kept.snapshot()).rows == len(accepted) > 0

    run(scenario, served=False)


def test_a_learner_with_no_scorer_is_a_problem(run):
    async def scenario(site):
        await site.learn(100)
        await adopt(site.shelf, site.kept)
        await site.kept.append(Delivery(chunks=in_chunks(as_untyped([[1, 2]] * 100, None))), LEARNING, 600)
        state = key(site.kept.name, "state")
        await site.store.redis.hincrby(state, "epoch", 3_600_000)
        assert not (await site.kept.snapshot()).problems, "a scorer has yet to notice a new monitor"
        await site.store.redis.hincrby(state, "epoch", -7_200_000)
        assert "no_scorer" in (await site.kept.snapshot()).problems

    run(scenario, served=False)


@pytest.mark.parametrize(("sent", "again"), [(signal.SIGTERM, True), (signal.SIGKILL, False)])
def test_a_fit_that_is_stopped_with_its_service_is_taken_up_again(monkeypatch, tmp_path, sent, again):
    (python := tmp_path / "python").write_text(f"#!/bin/sh\nread errand\nkill -{int(sent)} $$\n")
    python.chmod(0o700)
    monkeypatch.setattr("sys.executable", str(python))
    errand = Errand(models="", redis="", cluster=False, device="cpu", monitor="pump", change=Change(kind="refit"))
    assert asyncio.run(Worker().ask(errand)).again is again
