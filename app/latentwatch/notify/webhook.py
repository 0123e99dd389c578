"""Deliver events to a URL, at least once and in order. The URL may be a credential, so it is never shown."""

import asyncio
import hashlib
import logging
import random
import time
from collections.abc import Iterable
from datetime import datetime

import httpx
import msgspec

from latentwatch.errors import BadInput, Unavailable
from latentwatch.store import Outbox, Store
from latentwatch.store.outbox import Event

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_TIMEOUT_SECONDS = 15
_LONGEST_PAUSE_SECONDS = 120
_LONGEST_RETRY_AFTER_SECONDS = 3600
_GIVE_UP_SECONDS = 3 * 86_400
_GIVE_UP_ATTEMPTS = 10


class Webhook:
    def __init__(self, url: str, store: Store, monitors: Iterable[str]) -> None:
        try:
            self._url = httpx.URL(url)
            usable = self._url.scheme in ("http", "https") and self._url.host and (self._url.port or 0) < 65536
        except httpx.InvalidURL:
            usable = False
        if not usable:
            raise BadInput("--webhook takes a URL that starts with http:// or https://")
        self.name = hashlib.sha256(url.encode()).hexdigest()[:12]
        self.outboxes = [Outbox(store, monitor, self.name) for monitor in monitors]

    async def subscribe(self) -> None:
        for outbox in self.outboxes:
            await outbox.subscribe()

    async def run(self) -> None:
        """Until cancelled. An event is recorded as sent only afterwards, so a crash may repeat it but not lose it."""
        async with httpx.AsyncClient(timeout=None) as client:
            while True:
                for outbox in self.outboxes:
                    try:
                        while event := await outbox.next_event(hold_seconds=_TIMEOUT_SECONDS + 5):
                            await self._deliver(client, outbox, event)
                    except Unavailable:
                        break  # the scorer and /readyz report it
                await asyncio.sleep(_POLL_SECONDS)

    async def _deliver(self, client: httpx.AsyncClient, outbox: Outbox, event: Event) -> None:
        message = msgspec.json.decode(event.body)
        headers = {
            "content-type": "application/json",
            "webhook-id": f"{message['data']['incident']}-{message['type'].removeprefix('drift.')}",
            "webhook-timestamp": str(int(time.time())),
        }
        pause = min(_LONGEST_PAUSE_SECONDS, 0.5 * 2 ** min(event.attempts, 20)) * random.uniform(0.75, 1)
        try:
            async with (
                asyncio.timeout(_TIMEOUT_SECONDS),
                client.stream("POST", self._url, content=event.body, headers=headers) as reply,
            ):
                if reply.is_success:
                    return await outbox.settle(event, "delivered")
                problem, asked = f"status {reply.status_code}", reply.headers.get("retry-after", "")
                if asked.isdecimal():
                    pause = max(pause, min(float(asked), _LONGEST_RETRY_AFTER_SECONDS))
        except (httpx.HTTPError, OSError) as error:
            problem = type(error).__name__
        age = time.time() - datetime.fromisoformat(message["timestamp"]).timestamp()
        if age > _GIVE_UP_SECONDS and event.attempts >= _GIVE_UP_ATTEMPTS:
            log.error("webhook %s: gave up on %s (%s)", self.name, headers["webhook-id"], problem)
            return await outbox.settle(event, "abandoned")
        log.warning("webhook %s on %s: %s; next attempt in %.1f s", self.name, self._url.host, problem, pause)
        await outbox.settle(event, "failed", pause)
