"""Give each monitor that has work a short time slice in turn, so that a busy one starves no other."""

import asyncio
import logging
import math
import signal
import time
from collections.abc import Container
from contextlib import suppress

from latentwatch.core.errors import LatentwatchError, Unavailable
from latentwatch.service.registry.location import open_repository
from latentwatch.service.scorer.cleanup import DeletedMonitorCleanup
from latentwatch.service.scorer.config import ScorerConfig
from latentwatch.service.scorer.monitor import Scorer
from latentwatch.service.store import Store
from latentwatch.service.store.cluster_poller import ClusterPoller
from latentwatch.service.store.deployments import MonitorPhase
from latentwatch.service.store.state import HEARTBEAT_SECONDS, PollState

log = logging.getLogger(__name__)

# These times were chosen by hand. Shorter ones give earlier verdicts, and spend more of a core on polling.
_POLL_SECONDS = 0.05  # Rounds start no more often, so windows that come quickly are tested together.
_LONGEST_POLL_SECONDS = 0.2
_POLL_SHARE = 0.2  # Between those two, the pause is this share of the time since there was last any work.
_POLL_SECONDS_PER_MONITOR = 0.001  # This bounds the share of a core that polling takes.
_ROUND_SECONDS = 2  # The slices of one round share this time, within the bounds below.
_SLICE_SECONDS = 0.05, 0.25
_OUTAGE_SECONDS = 0.5
_LISTING_SECONDS = 0.25  # The list of monitors changes rarely, so not every round reads it.


class Scheduler:
    """Run the scorers of all monitors in one process, by round robin."""

    def __init__(self, config: ScorerConfig) -> None:
        self._config, self._repository = config, open_repository(config.models)
        self._store = Store(config.redis, cluster=config.cluster)
        self._poller = ClusterPoller(self._store)
        self._scorers: dict[str, Scorer] = {}
        self._reachable: Container[str] = ()
        self._names: list[str] = []
        self._listed_at, self._worked_at = -math.inf, time.monotonic()
        self._stopping = False

    async def run(self) -> None:
        """Score until SIGTERM. The current time slice is finished, so that no claim is left to expire."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.stop)
        async with asyncio.TaskGroup() as tasks:
            cleanup, outage = DeletedMonitorCleanup(self._store, self._config, lambda: self._names), None
            background = tasks.create_task(self._maintain()), tasks.create_task(cleanup.run())
            while not self._stopping:
                try:
                    started = time.monotonic()
                    await self._pause(started, has_worked=await self._round())
                    if outage:
                        log.info("scoring again")
                    outage = None
                except LatentwatchError as error:
                    if not outage:
                        log.error("cannot score: %s", error)
                    outage = error
                    await asyncio.sleep(_OUTAGE_SECONDS)
            # A Redis error can swallow the cancellation, so cancel again until the tasks stop.
            while [task for task in background if task.cancel()]:
                await asyncio.wait(background, timeout=_POLL_SECONDS)
        await self._store.close()

    def stop(self) -> None:
        """Ask `run` to return after the current time slice."""
        self._stopping = True

    async def _pause(self, started: float, *, has_worked: bool) -> None:
        """Wait after a round that began at `started`. There is no wait while a backlog fills the rounds."""
        now = time.monotonic()
        if has_worked:
            self._worked_at, seconds = now, started + _POLL_SECONDS - now
        else:
            backed_off = min(_LONGEST_POLL_SECONDS, _POLL_SHARE * (now - self._worked_at))
            seconds = max(_POLL_SECONDS, backed_off, _POLL_SECONDS_PER_MONITOR * len(self._scorers))
        if seconds > 0:
            await asyncio.sleep(seconds)

    async def _round(self) -> bool:
        """Give a time slice to each monitor that needs one. Return False if there was nothing to do."""
        if time.monotonic() >= self._listed_at + _LISTING_SECONDS:
            self._names, self._listed_at = self._repository.names(), time.monotonic()
        self._reachable = states = await self._poller.states(self._names, PollState)
        served = {name: state.reference for name, state in states.items() if state.reference}
        wanted = (name for name in self._names if name in served or name not in states)
        self._scorers = {
            name: self._scorers.get(name) or Scorer(self._store, name, self._config.for_monitor(name))
            for name in wanted
        }
        scoring = {
            name for name in served if _has_work(states[name]) or not self._scorers[name].has_loaded(served[name])
        }
        joining = {name for name in served if 0 < states[name].join_due <= time.time()}
        due = [name for name in served if name in scoring or name in joining]
        shortest, longest = _SLICE_SECONDS
        seconds, worked = min(longest, max(shortest, _ROUND_SECONDS / (len(due) or 1))), False
        failure = None
        for name in due:
            try:
                if name in scoring and not self._stopping:
                    worked |= await self._scorers[name].run_time_slice(served[name], seconds)
                if name in joining and not self._stopping:
                    worked |= await self._scorers[name].join_labels(served[name], seconds)
            except LatentwatchError as error:
                failure = error
                if not await self._poller.states([name], PollState):  # Otherwise only this monitor is affected.
                    break
        if failure and not worked:
            raise failure
        return worked

    async def _maintain(self) -> None:
        """Do each monitor's periodic work at intervals, until this is cancelled."""
        pause = min(HEARTBEAT_SECONDS / 2, self._config.settings.shortest_window_age() / 10)
        while True:
            started = time.monotonic()
            for name, scorer in list(self._scorers.items()):
                if name in self._reachable:
                    with suppress(Unavailable):
                        await scorer.maintain()
            spent = time.monotonic() - started
            await asyncio.sleep(max(_POLL_SECONDS, pause, min(10 * spent, HEARTBEAT_SECONDS)))


def _has_work(state: PollState) -> bool:
    """Return whether windows are waiting, or whether a new reference has yet to end the old one's incidents."""
    is_behind = state.windows > state.scored or state.alarm_reference != state.reference
    return state.phase is MonitorPhase.SERVING and is_behind
