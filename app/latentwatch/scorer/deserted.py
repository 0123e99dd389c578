"""Monitors whose folder was deleted by hand. Their state stays in Redis, since the folder may come back."""

import asyncio
import logging
import time
from contextlib import suppress

from latentwatch.errors import LatentwatchError, Unavailable
from latentwatch.lifecycle.shelf import Shelf
from latentwatch.store import MonitorStore, Store
from latentwatch.store.outbox import Roster
from latentwatch.store.work import Policy, WorkQueue

log = logging.getLogger(__name__)

_POLL_SECONDS = 2
_GRACE_SECONDS = 60  # a deployment may delete a folder and write it again


class Deserted:
    def __init__(self, shelf: Shelf, store: Store, policy: Policy) -> None:
        self._shelf, self._store, self._policy = shelf, store, policy
        self._roster = Roster(store, "scorer")
        self._missed_since: dict[str, float] = {}

    async def run(self) -> None:
        """Until cancelled."""
        while True:
            with suppress(LatentwatchError):
                await self.look()
            await asyncio.sleep(_POLL_SECONDS)

    async def look(self) -> None:
        known, present, now = set(await self._roster.names()), set(self._shelf.folders()), time.monotonic()
        await self._roster.add(*present - known)
        self._missed_since = {name: self._missed_since.get(name, now) for name in known - present}
        for name, since in self._missed_since.items():
            if now - since >= _GRACE_SECONDS:
                with suppress(Unavailable):
                    await self._wind_down(name)

    async def _wind_down(self, name: str) -> None:
        state, queue = await MonitorStore(self._store, name).snapshot(), WorkQueue(self._store, name, self._policy)
        if state.reference is None:
            await self._roster.remove(name)
        elif not state.has_scorer:  # during a roll-out, other replicas may have the folder
            await queue.tend("")  # its kept rows still expire
            if state.alarm.incident and await queue.end_incident():
                log.warning("%s: its folder is gone, so incident %s is resolved", name, state.alarm.incident.id)
