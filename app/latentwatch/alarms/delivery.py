"""Decide what one receiver is sent next about one monitor, and why. This is the delivery policy.

The functions are pure. They are given the time, and return a new `ReceiverState` without changing the old one.
"""

import math
from copy import deepcopy
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal

from latentwatch.alarms.events import Event
from latentwatch.alarms.silences import Silences

Outcome = Literal["delivered", "failed", "abandoned"]

_RESOLVED_KEPT = 32  # This was chosen by hand. A replica that misses more may repeat one, which is harmless.


class Reason(StrEnum):
    """Name the reason for a decision. The first three say to send a message, and the others say why not."""

    STARTED = "started"
    REMINDER = "reminder"
    RESOLVED = "resolved"
    UP_TO_DATE = "up_to_date"  # Nothing is to be sent, except perhaps a later reminder.
    SILENCED = "silenced"  # A start or a reminder waits for the end of its silence.
    RETRY_LATER = "retry_later"  # The last attempt failed.
    IN_FLIGHT = "in_flight"  # Another replica is making an attempt.
    MORE_EVENTS = "more_events"  # The outbox must be read again, from the new cursor.


@dataclass(frozen=True, slots=True)
class Decision:
    """Say what to do next for a receiver.

    Attributes:
        reason: Why a message is sent, or why none is.
        event: What to send, if anything. For a reminder it is the start.
        message_id: The message's id, which is the same on every attempt.
        wait: The seconds until the decision changes by itself.
    """

    reason: Reason
    event: Event | None = None
    message_id: str = ""
    wait: float = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class OutboxView:
    """Hold a monitor's outbox as it was at one moment.

    Attributes:
        epoch: A token that changes when the monitor is removed or added. It is empty while the monitor does not exist.
        count: The number of events that were ever written.
        events: The first few events after the receiver's cursor, by number.
        open: The start of each incident and problem that is open.
        silences: The latest silences of the monitor and of its columns.
    """

    epoch: str
    count: int
    events: dict[int, Event]
    open: list[Event]
    silences: Silences = field(default_factory=Silences)


@dataclass(frozen=True, slots=True, kw_only=True)
class Subscription:
    """Say what a receiver wants: the seconds between reminders, and whether it takes warnings, or any start."""

    remind_every: float = math.inf
    warnings: bool = True
    starts: bool = True

    def wants(self, start: Event) -> bool:
        """Say whether the receiver is to be told of this start."""
        return self.starts and (self.warnings or not start.is_warning)


@dataclass(slots=True)
class OpenItem:
    """Follow an incident or a problem whose end the receiver has not been sent.

    Attributes:
        start: The event of its start.
        end: The event of its end, once that is waiting to be sent.
        attempted: Whether the start may have arrived, so that the end must follow.
        sent_at: When the start, or the latest reminder, was delivered or given up.
        reminders: The number of reminders so far.
        reopened: Whether the receiver was sent its end, but Redis then lost that write and shows it as open.
    """

    start: Event
    end: Event | None = None
    attempted: bool = False
    sent_at: float | None = None
    reminders: int = 0
    reopened: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempts:
    """Count the attempts to send the current message."""

    message_id: str
    count: int
    first_at: float
    next_at: float  # No other attempt begins before this time.
    claim: str | None  # It names the attempt that is in flight, if there is one.


@dataclass(slots=True, kw_only=True)
class ReceiverState:
    """Hold what is stored about one receiver of one monitor.

    Attributes:
        epoch: The epoch of the outbox that `cursor` belongs to.
        cursor: The number of the last event that was taken from the outbox.
        open: The items whose end has not been sent, by id, the oldest first.
        resolved: When each of the latest ends was sent, by id.
        attempts: The attempts to send the current message, if there are any.
        totals: The number of messages with each outcome, and of those that were "silenced".
    """

    epoch: str = ""
    cursor: int = 0
    open: dict[str, OpenItem] = field(default_factory=dict)
    resolved: dict[str, float] = field(default_factory=dict)
    attempts: Attempts | None = None
    totals: dict[str, int] = field(default_factory=dict)

    def add(self, outcome: str, count: int = 1) -> None:
        """Add `count` messages to the total of an outcome."""
        self.totals[outcome] = self.totals.get(outcome, 0) + count


def decide(
    state: ReceiverState, outbox: OutboxView, remembered: ReceiverState, wanted: Subscription, now: float
) -> tuple[ReceiverState, Decision]:
    """Take events from the outbox until there is something to send, or a reason to wait.

    `remembered` is the last state that this replica saw. It restores what Redis has lost since.
    """
    state = deepcopy(state)
    if state.epoch != outbox.epoch:
        _end_all_but(state, set(), "removed", now)
        state.epoch, state.cursor = outbox.epoch, 0
        return state, Decision(Reason.MORE_EVENTS)
    _restore(state, remembered)
    if state.attempts and state.attempts.claim and now < state.attempts.next_at:
        return state, Decision(Reason.IN_FLIGHT, wait=state.attempts.next_at - now)
    _reconcile(state, outbox, wanted, now)

    while (decision := _owed(state, outbox.silences, now)) is None and state.cursor + 1 in outbox.events:
        _take(state, outbox.events[state.cursor + 1], wanted)
    if decision is None and outbox.events and state.cursor < outbox.count:
        return state, Decision(Reason.MORE_EVENTS)
    decision = decision or _reminder(state, outbox.silences, wanted, now)
    if state.attempts and state.attempts.message_id != decision.message_id:
        state.attempts = None
    if state.attempts and now < state.attempts.next_at:
        return state, Decision(Reason.RETRY_LATER, wait=state.attempts.next_at - now)
    return state, decision


def begin_attempt(state: ReceiverState, decision: Decision, claim: str, hold: float, now: float) -> ReceiverState:
    """Record that `decision` is being carried out, and keep other replicas away for `hold` seconds."""
    assert decision.event
    state, earlier = deepcopy(state), state.attempts
    state.open[decision.event.id].attempted = True
    state.attempts = Attempts(
        message_id=decision.message_id,
        count=earlier.count + 1 if earlier else 1,
        first_at=earlier.first_at if earlier else now,
        next_at=now + hold,
        claim=claim,
    )
    return state


def end_attempt(
    state: ReceiverState, event: Event, claimed: Attempts, outcome: Outcome, retry_in: float, now: float
) -> ReceiverState:
    """Record the outcome of an attempt. One whose claim has passed to another replica is not counted."""
    state, attempts = deepcopy(state), state.attempts
    if attempts is None or attempts != claimed:
        if event.is_start and event.id in state.resolved:  # It may have arrived after its end, so repeat the end.
            state.open.setdefault(event.id, OpenItem(event, attempted=True, sent_at=now))
        return state
    state.add(outcome)
    state.attempts = None
    if outcome == "failed":
        state.attempts = replace(attempts, next_at=now + retry_in, claim=None)
    elif event.is_start:
        item = state.open[event.id]
        item.reminders += item.sent_at is not None
        item.sent_at, item.reopened = now, False
    else:
        del state.open[event.id]
        state.resolved = dict([*state.resolved.items(), (event.id, now)][-_RESOLVED_KEPT:])
    return state


def retry_at_once(state: ReceiverState) -> ReceiverState:
    """Cut short the pause after a failed attempt."""
    if state.attempts and not state.attempts.claim:
        return replace(state, attempts=replace(state.attempts, next_at=0))
    return state


def _restore(state: ReceiverState, remembered: ReceiverState) -> None:
    """Restore what the receiver has been told, in case Redis has lost its latest writes."""
    for id, item in remembered.open.items():
        if item.attempted and id not in state.resolved:
            state.open.setdefault(id, deepcopy(item)).attempted = True
    for id, item in state.open.items():
        if item.sent_at is not None and id not in state.resolved and remembered.resolved.get(id, 0) > item.sent_at:
            item.reopened = True


def _reconcile(state: ReceiverState, outbox: OutboxView, wanted: Subscription, now: float) -> None:
    """Make up for the starts and ends that are not in the outbox, by comparing with what is open now."""
    dropped = min(outbox.events, default=outbox.count + 1) - state.cursor - 1  # The outbox had no room for them.
    if dropped > 0:
        state.add("abandoned", dropped)
        state.cursor += dropped
    elif max(outbox.events, default=outbox.count) < outbox.count:
        return  # Events that have not been read yet may explain a difference.
    coming = {event.id for event in outbox.events.values()}
    _end_all_but(state, coming | {start.id for start in outbox.open}, "recovered" if dropped > 0 else "lost", now)
    if max(outbox.events, default=outbox.count) == outbox.count:
        for start in outbox.open:
            if start.id not in coming and wanted.wants(start):
                state.open.setdefault(start.id, OpenItem(start))


def _end_all_but(state: ReceiverState, ids: set[str], ending: str, now: float) -> None:
    """End every open item whose id is not in `ids`."""
    for id, item in list(state.open.items()):
        if id not in ids and item.end is None:
            _end(state, item.start.resolution(ending, now))


def _take(state: ReceiverState, event: Event, wanted: Subscription) -> None:
    """Move the cursor past an event, and record what the receiver must be sent for it."""
    state.cursor += 1
    if event.is_start and wanted.wants(event):
        state.open.setdefault(event.id, OpenItem(event))
    elif not event.is_start and event.id in state.open:
        _end(state, event)


def _end(state: ReceiverState, end: Event) -> None:
    """Queue this end for the receiver, unless a silence has kept the start from it."""
    if state.open[end.id].attempted:
        state.open[end.id].end = end
    else:
        del state.open[end.id]
        state.add("silenced", 2)


def _owed(state: ReceiverState, silences: Silences, now: float) -> Decision | None:
    """Return the first start or end that is waiting to be sent, or None."""
    for id, item in state.open.items():
        if item.end:
            return Decision(Reason.RESOLVED, item.end, f"{id}-resolved")
        if item.sent_at is None and silences.until(item.start) <= now:
            return Decision(Reason.STARTED, item.start, f"{id}-started")
    return None


def _reminder(state: ReceiverState, silences: Silences, wanted: Subscription, now: float) -> Decision:
    """Remind at the receiver's interval, and at once after a silence."""
    reason, wait = Reason.UP_TO_DATE, math.inf
    for id, item in state.open.items():
        if (silenced_until := silences.until(item.start)) > now:
            reason, wait = Reason.SILENCED, min(wait, silenced_until - now)
            continue
        assert item.sent_at is not None
        due = item.sent_at + wanted.remind_every
        if due <= now or item.reopened or silenced_until > item.sent_at:
            return Decision(Reason.REMINDER, item.start, f"{id}-reminder-{item.reminders + 1}")
        wait = min(wait, due - now)
    return Decision(reason, wait=wait)
