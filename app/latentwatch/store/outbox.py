"""Who has been told what: each receiver's place in each monitor's events, its pace, and silences."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from latentwatch.errors import Unavailable
from latentwatch.records import Silence
from latentwatch.store.connection import Store, key, reaching_redis

Outcome = Literal["delivered", "failed", "abandoned"]


@dataclass(frozen=True, slots=True)
class Event:
    number: int
    body: bytes
    # Other than "event", `body` is the start of an incident: one that is still open, or whose end is not in the outbox.
    reason: Literal["event", "reminder", "recovered", "removed", "lost"]
    attempts: int  # before this one
    age: float  # seconds since the first attempt
    reminders: int  # of this incident, so far
    claim: int

    @property
    def tells_of_open_incident(self) -> bool:
        return self.reason == "reminder" or (self.reason == "event" and self.number % 2 == 1)


@dataclass(frozen=True, slots=True)
class Tally:
    cursor: int  # events dealt with
    delivered: int
    failed: int
    abandoned: int
    silenced: int
    attempts: int  # at the message in hand


class Outbox:
    """One sender's view. It remembers what the receiver may believe open, in case Redis is emptied."""

    def __init__(self, store: Store, monitor: str, receiver: str, remind_seconds: float = 0) -> None:
        self._store, self.monitor, self.receiver = store, monitor, receiver
        self._key, self._remind_ms = f"receiver:{receiver}", round(remind_seconds * 1000)
        self._memory: list[bytes] = []

    async def subscribe(self, since: float) -> None:
        """A new receiver hears of the open incident, and of earlier ones if the monitor was added after `since`."""
        await self._store.run("subscribe", self.monitor, f"state {self._key}", round(since * 1000))

    async def due_in(self) -> float:
        """Seconds until there may be something to send, unless an event or a silence comes first."""
        wait_ms = await self._ask(0)
        return math.inf if wait_ms < 0 else wait_ms / 1000

    async def next_event(self, hold_seconds: float) -> Event | None:
        """Other senders are held off until it is settled, or the hold runs out."""
        reply = await self._ask(round(hold_seconds * 1000))
        if isinstance(reply, int):
            return None
        number, body, reason, attempts, age_ms, reminders, claim = reply
        return Event(number, body, reason.decode(), attempts, age_ms / 1000, reminders, claim)

    async def _ask(self, hold_ms: int) -> Any:
        arguments: list[bytes | int] = [hold_ms, self._remind_ms, *self._memory]
        self._memory, reply = await self._store.run("next_event", self.monitor, f"state {self._key} events", *arguments)
        return reply

    async def settle(self, event: Event, outcome: Outcome, retry_seconds: float = 0) -> None:
        details = event.claim, outcome, round(retry_seconds * 1000), event.reason, event.number
        start = event.body if event.tells_of_open_incident else b""
        await self._store.run("settle", self.monitor, f"state {self._key}", *details, start)

    async def close(self) -> bool:
        """Forget a removed monitor. False while a resolution is still owed."""
        await self._ask(0)  # to hand in what only this sender remembers
        return bool(await self._store.run("unsubscribe", self.monitor, f"state {self._key}"))


async def read_tallies(store: Store, outboxes: Sequence[Outbox]) -> list[Tally]:
    keys = [key(outbox.monitor, f"receiver:{outbox.receiver}") for outbox in outboxes]
    rows = await store.read_each(keys, lambda pipeline, name: pipeline.hmget(name, list(Tally.__dataclass_fields__)))
    return [Tally(*(int(count or 0) for count in counts)) for counts in rows]


class Roster:
    """The monitors that `owner` looks after. One stays on it after its removal, until nothing is left to do for it."""

    def __init__(self, store: Store, owner: Literal["notify", "scorer"] = "notify") -> None:
        self._store, self._key = store, key(f"({owner})", "monitors")

    async def names(self) -> list[str]:
        with reaching_redis():
            return [name.decode() for name in await self._store.redis.smembers(self._key)]

    async def add(self, *monitors: str) -> None:
        if monitors:
            with suppress(Unavailable), reaching_redis():  # the work must go on without it
                await self._store.redis.sadd(self._key, *monitors)

    async def remove(self, monitor: str) -> None:
        with reaching_redis():
            await self._store.redis.srem(self._key, monitor)

    async def marks(self, monitors: Sequence[str]) -> dict[str, object]:
        """For each, a value that changes whenever there may be something new to send; None once it is removed."""
        states = await _read_states(self._store, monitors, ["epoch", "events", "silence"])
        return {monitor: fields if fields[0] else None for monitor, fields in states.items()}


class Throttle:
    """When a receiver may next be called, by any replica."""

    def __init__(self, store: Store, receiver: str) -> None:
        self._store, self._tag = store, f"(receiver {receiver})"

    async def take_turn(self, spacing_seconds: float) -> float:
        """0 if it may be called now; otherwise the seconds to wait."""
        wait_ms = await self._store.run("take_turn", self._tag, "rest disabled", round(spacing_seconds * 1000), 0)
        return math.inf if wait_ms < 0 else wait_ms / 1000

    async def rest(self, seconds: float) -> None:
        await self._store.run("take_turn", self._tag, "rest disabled", round(seconds * 1000), 1)

    async def disable(self) -> None:
        with reaching_redis():
            await self._store.redis.set(key(self._tag, "disabled"), 1)

    async def enable(self) -> None:
        with reaching_redis():
            await self._store.redis.delete(key(self._tag, "disabled"))

    async def is_disabled(self) -> bool:
        with reaching_redis():
            return bool(await self._store.redis.exists(key(self._tag, "disabled")))


async def set_silence(store: Store, monitor: str, seconds: float, reason: str = "") -> Silence | None:
    """From now, in place of any other. 0 seconds ends the one in force."""
    stored = await store.run("silence", monitor, "state", round(seconds * 1000), msgspec.json.encode(reason))
    return msgspec.json.decode(stored, type=Silence) if seconds else None


async def read_silences(store: Store, monitors: Sequence[str], now: float) -> dict[str, Silence]:
    """Those in force."""
    states = await _read_states(store, monitors, ["silence"])
    stored = {name: msgspec.json.decode(text, type=Silence) for name, (text,) in states.items() if text}
    return {name: silence for name, silence in stored.items() if silence.until > now}


async def _read_states(store: Store, monitors: Sequence[str], fields: list[str]) -> dict[str, list[bytes | None]]:
    rows = await store.read_each(monitors, lambda pipeline, monitor: pipeline.hmget(key(monitor, "state"), fields))
    return dict(zip(monitors, rows, strict=True))
