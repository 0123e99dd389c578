"""Follow two overlapping incidents through a scorer, Redis, the outbox and a refit."""

import asyncio
import json
import uuid

import numpy as np
import pandas as pd
import pytest

import latentwatch
from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate
from latentwatch.data.schema import Batch
from latentwatch.service.registry import operations
from latentwatch.service.registry.folder_repository import FolderRepository
from latentwatch.service.registry.history import first_row_since_incident
from latentwatch.service.registry.reconciler import register_first_version
from latentwatch.service.scorer.monitor import Scorer
from latentwatch.service.store import MonitorStore, Outbox, Store
from latentwatch.service.store.chart_data import read_chart_data
from latentwatch.service.store.connection import key
from latentwatch.service.store.deployments import Deployment
from latentwatch.service.store.monitor import AppendRequest, pack_chunks
from latentwatch.service.store.work import QueueConfig, WorkQueue
from support.serving import scorer_job

WINDOW, COLUMNS, BUDGET = 50, list("abcdef"), 100_000
QUEUE = QueueConfig(max_age=600, lease=600, keep_rows=100_000, keep_for=600)


class Site:
    """Hold one monitor, whose every window is committed by itself, so that the alarm state passes through Redis."""

    def __init__(self, url, models, reference):
        self.store, self.name, self.reference = Store(url), uuid.uuid4().hex, reference
        self.monitor_store, self.repository = MonitorStore(self.store, self.name), FolderRepository(models)
        self.scorer = Scorer(self.store, self.name, scorer_job(url, models, QUEUE, false_alarm_every=str(BUDGET)))
        self.outbox, self.rng, self.sent = Outbox(self.store, self.name, "team"), np.random.default_rng(1), []
        reference.save(models / self.name)

    async def send(self, windows, **shifts):
        version = self.reference.manifest.version
        for _ in range(windows):
            self.sent.append(self.rng.normal([shifts.get(name, 0) for name in COLUMNS], size=(WINDOW, len(COLUMNS))))
            await self.monitor_store.append(
                AppendRequest(chunks=pack_chunks(Batch.of_numbers(self.sent[-1]))), version, 600
            )
            assert await self.scorer.run_time_slice(version, 600)

    async def incidents(self):
        return [json.loads(one) for one in await self.monitor_store.incidents(9)][::-1]

    async def messages(self):
        told = []
        while claim := await self.outbox.claim(600):
            told.append((claim.event.data["features"][0]["name"], claim.event.data["ending"]))
            await self.outbox.ack_delivery(claim, "delivered")
        return told


@pytest.fixture(scope="module")
def reference():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, len(COLUMNS))), columns=COLUMNS)
    return latentwatch.fit(rows, window=WINDOW, flow="identity", projections=8, device="cpu")


@pytest.fixture
def with_two_open(redis_url, reference, tmp_path):
    async def run(scenario):
        site = Site(redis_url, tmp_path, reference)
        await register_first_version(site.repository, site.monitor_store)
        await site.outbox.subscribe(0)
        await site.send(10)
        await site.send(16, a=2)
        await site.send(16, a=2, d=2)
        assert await site.messages() == [("a", None), ("d", None)]
        await scenario(site)
        await site.store.close()

    return lambda scenario: asyncio.run(run(scenario))


def test_each_incident_resolves_by_itself_as_it_does_offline(with_two_open):
    async def scenario(site):
        state = await site.monitor_store.snapshot()
        assert [start.id for start in state.open_events(site.name)] == [one["id"] for one in await site.incidents()]
        for incident in state.alarm.incidents:
            assert await read_chart_data(site.store, site.name, incident.unusual_window, incident.id)
        summary = await site.store.redis.hget(key(site.name, "state"), "alarm")
        assert json.loads(summary)["history"]["values"] == ""

        await site.send(16, d=2)
        assert await site.messages() == [("a", "recovered")]
        first, second = await site.incidents()
        assert second["state"] == "open"
        assert await first_row_since_incident(site.monitor_store) == (first["resolved_window"] + 1) * WINDOW
        await site.send(16)
        assert await site.messages() == [("d", "recovered")]

        verdicts = (site.reference.test(rows) for rows in site.sent)
        windows = [ScoredWindow(window=number, time=None, verdict=one) for number, one in enumerate(verdicts)]
        offline = evaluate(AlarmState(), windows, FalseAlarmBudget.parse(str(BUDGET))).incidents
        served = [(one["opened_window"], one["resolved_window"], one["severity"]) for one in await site.incidents()]
        assert served == [(one.opened_window, one.resolved_window, one.severity) for one in offline]

    with_two_open(scenario)


def test_a_refit_accepts_both_changes_and_a_new_reference_resolves_both(with_two_open, tmp_path):
    async def scenario(site):
        refit = await operations.refit(
            site.repository, site.monitor_store, site.reference.manifest, None, accept_all=True
        )
        first, second = await site.incidents()
        assert refit.incidents == (first["id"], second["id"])
        assert refit.accepts == f"{first['summary']}; {second['summary']}"
        assert {one.name for one in refit.accepted_features if one.change} >= {"a", "d"}
        assert refit.first_row == (second["began_window"] + 1) * WINDOW

        new = latentwatch.fit(np.concatenate(site.sent[-12:]), window=WINDOW, detector="god2ks", flow="identity")
        new.save(tmp_path / site.name)
        await site.monitor_store.submit(publish := Deployment(kind="publish", version=new.manifest.version))
        await site.monitor_store.activate(new.manifest, publish)
        assert await site.scorer.run_time_slice(new.manifest.version, 600)
        assert await site.messages() == [("a", "replaced"), ("d", "replaced")]

    with_two_open(scenario)


def test_a_deleted_folder_resolves_both(with_two_open):
    async def scenario(site):
        assert await WorkQueue(site.store, site.name, QUEUE).end_incidents()
        assert await site.messages() == [("a", "removed"), ("d", "removed")]

    with_two_open(scenario)
