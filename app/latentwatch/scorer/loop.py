"""Score each monitor's backlog in turn."""

import asyncio
import logging
import os
import time

import numpy as np

from latentwatch.alarms import Budget, ScoredWindow, fold
from latentwatch.errors import LatentwatchError, Unavailable
from latentwatch.records import Verdict
from latentwatch.reference import Reference, load
from latentwatch.schema import Batch
from latentwatch.scorer.job import Job
from latentwatch.store import Monitor, MonitorStore, Store
from latentwatch.store.monitor import HEARTBEAT_SECONDS

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.05
_PAUSE_AFTER_ERROR_SECONDS = 2


class Scorer:
    def __init__(self, reference: Reference, store: MonitorStore, budget: Budget) -> None:
        self._reference, self._store, self._budget = reference, store, budget
        self._next_heartbeat = self._resume_at = 0.0

    async def score_waiting(self) -> bool:
        """One batch. False if there was nothing to do."""
        work = await self._store.waiting()
        if work is None:
            return False
        tested = iter(self._reference.test_many([w.batch for w in work.windows if w.batch is not None]))
        version = self._reference.manifest.version
        scored = (
            ScoredWindow(
                window=window.number,
                time=window.time,
                verdict=Verdict(rows=window.rows, reference=version, status="other_schema")
                if window.batch is None
                else next(tested),
            )
            for window in work.windows
        )
        ledger = fold(work.state, scored, self._budget, work.incident_prefix)
        if await self._store.commit(work, ledger):
            for change in ledger.changes:
                verb = "opened" if change.is_open else "resolved"
                log.info("%s: incident %s %s", self._store.monitor.name, change.id, verb)
        return True

    async def take_turn(self) -> bool:
        """As `score_waiting`, but a failure only pauses this monitor, and its heartbeat with it."""
        if time.monotonic() < self._resume_at:
            return False
        try:
            worked = await self.score_waiting()
            if time.monotonic() >= self._next_heartbeat:
                await self._store.heartbeat()
                self._next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
            return worked
        except Exception as error:
            log.error(
                "%s: cannot score: %s",
                self._store.monitor.name,
                error,
                exc_info=not isinstance(error, Unavailable),
            )
            self._resume_at = time.monotonic() + _PAUSE_AFTER_ERROR_SECONDS
            return False


async def run(job: Job) -> None:
    """Until the parent process is gone."""
    parent, store, scorers = os.getppid(), Store(job.redis), []
    for name, folder in job.folders.items():
        try:
            reference = load(folder, job.device)
        except LatentwatchError as error:
            log.error("%s: %s", name, error)
            continue
        _warm_up(reference)
        monitor = MonitorStore(store, Monitor.of(name, reference.manifest, job.max_age))
        budget = Budget.parse(job.false_alarm_every or reference.manifest.false_alarm_every)
        scorers.append(Scorer(reference, monitor, budget))
    log.info("scoring %d of %d monitors", len(scorers), len(job.folders))
    while os.getppid() == parent:
        if not sum([await scorer.take_turn() for scorer in scorers]):
            await asyncio.sleep(_IDLE_SECONDS)


def _warm_up(reference: Reference) -> None:
    """Compile the kernels and sort the bank before saying that we are ready."""
    schema = reference.manifest.schema
    numbers = np.zeros((8, schema.width - len(schema.categorical)), schema.dtype)
    reference.test(Batch(numbers, np.full((8, len(schema.categorical)), None)))
