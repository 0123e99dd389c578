"""Give each monitor that has work a short turn, round after round, so that a busy one starves no other."""

import asyncio
import logging
import signal
import time
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from latentwatch.errors import LatentwatchError, Unavailable
from latentwatch.lifecycle.shelf import Shelf
from latentwatch.scorer.deserted import Deserted
from latentwatch.scorer.job import Job
from latentwatch.scorer.monitor import Scorer
from latentwatch.store import Store
from latentwatch.store.connection import STATE_FORMAT
from latentwatch.store.nodes import Nodes
from latentwatch.store.snapshot import LEARNING, Glance
from latentwatch.store.work import HEARTBEAT_SECONDS

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.05
_IDLE_SECONDS_PER_MONITOR = 0.001
_ROUND_SECONDS = 2
_TURN_SECONDS = 0.05, 0.25
_OUTAGE_SECONDS = 0.5


class Rounds:
    def __init__(self, job: Job) -> None:
        self._job, self._shelf = job, Shelf(Path(job.models))
        self._store = Store(job.redis, cluster=job.cluster)
        self._nodes = Nodes(self._store)
        self._scorers: dict[str, Scorer] = {}
        self._reachable: Container[str] = ()
        self._stopping = False

    async def run(self) -> None:
        """Until SIGTERM. The turn in hand is finished, so that no claim is left to lapse."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.stop)
        async with asyncio.TaskGroup() as tasks:
            deserted, outage = Deserted(self._shelf, self._store, self._job.policy), None
            chores = tasks.create_task(self._tend()), tasks.create_task(deserted.run())
            while not self._stopping:
                try:
                    if not await self._round():
                        await asyncio.sleep(max(_IDLE_SECONDS, _IDLE_SECONDS_PER_MONITOR * len(self._scorers)))
                    if outage:
                        log.info("scoring again")
                    outage = None
                except LatentwatchError as error:
                    if not outage:
                        log.error("cannot score: %s", error)
                    outage = error
                    await asyncio.sleep(_OUTAGE_SECONDS)
            # A cancellation that meets a failing call to Redis can come out as that failure, which a chore outlives.
            while [chore for chore in chores if chore.cancel()]:
                await asyncio.wait(chores, timeout=_IDLE_SECONDS)
        await self._store.close()

    def stop(self) -> None:
        self._stopping = True

    async def _round(self) -> bool:
        """False if there was nothing to do."""
        names = self._shelf.folders()
        self._reachable = states = await self._nodes.states(names, Glance)
        served = {name: one.reference for name, one in states.items() if one.reference and one.format == STATE_FORMAT}
        wanted = (name for name in names if name in served or name not in states)
        self._scorers = {name: self._scorers.get(name) or Scorer(self._store, name, self._job) for name in wanted}
        due = [name for name in served if _has_work(states[name]) or not self._scorers[name].has_ready(served[name])]
        shortest, longest = _TURN_SECONDS
        seconds, worked = min(longest, max(shortest, _ROUND_SECONDS / (len(due) or 1))), False
        failure = None
        for name in due:
            try:
                worked |= not self._stopping and await self._scorers[name].take_turn(served[name], seconds)
            except LatentwatchError as error:
                failure = error
                if not await self._nodes.states([name], Glance):  # otherwise the fault is this monitor's alone
                    break
        if failure and not worked:
            raise failure
        return worked

    async def _tend(self) -> None:
        pause = min(HEARTBEAT_SECONDS / 2, self._job.policy.max_age / 10)
        while True:
            started = time.monotonic()
            for name, scorer in list(self._scorers.items()):
                if name in self._reachable:
                    with suppress(Unavailable):
                        await scorer.tend()
            spent = time.monotonic() - started
            await asyncio.sleep(max(_IDLE_SECONDS, pause, min(10 * spent, HEARTBEAT_SECONDS)))


def _has_work(state: Glance) -> bool:
    return state.reference != LEARNING and (state.windows > state.scored or state.alarm_reference != state.reference)
