"""Which monitors this process serves. The models folder names them, and Redis says which version each one has."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass

from latentwatch.api.intake import Intake
from latentwatch.errors import BadReference, LatentwatchError, Unavailable, UnknownMonitor
from latentwatch.lifecycle.keeper import adopt, poll_seconds
from latentwatch.lifecycle.shelf import Entry, Shelf, is_name
from latentwatch.manifest import Manifest
from latentwatch.store import MonitorStore, Store
from latentwatch.store.connection import STATE_FORMAT
from latentwatch.store.nodes import Nodes
from latentwatch.store.snapshot import LEARNING, Glance, read_states

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Served:
    manifest: Manifest  # while it is learning, a stand-in with no columns
    store: MonitorStore
    intake: Intake

    @property
    def learning(self) -> bool:
        return self.manifest.version == LEARNING


class Catalogue:
    """`monitors` and `broken` are replaced and never changed, so a caller may go through them at its leisure."""

    def __init__(self, shelf: Shelf, store: Store, max_age: float) -> None:
        self.shelf, self._store, self._max_age = shelf, store, max_age
        self._nodes = Nodes(store)
        self.monitors: dict[str, Served] = {}
        self.broken: dict[str, str] = {}  # why each is not being served

    def find(self, name: str) -> Served:
        if name not in self.monitors and name not in self.broken and (entry := self.shelf.look(name)):
            self._set(name, entry.manifest or entry.error)  # rows may follow a `fit` at once
        if name in self.monitors:
            return self.monitors[name]
        if name in self.broken:
            raise Unavailable(f"monitor {name!r} is not being served: {self.broken[name]}")
        raise UnknownMonitor(f"there is no monitor {name[:80]!r}; GET /v1/monitors lists them")

    async def follow(self) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(poll_seconds(len(self.monitors)))
            with suppress(LatentwatchError):
                await self.refresh_all()

    async def refresh_all(self) -> None:
        known, entries = {*self.monitors, *self.broken}, await asyncio.to_thread(self.shelf.scan)
        for name in known - entries.keys():
            log.info("%s: no longer served, as its folder is gone", name)
            self._set(name, None)
        states = await self._nodes.states(list(filter(is_name, entries)), Glance)
        for name, entry in entries.items():
            if name in states:
                self._set(name, await self._resolve(name, entry, states[name]))
            elif name not in self.monitors:  # its name is not allowed, or its node is down
                self._set(name, entry.manifest or entry.error)

    async def refresh(self, name: str) -> None:
        state = (await read_states(self._store, [name], Glance))[name]
        if name in self.monitors and self.monitors[name].manifest.version == state.reference != LEARNING:
            return
        entry = await asyncio.to_thread(self.shelf.look, name)
        self._set(name, await self._resolve(name, entry, state) if entry else None)

    async def _resolve(self, name: str, entry: Entry, state: Glance) -> Manifest | str | None:
        if state.format != STATE_FORMAT:
            return f"its state in Redis has format {state.format}, and this release reads format {STATE_FORMAT}"
        served = self.monitors.get(name)
        # Learning may have been started again with other options, and all its stand-ins have the one version.
        is_relearning = served and served.learning and served.manifest != entry.manifest
        if served and served.manifest.version == state.reference and not is_relearning:
            return served.manifest
        kept = MonitorStore(self._store, name)
        if state.reference is None:
            if entry.error:
                return entry.error
            await adopt(self.shelf, kept)
        try:
            return await kept.served_manifest()
        except BadReference as error:
            return str(error)

    def _set(self, name: str, found: Manifest | str | None) -> None:
        """A manifest to serve, an error, or None for a monitor that is gone."""
        if found == (self.monitors[name].manifest if name in self.monitors else self.broken.get(name)):
            return
        if isinstance(found, str):
            log.error("%s: %s", name, found)
        monitors, broken = self.monitors.copy(), self.broken.copy()
        monitors.pop(name, None)
        broken.pop(name, None)
        if isinstance(found, Manifest):
            kept = MonitorStore(self._store, name)
            monitors[name] = Served(found, kept, Intake(kept, found.version, self._max_age))
        elif found:
            broken[name] = found
        self.monitors, self.broken = dict(sorted(monitors.items())), dict(sorted(broken.items()))
