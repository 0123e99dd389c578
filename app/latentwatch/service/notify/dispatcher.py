"""Deliver messages to one receiver: at least once, and in order for each monitor. It waits for no other receiver."""

import asyncio
import logging
import math
import random
import time
from contextlib import suppress
from pathlib import Path

import httpx

from latentwatch.alarms.delivery import OpenItem, Reason
from latentwatch.alarms.events import Event
from latentwatch.core.errors import Unavailable
from latentwatch.core.logs import describe_error
from latentwatch.service.notify.disk_cache import DiskCache
from latentwatch.service.notify.message import Message
from latentwatch.service.notify.sender import TIMEOUT_SECONDS, Receiver
from latentwatch.service.store import Store
from latentwatch.service.store.outbox import Claim, Outbox, RateLimiter

log = logging.getLogger(__name__)

# These limits were chosen by hand. They trade prompt delivery against the load on Redis and on the receiver.
_AT_ONCE = 8
_CLAIM_SECONDS = TIMEOUT_SECONDS + 10
_LONGEST_PAUSE_SECONDS = 120
_LONGEST_SLEEP_SECONDS = 5
_PAUSE_WITHOUT_REDIS_SECONDS = 1
_IN_FLIGHT_POLL_SECONDS = 1  # This replica must soon learn what another one has sent.
_OPEN_POLL_SECONDS = 10  # Poll while something is open, because Redis may lose recent writes without any sign.
_GIVE_UP_SECONDS = 3 * 86_400
_GIVE_UP_ATTEMPTS = 10


class Dispatcher:
    """Run the delivery loop of one receiver. `cache` is a folder in which each receiver has a `DiskCache`."""

    def __init__(self, store: Store, receiver: Receiver, public_url: str, cache: Path | None = None) -> None:
        self._store, self.receiver, self._public_url = store, receiver, public_url
        self.rate_limiter = RateLimiter(store, receiver.name)
        self._disk_cache = cache and DiskCache(cache / receiver.name)
        self._due: dict[str, float] = {}  # It says when to read each monitor's outbox again.
        self._outboxes: dict[str, Outbox] = {}
        self._left_open: set[str] = set()  # An earlier run told the receiver of something open on these monitors.
        self._direct_at = 0.0  # No message is sent directly before this time.
        self._woken, self._slots = asyncio.Event(), asyncio.Semaphore(_AT_ONCE)

    def outbox(self, monitor: str) -> Outbox:
        """Return this receiver's view of a monitor's outbox."""
        if monitor not in self._outboxes:
            wanted = self.receiver.subscription(monitor)
            self._outboxes[monitor] = Outbox(self._store, monitor, self.receiver.name, wanted)
        return self._outboxes[monitor]

    def load_disk_cache(self) -> list[str]:
        """Load what an earlier run left open, and return the names of those monitors."""
        states = self._disk_cache.load() if self._disk_cache else {}
        for monitor, state in states.items():
            if not self.outbox(monitor).remembered.open:
                self.outbox(monitor).remembered = state
        self._left_open = set(states)
        return list(states)

    def handles(self, monitor: str) -> bool:
        """Return whether the receiver follows a monitor, or may still be owed a resolution from when it did."""
        return monitor in self._left_open or self.receiver.follows(monitor)

    def schedule(self, monitor: str, after: float = 0) -> None:
        """Look at the monitor's outbox in `after` seconds at the latest."""
        if after < math.inf:
            self._due[monitor] = min(self._due.get(monitor, math.inf), time.monotonic() + after)
            self._woken.set()

    async def forget(self, monitor: str) -> None:
        """Stop following a monitor that was removed."""
        await self._save_disk_cache(self.outbox(monitor))
        self._outboxes.pop(monitor, None)
        self._due.pop(monitor, None)

    async def send_directly(self, start: Event) -> None:
        """Try once to send a start without Redis, unless it has been delivered or the receiver asked for a pause."""
        outbox = self.outbox(start.data["monitor"])
        item = outbox.remembered.open.setdefault(start.id, OpenItem(start, attempted=True))
        if item.sent_at is not None or time.monotonic() < self._direct_at:
            return
        await self._save_disk_cache(outbox)
        async with self.receiver.open_client() as client:
            message = Message.about(start, Reason.STARTED, f"{start.id}-started", self._public_url)
            attempt = await self.receiver.send(client, message)
        if attempt.result != "delivered":
            log.warning("receiver %s: %s for %s", self.receiver.name, attempt.problem, message.id)
        if attempt.result != "retry":
            item.sent_at = time.time()
        self._direct_at = time.monotonic() + attempt.retry_after

    def resolve_directly_sent(self, end: Event) -> None:
        """Deliver the end of what `send_directly` started. The outbox takes it from this replica's memory."""
        outbox = self.outbox(end.data["monitor"])
        if item := outbox.remembered.open.get(end.id):
            item.end = end
            self.schedule(outbox.monitor)

    async def run(self) -> None:
        """Deliver until cancelled."""
        async with self.receiver.open_client() as client, asyncio.TaskGroup() as deliveries:
            while True:
                monitor = await self._next_due()
                await self._slots.acquire()
                try:
                    claim = await self._claim(self.outbox(monitor))
                except Unavailable:  # /readyz and the metrics report it.
                    claim = None
                    self.schedule(monitor, _PAUSE_WITHOUT_REDIS_SECONDS)
                    await asyncio.sleep(_PAUSE_WITHOUT_REDIS_SECONDS / 10)  # Others may be on a node that is up.
                if claim is None:
                    self._slots.release()
                else:
                    deliveries.create_task(self._deliver(client, monitor, claim))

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

    async def _claim(self, outbox: Outbox) -> Claim | None:
        """Claim a message only once the receiver may be called, so that waiting does not use up the claim's time."""
        while (decision := await outbox.decide()).event:
            if pause := await self._acquire():
                await asyncio.sleep(min(pause, _LONGEST_SLEEP_SECONDS))
            elif claim := await outbox.claim(_CLAIM_SECONDS):
                await self._save_disk_cache(outbox)
                return claim
        await self._save_disk_cache(outbox)
        self.schedule(outbox.monitor, decision.wait)
        if outbox.remembered.open:
            is_in_flight = decision.reason is Reason.IN_FLIGHT
            self.schedule(outbox.monitor, _IN_FLIGHT_POLL_SECONDS if is_in_flight else _OPEN_POLL_SECONDS)
        return None

    async def _save_disk_cache(self, outbox: Outbox) -> None:
        if self._disk_cache and not self._disk_cache.is_current(outbox.monitor, outbox.remembered):
            await asyncio.to_thread(self._disk_cache.save, outbox.monitor, outbox.remembered)

    async def _acquire(self) -> float:
        try:
            return await self.rate_limiter.acquire(self.receiver.protocol.spacing)
        except Unavailable:  # In a cluster, its node may be the only one that is down.
            await asyncio.sleep(self.receiver.protocol.spacing)
            return 0

    async def _deliver(self, client: httpx.AsyncClient, monitor: str, claim: Claim) -> None:
        """Send a message and only then record it, so that a crash may repeat it but not lose it."""
        try:
            await self._attempt(client, self.outbox(monitor), claim)
        except Exception as error:
            # The claim expires, and the message is sent again.
            log.error("receiver %s: %s while delivering for %s", self.receiver.name, describe_error(error), monitor)
        finally:
            self._slots.release()
            self.schedule(monitor)

    async def _attempt(self, client: httpx.AsyncClient, outbox: Outbox, claim: Claim) -> None:
        message = Message.about(claim.event, claim.reason, claim.attempts.message_id, self._public_url)
        attempt, earlier = await self.receiver.send(client, message), claim.attempts.count - 1
        if attempt.result == "delivered":
            return await outbox.ack_delivery(claim, "delivered")
        problem = f"receiver {self.receiver.name}: {attempt.problem} for {message.id} of {outbox.monitor}"
        if attempt.result == "gone":
            log.error("%s; it gets nothing more until the service is restarted", problem)
            await self.rate_limiter.disable()
            return await outbox.ack_delivery(claim, "failed")
        if attempt.retry_after:
            await self.rate_limiter.pause(attempt.retry_after)
        if attempt.result == "refused" or (claim.age > _GIVE_UP_SECONDS and earlier >= _GIVE_UP_ATTEMPTS):
            log.error("%s; giving up on it", problem)
            return await outbox.ack_delivery(claim, "abandoned")
        pause = min(_LONGEST_PAUSE_SECONDS, 0.5 * 2 ** min(earlier, 20)) * random.uniform(0.75, 1)
        log.warning("%s; next attempt in %.1f s", problem, max(pause, attempt.retry_after))
        await outbox.ack_delivery(claim, "failed", pause)
