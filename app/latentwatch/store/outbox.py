"""One receiver's place in one monitor's events."""

from dataclasses import dataclass
from typing import Literal

from latentwatch.store.connection import Store, key, reaching_redis

Outcome = Literal["delivered", "failed", "abandoned"]


@dataclass(frozen=True, slots=True)
class Event:
    number: int
    body: bytes
    attempts: int  # that have failed so far


@dataclass(frozen=True, slots=True)
class Tally:
    cursor: int  # events dealt with
    delivered: int
    failed: int
    abandoned: int


class Outbox:
    def __init__(self, store: Store, monitor: str, receiver: str) -> None:
        self._store, self.monitor, self.receiver = store, monitor, receiver
        self._key = f"receiver:{receiver}"

    async def subscribe(self) -> None:
        await self._store.run("subscribe", self.monitor, f"state {self._key}")

    async def next_event(self, hold_seconds: float) -> Event | None:
        reply = await self._store.run(
            "next_event", self.monitor, f"state {self._key} events", round(hold_seconds * 1000)
        )
        return Event(*reply) if reply else None

    async def settle(self, event: Event, outcome: Outcome, retry_seconds: float = 0) -> None:
        await self._store.run(
            "settle", self.monitor, f"state {self._key}", event.number, outcome, round(retry_seconds * 1000)
        )

    async def tally(self) -> Tally:
        with reaching_redis():
            counts = await self._store.redis.hmget(key(self.monitor, self._key), list(Tally.__dataclass_fields__))
        return Tally(*(int(count or 0) for count in counts))
