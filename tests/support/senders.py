"""Store rows without a service or a fitted reference."""

import asyncio
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate
from latentwatch.core.errors import Unavailable
from latentwatch.core.results import Verdict
from latentwatch.data.schema import Batch
from latentwatch.service.registry.warmup import WarmupOptions
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.connection import is_cluster
from latentwatch.service.store.monitor import AppendRequest, pack_chunks
from latentwatch.service.store.work import QueueConfig, WorkQueue


class Sender:
    """One process's connections to Redis. Its rows are their own numbers, and its windows have four rows."""

    def __init__(self, run, store):
        self.run, self.store, self.acknowledged, self.sent, self._known = run, store, [], 0, set()

    def send(self, count, monitor="pump", width=1, **details):
        kept = MonitorStore(self.store, monitor)
        if monitor not in self._known:
            self.run(kept.activate(replace(WarmupOptions().placeholder_manifest(), version="a", window=4)))
            self._known.add(monitor)
        self.sent += count
        numbers = np.arange(self.sent - count, self.sent, dtype=float)
        chunks = pack_chunks(Batch.of_numbers(np.repeat(numbers[:, None], width, axis=1)))
        if not (seen := self.run(kept.append(AppendRequest(chunks=chunks, **details), "a", 600))):
            self.acknowledged += numbers.tolist()
        return seen

    def score(self, monitor="pump", keep_rows=0):
        queue = WorkQueue(self.store, monitor, QueueConfig(max_age=600, lease=600, keep_rows=keep_rows, keep_for=600))
        verdict = Verdict(rows=4, reference="a", evidence=-2.0)
        while work := self.run(queue.claim(500)):
            scored = (ScoredWindow(window=one.number, time=one.time, verdict=verdict) for one in work.windows)
            assert self.run(queue.commit(work, evaluate(work.state or AlarmState(), scored, FalseAlarmBudget())))

    def stored(self, monitor="pump"):
        return self.run(MonitorStore(self.store, monitor).rows(0))[1].numbers[:, 0].tolist()


def retry(call, *arguments, seconds=20):
    """Repeat a call through an outage, as a client does."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(Unavailable):
            return call(*arguments)
        time.sleep(0.05)
    return call(*arguments)


@contextmanager
def sender_to(url):
    with asyncio.Runner() as runner:
        store = Store(url, cluster=runner.run(is_cluster(url)))
        try:
            yield Sender(runner.run, store)
        finally:
            runner.run(store.close())
