"""Clean up after a monitor whose folder was deleted by hand. Its state stays in Redis, as the folder may return."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from latentwatch.core.errors import LatentwatchError, Unavailable
from latentwatch.service.scorer.config import ScorerConfig
from latentwatch.service.scorer.labels import LabelJoiner
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.deployments import MonitorPhase
from latentwatch.service.store.label_work import OutOfDate
from latentwatch.service.store.outbox import KnownMonitors
from latentwatch.service.store.work import WorkQueue

log = logging.getLogger(__name__)

_POLL_SECONDS = 2
_GRACE_SECONDS = 60  # Chosen by hand. A roll-out may delete a folder and write it again.


class DeletedMonitorCleanup:
    """Resolve the incidents of a monitor that has lost its folder, and let its rows expire."""

    def __init__(self, store: Store, config: ScorerConfig, present: Callable[[], Iterable[str]]) -> None:
        """Take a function `present`, which returns the monitors that have a folder."""
        self._store, self._config, self._present = store, config, present
        self._known = KnownMonitors(store, "scorer")
        self._missing_since: dict[str, float] = {}

    async def run(self) -> None:
        """Call `check` at intervals, until this is cancelled."""
        while True:
            with suppress(LatentwatchError):
                await self.check()
            await asyncio.sleep(_POLL_SECONDS)

    async def check(self) -> None:
        """Record the monitors that are present, and clean up those that have been missing for the grace period."""
        known, present, now = set(await self._known.names()), set(self._present()), time.monotonic()
        await self._known.add(*present - known)
        self._missing_since = {name: self._missing_since.get(name, now) for name in known - present}
        for name, since in self._missing_since.items():
            if now - since >= _GRACE_SECONDS:
                with suppress(Unavailable, OutOfDate):
                    await self._clean_up(name)

    async def _clean_up(self, name: str) -> None:
        state = await MonitorStore(self._store, name).snapshot()
        queue = WorkQueue(self._store, name, self._config.for_monitor(name).queue)
        if state.phase in (MonitorPhase.UNREGISTERED, MonitorPhase.UNREADABLE):
            await self._known.remove(name)
        elif not state.has_scorer:  # During a roll-out, other replicas may still have the folder.
            await queue.maintain("")  # This lets its kept rows expire.
            if state.alarm.open and await queue.end_incidents():
                log.warning("%s: its folder is gone, so its open incidents are resolved", name)
            if state.performance_incidents or 0 < state.join_due <= time.time():
                await LabelJoiner(self._store, name, self._config.settings.of(name)).clean_up()
