"""Deliver to one receiver: at least once, and in order for each monitor. It waits for no other receiver."""

import asyncio
import logging
import math
import random
import time
from contextlib import suppress

import httpx

from latentwatch.errors import Unavailable
from latentwatch.logs import describe
from latentwatch.notify.message import Message
from latentwatch.notify.receiver import TIMEOUT_SECONDS, Receiver, open_client
from latentwatch.store import Store
from latentwatch.store.outbox import Event, Outbox, Throttle

log = logging.getLogger(__name__)

_AT_ONCE = 8
_HOLD_SECONDS = TIMEOUT_SECONDS + 10
_LONGEST_PAUSE_SECONDS = 120
_LONGEST_SLEEP_SECONDS = 5
_PAUSE_WITHOUT_REDIS_SECONDS = 1
_GIVE_UP_SECONDS = 3 * 86_400
_GIVE_UP_ATTEMPTS = 10


class Courier:
    def __init__(self, store: Store, receiver: Receiver, public_url: str) -> None:
        self._store, self.receiver, self._public_url = store, receiver, public_url
        self.throttle = Throttle(store, receiver.name)
        self._due: dict[str, float] = {}  # when to look at a monitor's outbox again
        self._outboxes: dict[str, Outbox] = {}
        self._woken, self._slots = asyncio.Event(), asyncio.Semaphore(_AT_ONCE)

    def outbox(self, monitor: str) -> Outbox:
        if monitor not in self._outboxes:
            self._outboxes[monitor] = Outbox(self._store, monitor, self.receiver.name, self.receiver.remind_seconds)
        return self._outboxes[monitor]

    def look_at(self, monitor: str, after: float = 0) -> None:
        if after < math.inf:
            self._due[monitor] = min(self._due.get(monitor, math.inf), time.monotonic() + after)
            self._woken.set()

    def forget(self, monitor: str) -> None:
        self._outboxes.pop(monitor, None)
        self._due.pop(monitor, None)

    async def run(self) -> None:
        """Until cancelled."""
        async with open_client() as client, asyncio.TaskGroup() as deliveries:
            while True:
                monitor = await self._next_due()
                await self._slots.acquire()
                try:
                    event = await self._claim(monitor)
                except Unavailable:  # /readyz and the metrics report it
                    event = None
                    self.look_at(monitor, _PAUSE_WITHOUT_REDIS_SECONDS)
                    await asyncio.sleep(_PAUSE_WITHOUT_REDIS_SECONDS / 10)  # others may be on a node that is up
                if event is None:
                    self._slots.release()
                else:
                    deliveries.create_task(self._deliver(client, monitor, event))

    async def _next_due(self) -> str:
        while True:
            monitor = min(self._due, key=self._due.__getitem__, default="")
            wait = self._due.get(monitor, math.inf) - time.monotonic()
            if wait <= 0:
                del self._due[monitor]
                return monitor
            self._woken.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(wait, _LONGEST_PAUSE_SECONDS)):
                    await self._woken.wait()

    async def _claim(self, monitor: str) -> Event | None:
        """The event is claimed only once the receiver may be called, so that waiting does not use up the hold."""
        outbox = self.outbox(monitor)
        while True:
            if wait := await outbox.due_in():
                self.look_at(monitor, wait)
                return None
            if rest := await self._take_turn():
                await asyncio.sleep(min(rest, _LONGEST_SLEEP_SECONDS))
            elif event := await outbox.next_event(_HOLD_SECONDS):
                return event

    async def _take_turn(self) -> float:
        try:
            return await self.throttle.take_turn(self.receiver.protocol.spacing)
        except Unavailable:  # in a cluster, its node may be the only one that is down
            await asyncio.sleep(self.receiver.protocol.spacing)
            return 0

    async def _deliver(self, client: httpx.AsyncClient, monitor: str, event: Event) -> None:
        """An event is recorded as sent only afterwards, so a crash may repeat it but not lose it."""
        try:
            await self._attempt(client, self.outbox(monitor), event)
        except Exception as error:
            # The hold runs out, and it is sent again.
            log.error("receiver %s: %s while delivering for %s", self.receiver.name, describe(error), monitor)
        finally:
            self._slots.release()
            self.look_at(monitor)

    async def _attempt(self, client: httpx.AsyncClient, outbox: Outbox, event: Event) -> None:
        message = Message.about(event, self._public_url)
        attempt = await self.receiver.tell(client, message)
        if attempt.result == "delivered":
            return await outbox.settle(event, "delivered")
        problem = f"receiver {self.receiver.name}: {attempt.problem} for {message.id} of {outbox.monitor}"
        if attempt.result == "gone":
            log.error("%s; it gets nothing more until the service is restarted", problem)
            await self.throttle.disable()
            return await outbox.settle(event, "failed")
        if attempt.rest:
            await self.throttle.rest(attempt.rest)
        if attempt.result == "refused" or (event.age > _GIVE_UP_SECONDS and event.attempts >= _GIVE_UP_ATTEMPTS):
            log.error("%s; giving up on it", problem)
            return await outbox.settle(event, "abandoned")
        pause = min(_LONGEST_PAUSE_SECONDS, 0.5 * 2 ** min(event.attempts, 20)) * random.uniform(0.75, 1)
        log.warning("%s; next attempt in %.1f s", problem, max(pause, attempt.rest))
        await outbox.settle(event, "failed", pause)
