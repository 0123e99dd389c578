"""A scorer's turns, taken by hand, and what the page makes of the moments between them."""

import asyncio
import json
import time
import uuid
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest
import redis
import torch
from fastapi import FastAPI

from latentwatch.core.monitor_settings import SettingsByMonitor
from latentwatch.data.schema import Batch
from latentwatch.detection import Reference
from latentwatch.service.api.monitor_cache import MonitorCache
from latentwatch.service.api.page_data import Choice, describe_monitor
from latentwatch.service.api.routes import ui
from latentwatch.service.api.service import Service
from latentwatch.service.notify import Notifier, NotifySettings
from latentwatch.service.registry.folder_repository import FolderRepository
from latentwatch.service.registry.reconciler import register_first_version
from latentwatch.service.runtime.harness import wait_for
from latentwatch.service.scorer import model_cache, monitor
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.chart_data import read_chart_data
from latentwatch.service.store.connection import key
from latentwatch.service.store.deployments import Deployment
from latentwatch.service.store.monitor import AppendRequest, pack_chunks
from latentwatch.service.store.work import QueueConfig, WorkQueue
from support.serving import SMALL, cheap_reference, gauges, scorer_job


class Killed(BaseException):
    """No scorer catches it, so its claim is left as a dead one's is."""


class Site:
    def __init__(self, url, models, reference, lease):
        self.url, self.store, self.repository, self.reference = url, Store(url), FolderRepository(models), reference
        self.monitor_store = MonitorStore(self.store, uuid.uuid4().hex)
        self.policy = QueueConfig(max_age=600, lease=lease, keep_rows=0, keep_for=600)
        self.job = scorer_job(url, models, self.policy)

    async def send(self, windows, shift=0.0):
        batch = Batch.of_numbers(gauges(windows * SMALL, windows, shift).to_numpy())
        await self.monitor_store.append(AppendRequest(chunks=pack_chunks(batch)), self.reference.manifest.version, 600)

    async def score(self):
        """With a new scorer for each turn, as after a restart."""
        async with asyncio.timeout(120):
            while (
                state := await self.monitor_store.snapshot()
            ).backlog_windows or state.alarm_reference != state.reference:
                with suppress(Killed):
                    await monitor.Scorer(self.store, self.monitor_store.name, self.job).run_time_slice(
                        state.reference, 600
                    )

    def service(self):
        notifier = Notifier(self.store, NotifySettings(), monitors=list, url="")
        return Service(
            self.store,
            MonitorCache(self.repository, self.store, SettingsByMonitor()),
            notifier,
            None,
            has_scorers=True,
        )


@pytest.fixture(scope="module")
def reference():
    return cheap_reference(gauges(500, 0), device="cpu")


@pytest.fixture
def run(redis_url, reference, tmp_path):
    async def whole(scenario, lease):
        site = Site(redis_url, tmp_path, reference, lease)
        reference.save(tmp_path / site.monitor_store.name)
        await register_first_version(site.repository, site.monitor_store)
        await scenario(site)
        await site.store.close()

    return lambda scenario, lease=600: asyncio.run(whole(scenario, lease))


@pytest.mark.parametrize("judged_by_another", [False, True])
def test_drawing_that_kills_scorers_costs_no_verdict_and_no_page(run, monkeypatch, judged_by_another):
    deaths = []

    def die(*_):
        deaths.append(1)
        raise Killed

    monkeypatch.setattr(monitor, "build_chart_data", die)

    async def scenario(site):
        await site.send(4, shift=9)
        if judged_by_another:
            queue = WorkQueue(site.store, site.monitor_store.name, site.policy)
            work = await queue.claim(4)
            await queue.save_verdicts(work, site.reference.test_many(await queue.rows(work)))
        await site.score()
        state = await site.monitor_store.snapshot()
        assert (len(deaths), state.parked, state.events) == (1, 0, 1)

    run(scenario, lease=0.05)


def test_the_lease_is_renewed_while_drawing(run, monkeypatch):
    illustrate = monitor.build_chart_data

    async def scenario(site):
        def dawdle(*arguments):
            with redis.Redis.from_url(site.url, protocol=2) as client:

                def lease_end():
                    return json.loads(client.hget(key(site.monitor_store.name, "claims"), 0))["ends_ms"]

                before = lease_end()
                wait_for(lambda: lease_end() > before, "a renewal", 30)
            return illustrate(*arguments)

        monkeypatch.setattr(monitor, "build_chart_data", dawdle)
        await site.send(1)
        await site.score()
        assert (await read_chart_data(site.store, site.monitor_store.name)).window == 0

    run(scenario, lease=0.05)


def test_batches_grow_again_once_the_gpu_has_had_time_to_recover(reference, tmp_path, monkeypatch):
    sizes, now, test_many = [], time.monotonic(), Reference.test_many

    def overflow_once(self, windows):
        sizes.append(len(windows))
        if len(sizes) == 1:
            raise torch.OutOfMemoryError
        return test_many(self, windows)

    monkeypatch.setattr(Reference, "test_many", overflow_once)
    tester = model_cache.ModelCache(FolderRepository(tmp_path), "pump", "cpu")
    for seconds in 0, 10, 3600:
        monkeypatch.setattr(model_cache, "time", SimpleNamespace(monotonic=lambda seconds=seconds: now + seconds))
        tester._test(reference, [Batch.of_numbers(gauges(SMALL, 1).to_numpy())] * 4)
    assert sizes == [4, 2, 2, 2, 2, 4]


def test_a_scorer_of_many_monitors_does_not_compile_them_all_at_their_first_window(reference, tmp_path, monkeypatch):
    monkeypatch.setattr(model_cache, "_recorded_at_once", set())
    window, loaded = gauges(reference.manifest.window, 1), []
    for number in range(10):
        reference.save(tmp_path / f"pump{number}")
        cache = model_cache.ModelCache(FolderRepository(tmp_path), f"pump{number}", "cpu")
        loaded.append(cache.load(reference.manifest.version))
    scores = [one.test(window).score for one in loaded]
    assert [one.measurer._program.cache_info().currsize for one in loaded] == [1] * 8 + [0] * 2
    assert scores[-1] == pytest.approx(scores[0], abs=0.1)
    loaded[-1].test_many([window] * 200)
    assert loaded[-1].measurer._program.cache_info().currsize


@pytest.mark.parametrize(("before", "after", "state"), [(0, 9, "ok"), (9, 0, "alarm")])
def test_a_page_tells_one_story_though_a_commit_comes_between_its_reads(run, monkeypatch, before, after, state):
    async def scenario(site):
        await site.send(4, before)
        await site.score()
        service = site.service()
        status = service.status

        async def then_commit(name):
            found = await status(name)
            await site.send(20, after)
            await site.score()
            return found

        monkeypatch.setattr(service, "status", then_commit)
        view = await describe_monitor(service, site.monitor_store.name, Choice())
        assert (await status(site.monitor_store.name)).state != view.status.state == state
        listed = [one for page in view.history for one in page.items]
        assert [one.is_open for one in listed] == [True] * (state == "alarm")
        assert [panel.incident for panel in view.panels] == listed

    run(scenario)


def test_a_new_reference_is_not_shown_with_the_charts_of_the_old_one(run):
    async def scenario(site):
        await site.send(4, shift=9)
        await site.score()
        site.reference = cheap_reference(gauges(500, 1, shift=9), device="cpu")
        site.reference.save(site.repository.models / site.monitor_store.name)
        await site.monitor_store.submit(change := Deployment(kind="publish"))
        await site.monitor_store.activate(site.reference.manifest, change)
        await site.score()
        view = await describe_monitor(site.service(), site.monitor_store.name, Choice())
        assert (view.state, view.panels, view.latest, view.history[0].total) == ("waiting", [], None, 1)

    run(scenario)


def test_the_pages_say_that_redis_is_full(run):
    async def scenario(site):
        (app := FastAPI()).include_router(ui.routes(site.service()))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http:
            for limit in 1, 0:
                await site.store.redis.config_set("maxmemory", limit)
                pages = [await http.get("/", params=query) for query in ({"monitor": site.monitor_store.name}, {})]
                assert [(page.status_code, "Redis is full" in page.text) for page in pages] == [(200, bool(limit))] * 2

    run(scenario)
