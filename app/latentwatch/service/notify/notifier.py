"""Watch every monitor for problems and for new events, and wake the dispatchers that have something to deliver."""

import asyncio
import logging
import socket
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from latentwatch.core.errors import BadInput, Unavailable
from latentwatch.core.monitor_settings import SettingsByMonitor
from latentwatch.data.manifest import check_name
from latentwatch.service.notify.dispatcher import Dispatcher
from latentwatch.service.notify.outage import OutageReporter
from latentwatch.service.notify.sender import build_receivers
from latentwatch.service.notify.settings import NotifySettings
from latentwatch.service.notify.watcher import ProblemWatcher
from latentwatch.service.store import Store
from latentwatch.service.store.cluster_poller import ClusterPoller
from latentwatch.service.store.outbox import KnownMonitors, Outbox

log = logging.getLogger(__name__)

# Each pair is the shortest pause between polls, and the pause per monitor, which bounds the cost. They are set by hand.
_EVENT_POLL_SECONDS = 0.2, 0.004
_PROBLEM_POLL_SECONDS = 1.0, 0.01


class Notifier:
    """Run the problem watcher, the outage reporter and one dispatcher for each receiver."""

    def __init__(
        self,
        store: Store,
        settings: NotifySettings,
        *,
        webhooks: Iterable[str] = (),
        monitors: Callable[[], Iterable[str]],
        broken: Callable[[], Mapping[str, str]] = dict,
        url: str,
        by_monitor: SettingsByMonitor | None = None,
        cache: Path | None = None,
    ) -> None:
        """Build the receivers. Nothing is sent until `run`.

        Args:
            webhooks: URLs of plain webhooks, besides the receivers in `settings`.
            monitors: Returns the names of the monitors that are being served.
            broken: Returns the reason why each of the other monitors is not served.
            url: Where links lead, unless `settings` has a public URL.
            by_monitor: The settings of each monitor.
            cache: A folder for a copy of what the receivers were told is open.
        """
        self._monitors, self._broken, self._started = monitors, broken, time.time()
        self._known, self._poller = KnownMonitors(store), ClusterPoller(store)
        self._by_monitor = by_monitor or SettingsByMonitor()
        self._watcher = ProblemWatcher(store, self._by_monitor)
        self.public_url = (settings.public_url or url).rstrip("/")
        self.receivers = build_receivers(settings, webhooks, self._by_monitor)
        self._dispatchers = [Dispatcher(store, receiver, self.public_url, cache) for receiver in self.receivers]
        replica = f"{socket.gethostname()} {url}"
        self._outages = OutageReporter(store, self._dispatchers, replica, self._present, self._watcher.is_silenced)
        self._routes: dict[str, list[Dispatcher]] = {}
        self._change_tokens: dict[str, object] = {}

    def outboxes(self, monitor: str) -> list[Outbox]:
        """Return the monitor's outbox as seen by each receiver that may be sent messages about it."""
        return [one.outbox(monitor) for one in self._dispatchers if one.handles(monitor)]

    def receivers_of(self, monitor: str) -> list[str]:
        """Return the names of the receivers that follow a monitor."""
        return [receiver.name for receiver in self.receivers if receiver.follows(monitor)]

    async def disabled(self) -> list[str]:
        """Return the names of the receivers that have answered that they are gone."""
        return [one.receiver.name for one in self._dispatchers if await one.rate_limiter.is_disabled()]

    async def subscribe(self) -> None:
        """Prepare for `run`. Messages that were failing, and receivers that were disabled, are tried again."""
        names = self._present()
        for dispatcher in self._dispatchers:
            for pattern in dispatcher.receiver.monitors:
                if not set(pattern) & set("*?") and pattern not in names:
                    log.warning("receiver %s: there is no monitor %s yet", dispatcher.receiver.name, pattern)
        for section in self._by_monitor.unmatched(names):
            log.warning("the config file has settings for %s, but there is no such monitor yet", section)
        # Monitors that were removed meanwhile may still need a resolution.
        names |= {name for dispatcher in self._dispatchers for name in dispatcher.load_disk_cache()}
        for dispatcher in self._dispatchers:
            await dispatcher.rate_limiter.enable()
        await self._follow(names | set(await self._known.names()))

    async def run(self) -> None:
        """Watch and deliver until cancelled. With no receivers, problems still reach the log and the status."""
        await asyncio.gather(
            *(dispatcher.run() for dispatcher in self._dispatchers),
            self._outages.run(),
            self._repeat(self._poll_events, *_EVENT_POLL_SECONDS),
            self._repeat(self._poll_problems, *_PROBLEM_POLL_SECONDS),
        )

    async def _repeat(self, poll: Callable[[], Awaitable[None]], shortest: float, per_monitor: float) -> None:
        while True:
            with suppress(Unavailable):
                await poll()
            await asyncio.sleep(max(shortest, per_monitor * len(self._routes)))

    def _present(self) -> set[str]:
        """Return the monitors that have a folder. A folder whose name is not allowed is no monitor."""
        names = set(self._monitors())
        for name in self._broken():
            with suppress(BadInput):
                names.add(check_name(name))
        return names

    async def _poll_problems(self) -> None:
        if self._outages.is_down:
            self._watcher.reset()
        await self._watcher.check(list(self._routes), set(self._monitors()), self._broken(), time.time())

    async def _poll_events(self) -> None:
        present = self._present()
        tokens = await self._poller.poll(list(present | self._routes.keys()), self._known.change_tokens)
        await self._follow(tokens.keys() - self._routes.keys())
        changed = [name for name, token in tokens.items() if token != self._change_tokens.get(name, "unseen")]
        self._change_tokens |= tokens
        for monitor in changed:
            for dispatcher in self._routes[monitor]:
                dispatcher.schedule(monitor)
        await self._known.add(*changed)  # This is repeated, in case Redis was emptied.
        for monitor, token in tokens.items():
            if monitor not in present and token is None:
                await self._unfollow(monitor)

    async def _follow(self, monitors: Iterable[str]) -> None:
        for monitor in monitors:
            for outbox in self.outboxes(monitor):
                await outbox.subscribe(self._started)
            self._routes[monitor] = [one for one in self._dispatchers if one.handles(monitor)]

    async def _unfollow(self, monitor: str) -> None:
        if all([await outbox.is_finished() for outbox in self.outboxes(monitor)]):
            await self._known.remove(monitor)
            del self._change_tokens[monitor]
            for dispatcher in self._routes.pop(monitor):
                await dispatcher.forget(monitor)
