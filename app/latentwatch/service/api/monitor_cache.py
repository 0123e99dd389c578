"""Cache the served monitors in this process. Redis says which version of its reference each one serves."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass

from latentwatch.core.errors import BadReference, LatentwatchError, Unavailable, UnknownMonitor
from latentwatch.core.monitor_settings import BACKLOG_BYTES, MonitorSettings, SettingsByMonitor
from latentwatch.data.manifest import Manifest
from latentwatch.service.api.batcher import WriteBatcher
from latentwatch.service.registry.reconciler import poll_seconds, register_first_version
from latentwatch.service.registry.repository import FolderStatus, ModelRepository, is_name
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.cluster_poller import ClusterPoller
from latentwatch.service.store.connection import STATE_FORMAT
from latentwatch.service.store.deployments import MonitorPhase, is_placeholder
from latentwatch.service.store.state import PollState
from latentwatch.service.store.state_hash import read_states

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class MonitorHandle:
    """What the API needs in order to serve one monitor."""

    manifest: Manifest  # While the monitor learns, this is a placeholder with no columns.
    store: MonitorStore
    batcher: WriteBatcher
    settings: MonitorSettings

    @property
    def learning(self) -> bool:
        """Return whether the monitor is still collecting the rows for its first reference."""
        return is_placeholder(self.manifest.version)


class MonitorCache:
    """The monitors that this process serves, and those that it cannot serve.

    `monitors` and `broken` are replaced and never modified, so a caller may await while it iterates over them.
    """

    def __init__(self, repository: ModelRepository, store: Store, settings: SettingsByMonitor) -> None:
        self.repository, self._store, self._settings = repository, store, settings
        self._poller = ClusterPoller(store)
        self.monitors: dict[str, MonitorHandle] = {}
        self.broken: dict[str, str] = {}  # The value says why the monitor is not served.

    def find(self, name: str) -> MonitorHandle:
        """Return a served monitor, or raise an error that says why it is not served."""
        if name not in self.monitors and name not in self.broken and (folder := self.repository.peek(name)):
            self._set(name, folder.manifest or folder.error)  # Rows may follow a `fit` before the next poll.
        if name in self.monitors:
            return self.monitors[name]
        if name in self.broken:
            raise Unavailable(f"monitor {name!r} is not being served: {self.broken[name]}")
        raise UnknownMonitor(f"there is no monitor {name[:80]!r}; GET /v1/monitors lists them")

    async def follow(self) -> None:
        """Refresh the cache at intervals, until this is cancelled."""
        while True:
            await asyncio.sleep(poll_seconds(len(self.monitors)))
            with suppress(LatentwatchError):
                await self.refresh_all()

    async def refresh_all(self) -> None:
        """Bring all monitors up to date with the repository and with Redis."""
        known, folders = {*self.monitors, *self.broken}, await asyncio.to_thread(self.repository.scan)
        for name in known - folders.keys():
            log.info("%s: no longer served, because its folder is gone", name)
            self._set(name, None)
        states = await self._poller.states(list(filter(is_name, folders)), PollState)
        for name, folder in folders.items():
            if name in states:
                self._set(name, await self._resolve(name, folder, states[name]))
            elif name not in self.monitors:  # Its name is not allowed, or its Redis node is down.
                self._set(name, folder.manifest or folder.error)

    async def refresh(self, name: str) -> None:
        """Bring one monitor up to date, without waiting for the next poll."""
        state = (await read_states(self._store, [name], PollState))[name]
        handle = self.monitors.get(name)
        if handle and state.phase is MonitorPhase.SERVING and handle.manifest.version == state.reference:
            return
        folder = await asyncio.to_thread(self.repository.get, name)
        self._set(name, await self._resolve(name, folder, state) if folder else None)

    async def _resolve(self, name: str, folder: FolderStatus, state: PollState) -> Manifest | str | None:
        """Return the manifest to serve, or an error. A monitor that Redis does not know is registered first."""
        if state.phase is MonitorPhase.UNREADABLE:
            return f"its state in Redis has format {state.format}, and this release reads format {STATE_FORMAT}"
        handle = self.monitors.get(name)
        # Learning may have been started again with other options, and all placeholders have the same version.
        is_relearning = handle and handle.learning and handle.manifest != folder.manifest
        if handle and handle.manifest.version == state.reference and not is_relearning:
            return handle.manifest
        monitor_store = MonitorStore(self._store, name)
        if state.phase is MonitorPhase.UNREGISTERED:
            if folder.error:
                return folder.error
            await register_first_version(self.repository, monitor_store)
        try:
            return await monitor_store.served_manifest()
        except BadReference as error:
            return str(error)

    def _set(self, name: str, found: Manifest | str | None) -> None:
        """Store a manifest to serve, an error, or None for a monitor that is gone."""
        if found == (self.monitors[name].manifest if name in self.monitors else self.broken.get(name)):
            return
        if isinstance(found, str):
            log.error("%s: %s", name, found)
        monitors, broken = self.monitors.copy(), self.broken.copy()
        monitors.pop(name, None)
        broken.pop(name, None)
        if isinstance(found, Manifest):
            settings = self._settings.of(name)
            # Nothing is scored before the first fit, so a small limit would keep that fit from getting its rows.
            least = BACKLOG_BYTES if is_placeholder(found.version) else 0
            monitor_store = MonitorStore(self._store, name, max(settings.max_backlog, least))
            batcher = WriteBatcher(monitor_store, found.version, settings.max_window_age)
            monitors[name] = MonitorHandle(found, monitor_store, batcher, settings)
        elif found:
            broken[name] = found
        self.monitors, self.broken = dict(sorted(monitors.items())), dict(sorted(broken.items()))
