"""Store each receiver's place in each monitor's outbox, and its rate limit.

The rules are in `alarms.delivery`. This module reads their input and writes their result by compare-and-set.
"""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from latentwatch.alarms import delivery
from latentwatch.alarms.delivery import Attempts, Decision, OutboxView, Outcome, Reason, ReceiverState, Subscription
from latentwatch.alarms.events import Event
from latentwatch.core.errors import Unavailable
from latentwatch.service.store.atomic import compare_and_set
from latentwatch.service.store.connection import STATE_FORMAT, Store, by_name, entry_number, key, translate_redis_errors
from latentwatch.service.store.migration import upgrade_monitor, upgrade_receiver
from latentwatch.service.store.silences import FIELDS as SILENCE_FIELDS
from latentwatch.service.store.state import MonitorState
from latentwatch.service.store.state_hash import decode_state

_EVENTS_AT_ONCE = 16
_STATE_FIELDS = "format", "epoch", "events", "alarm", "performance_incidents", "watch", *SILENCE_FIELDS
# A removed monitor's receiver state is kept for a while, or a replica that is behind would repeat its resolutions.
_REMOVED_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class Claim:
    """Hold the right to make one attempt at a message.

    `attempts` includes this attempt, and `age` is the number of seconds since the first one.
    """

    reason: Reason
    event: Event
    attempts: Attempts
    age: float


@dataclass(frozen=True, slots=True, kw_only=True)
class DeliveryStats:
    """Count what has happened to one receiver's messages about one monitor.

    `handled` is the monitor's count of events, less the messages that still have to be sent. `attempts` counts the
    attempts at the current message.
    """

    handled: int
    attempts: int
    delivered: int = 0
    failed: int = 0
    abandoned: int = 0
    silenced: int = 0


class Outbox:
    """Give one replica access to the messages that are due to one receiver about one monitor."""

    def __init__(self, store: Store, monitor: str, receiver: str, wanted: Subscription | None = None) -> None:
        self._store, self.monitor, self.receiver = store, monitor, receiver
        self._key, self._wanted = f"receiver:{receiver}", wanted or Subscription()
        self.remembered = ReceiverState()  # This is the last state that was read, in case Redis loses it.

    async def subscribe(self, since: float) -> None:
        """Give a new receiver its place, and let a known one retry at once.

        A new receiver gets what is open. It gets earlier events too if the monitor was added after `since`.
        """

        def change(state: ReceiverState, outbox: OutboxView, now: float) -> ReceiverState:
            if state == ReceiverState() and outbox.epoch:
                return ReceiverState(epoch=outbox.epoch, cursor=outbox.count if int(outbox.epoch) < since * 1000 else 0)
            return delivery.retry_at_once(state)

        await self._update(change)

    async def decide(self) -> Decision:
        """Return what is to be sent next, or why nothing is, without claiming it."""
        return (await self._decide(None))[0]

    async def claim(self, hold_seconds: float) -> Claim | None:
        """Claim the next message, if there is one. Other replicas wait until `ack_delivery`, or for `hold_seconds`."""
        decision, now = await self._decide(hold_seconds)
        if decision.event is None or (attempts := self.remembered.attempts) is None:
            return None
        return Claim(decision.reason, decision.event, attempts, now - attempts.first_at)

    async def ack_delivery(self, claim: Claim, outcome: Outcome, retry_seconds: float = 0) -> None:
        """Record the outcome of a claimed attempt."""
        state = await self._update(
            lambda state, _, now: delivery.end_attempt(state, claim.event, claim.attempts, outcome, retry_seconds, now)
        )
        # Keep the remembered state if Redis has lost some of its items.
        if state.open.keys() | state.resolved.keys() >= self.remembered.open.keys():
            self.remembered = state

    async def is_finished(self) -> bool:
        """Return whether the monitor is removed and nothing more has to be sent about it."""
        await self.decide()
        return not self.remembered.epoch and not self.remembered.open

    async def _decide(self, hold_seconds: float | None) -> tuple[Decision, float]:
        decision, time = Decision(Reason.MORE_EVENTS), 0.0

        def change(state: ReceiverState, outbox: OutboxView, now: float) -> ReceiverState:
            nonlocal decision, time
            (state, decision), time = delivery.decide(state, outbox, self.remembered, self._wanted, now), now
            if decision.event and hold_seconds is not None:
                return delivery.begin_attempt(state, decision, uuid.uuid4().hex, hold_seconds, now)
            return state

        while True:
            state = await self._update(change)
            if decision.reason != Reason.MORE_EVENTS:
                self.remembered = state
                return decision, time

    async def _update(self, change: Callable[[ReceiverState, OutboxView, float], ReceiverState]) -> ReceiverState:
        """Read the receiver's state, change it and write it back. Start again if another replica wrote first."""
        while True:
            keys = f"state {self._key} events"
            reply = by_name(await self._store.run("read_outbox", self.monitor, keys, _EVENTS_AT_ONCE, *_STATE_FIELDS))
            stored = dict(zip(_STATE_FIELDS, reply["state"], strict=True))
            if stored["format"] == b"1":  # Until it is upgraded, its open incident would look lost.
                await upgrade_monitor(self._store, self.monitor)
                continue
            before = _decode_receiver(fields := by_name(reply["receiver"]))
            state = change(before, self._view(stored, reply["events"]), reply["now_ms"] / 1000)
            if state == before or await compare_and_set(
                self._store,
                self.monitor,
                self._key,
                expect={"state": fields.get("state")},
                values=dict.fromkeys(fields) | {"state": msgspec.json.encode(state), "cursor": state.cursor},
                expire_seconds=0 if state.epoch or state.open else _REMOVED_SECONDS,
            ):
                return state

    def _view(self, stored: dict[str, bytes | None], entries: list[Any]) -> OutboxView:
        snapshot = decode_state(stored, MonitorState)
        if snapshot.format > STATE_FORMAT:
            raise Unavailable(f"the state of {self.monitor} has the later format {snapshot.format}")
        events = {entry_number(id): msgspec.json.decode(by_name(pairs)["event"], type=Event) for id, pairs in entries}
        epoch, starts = str(snapshot.epoch or ""), snapshot.open_events(self.monitor)
        return OutboxView(epoch=epoch, count=snapshot.events, events=events, open=starts, silences=snapshot.silences)


def _decode_receiver(fields: Mapping[str, bytes]) -> ReceiverState:
    return msgspec.json.decode(fields["state"], type=ReceiverState) if "state" in fields else upgrade_receiver(fields)


async def read_delivery_stats(store: Store, outboxes: Sequence[Outbox]) -> list[DeliveryStats]:
    """Return the counts of each outbox, in the same order."""
    keys = [key(outbox.monitor, f"receiver:{outbox.receiver}") for outbox in outboxes]
    stats = []
    for fields in await store.read_each(keys, lambda pipeline, name: pipeline.hgetall(name)):
        state = _decode_receiver({name.decode(): value for name, value in fields.items()})
        owed = sum(item.sent_at is None or item.end is not None for item in state.open.values())
        attempts = state.attempts.count if state.attempts else 0
        stats.append(DeliveryStats(handled=state.cursor - owed, attempts=attempts, **state.totals))
    return stats


class KnownMonitors:
    """Keep the set of monitors that `owner` handles. A removed one stays until nothing is left to do for it."""

    def __init__(self, store: Store, owner: Literal["notify", "scorer"] = "notify") -> None:
        self._store, self._key = store, key(f"({owner})", "monitors")

    async def names(self) -> list[str]:
        """Return the monitors in the set."""
        with translate_redis_errors():
            return [name.decode() for name in await self._store.redis.smembers(self._key)]

    async def add(self, *monitors: str) -> None:
        """Add monitors to the set, if Redis allows it."""
        if monitors:
            with suppress(Unavailable), translate_redis_errors():  # A full Redis must not stop the caller's work.
                await self._store.redis.sadd(self._key, *monitors)

    async def remove(self, monitor: str) -> None:
        """Take a monitor out of the set."""
        with translate_redis_errors():
            await self._store.redis.srem(self._key, monitor)

    async def change_tokens(self, monitors: Sequence[str]) -> dict[str, object]:
        """Return for each monitor a value that changes when there may be more to send, or None once it is removed."""
        states = await _read_fields(self._store, monitors, ["epoch", "events", *SILENCE_FIELDS])
        return {monitor: fields if fields["epoch"] else None for monitor, fields in states.items()}


class RateLimiter:
    """Decide when a receiver may next be called, by any replica."""

    def __init__(self, store: Store, receiver: str) -> None:
        self._store, self._tag = store, f"(receiver {receiver})"

    async def acquire(self, spacing_seconds: float) -> float:
        """Return 0 if the receiver may be called now, and otherwise the seconds to wait."""
        wait_ms = await self._store.run("rate_limit", self._tag, "rest disabled", round(spacing_seconds * 1000), 0)
        return math.inf if wait_ms < 0 else wait_ms / 1000

    async def pause(self, seconds: float) -> None:
        """Let no replica call the receiver for this long."""
        await self._store.run("rate_limit", self._tag, "rest disabled", round(seconds * 1000), 1)

    async def disable(self) -> None:
        """Let no replica call the receiver until `enable`."""
        with translate_redis_errors():
            await self._store.redis.set(key(self._tag, "disabled"), 1)

    async def enable(self) -> None:
        """Undo `disable`."""
        with translate_redis_errors():
            await self._store.redis.delete(key(self._tag, "disabled"))

    async def is_disabled(self) -> bool:
        """Return whether the receiver is disabled."""
        with translate_redis_errors():
            return bool(await self._store.redis.exists(key(self._tag, "disabled")))


async def hold_reporter_lease(store: Store, replica: str, seconds: int) -> bool:
    """Take or renew the lease of the one replica that reports an outage of Redis. Return False if another has it."""
    for holder in replica, None:
        expect, values = {"replica": holder}, {"replica": replica}
        if await compare_and_set(store, "(notify)", "reporter", expect=expect, values=values, expire_seconds=seconds):
            return True
    return False


async def _read_fields(store: Store, monitors: Sequence[str], names: list[str]) -> dict[str, dict[str, Any]]:
    rows = await store.read_each(monitors, lambda pipeline, monitor: pipeline.hmget(key(monitor, "state"), names))
    return {monitor: dict(zip(names, row, strict=True)) for monitor, row in zip(monitors, rows, strict=True)}
