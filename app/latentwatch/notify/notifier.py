"""Watch every monitor's outbox, and wake the couriers that have something to deliver."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from latentwatch.errors import Unavailable
from latentwatch.notify.courier import Courier
from latentwatch.notify.receiver import build_receivers
from latentwatch.notify.settings import NotifySettings
from latentwatch.store import Store
from latentwatch.store.nodes import Nodes
from latentwatch.store.outbox import Outbox, Roster

log = logging.getLogger(__name__)

_SHORTEST_POLL_SECONDS = 0.2
_POLL_SECONDS_PER_MONITOR = 0.004  # so that looking costs the same share of a core, however many there are


class Notifier:
    def __init__(
        self,
        store: Store,
        settings: NotifySettings,
        *,
        webhooks: Iterable[str] = (),
        monitors: Callable[[], Iterable[str]],
        url: str,
    ) -> None:
        """`monitors` gives the names that are served at the moment. Links go to `url`, unless there is a public one."""
        self._monitors, self._roster, self._started = monitors, Roster(store), time.time()
        self._nodes = Nodes(store)
        self.public_url = (settings.public_url or url).rstrip("/")
        self.receivers = build_receivers(settings, webhooks)
        self.couriers = [Courier(store, receiver, self.public_url) for receiver in self.receivers]
        self._routes: dict[str, list[Courier]] = {}
        self._marks: dict[str, object] = {}

    def outboxes(self, monitor: str) -> list[Outbox]:
        return [courier.outbox(monitor) for courier in self.couriers if courier.receiver.follows(monitor)]

    async def disabled(self) -> list[str]:
        """The receivers that have said that they are gone."""
        return [courier.receiver.name for courier in self.couriers if await courier.throttle.is_disabled()]

    async def subscribe(self) -> None:
        """Once, at the start: what was failing or disabled is tried again."""
        served = list(self._monitors())
        for courier in self.couriers:
            await courier.throttle.enable()
            for pattern in courier.receiver.monitors:
                if not set(pattern) & set("*?") and pattern not in served:
                    log.warning("receiver %s: there is no monitor %s yet", courier.receiver.name, pattern)
        if self.couriers:
            # Monitors that were removed meanwhile may still owe a resolution.
            await self._follow({*served, *await self._roster.names()})

    async def run(self) -> None:
        """Until cancelled."""
        await asyncio.gather(*(courier.run() for courier in self.couriers), self._watch())

    async def _watch(self) -> None:
        while self.couriers:
            with suppress(Unavailable):
                await self._look()
            await asyncio.sleep(max(_SHORTEST_POLL_SECONDS, _POLL_SECONDS_PER_MONITOR * len(self._routes)))

    async def _look(self) -> None:
        served = set(self._monitors())
        marks = await self._nodes.poll(list(served | self._routes.keys()), self._roster.marks)
        await self._follow(marks.keys() - self._routes.keys())
        changed = [name for name, mark in marks.items() if name not in self._marks or mark != self._marks[name]]
        self._marks |= marks
        for monitor in changed:
            for courier in self._routes[monitor]:
                courier.look_at(monitor)
        await self._roster.add(*changed)  # again, in case Redis was emptied
        for monitor, mark in marks.items():
            if monitor not in served and mark is None:
                await self._leave(monitor)

    async def _follow(self, monitors: Iterable[str]) -> None:
        for monitor in monitors:
            for outbox in self.outboxes(monitor):
                await outbox.subscribe(self._started)
            self._routes[monitor] = [courier for courier in self.couriers if courier.receiver.follows(monitor)]

    async def _leave(self, monitor: str) -> None:
        if all([await outbox.close() for outbox in self.outboxes(monitor)]):
            await self._roster.remove(monitor)
            del self._marks[monitor]
            for courier in self._routes.pop(monitor):
                courier.forget(monitor)
