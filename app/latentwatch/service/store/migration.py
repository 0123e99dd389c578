"""Upgrade what format 1 stored in Redis. Each hash is converted when it is first read, which is at the start.

In format 1 a monitor's events alternated between the start and the end of an incident, and a receiver had at most
one incident open. Format 2 has several open incidents, and events for problems too.
"""

from collections.abc import Mapping

import msgspec

from latentwatch.alarms import AlarmState
from latentwatch.alarms.delivery import OpenItem, ReceiverState
from latentwatch.alarms.events import Event
from latentwatch.alarms.feed import FeedHistory
from latentwatch.alarms.problems import ProblemState
from latentwatch.alarms.upgrade import state_from_format_1
from latentwatch.service.store.atomic import compare_and_set
from latentwatch.service.store.connection import STATE_FORMAT, Store, key, translate_redis_errors
from latentwatch.service.store.deployments import upgrade_deployment


async def upgrade_monitor(store: Store, monitor: str) -> None:
    """Convert a monitor's state hash, unless another process has done it or has just changed the hash."""
    with translate_redis_errors():
        fields = "events", "rows", "change", "alarm"
        events, rows, change, alarm = await store.redis.hmget(key(monitor, "state"), fields)
    values: dict[str, bytes | int] = {
        "format": STATE_FORMAT,
        "incidents": (int(events or 0) + 1) // 2,
        # Its old rows must not look like a feed that has just begun, which would then be found silent.
        "watch": msgspec.json.encode(ProblemState(feed=FeedHistory(rows=int(rows or 0)))),
    }
    state = state_from_format_1(msgspec.json.decode(alarm)) if alarm else AlarmState()
    values["alarm"] = msgspec.json.encode(state)
    if change:
        values["change"] = upgrade_deployment(change, state, int(events or 0))
    expect = {"format": 1, "events": events, "change": change, "alarm": alarm}
    await compare_and_set(store, monitor, "state", expect=expect, values=values)


def upgrade_receiver(fields: Mapping[str, bytes]) -> ReceiverState:
    """Convert the fields of a receiver's hash. An empty hash gives a new receiver's state."""
    state = ReceiverState(epoch=fields.get("epoch", b"").decode(), cursor=int(fields.get("cursor", 0)))
    for outcome in fields.keys() & {"delivered", "failed", "abandoned", "silenced"}:
        state.add(outcome, int(fields[outcome]))
    for text in msgspec.json.decode(fields.get("lost", b"[]")):
        start = msgspec.json.decode(text, type=Event)
        state.open[start.id] = OpenItem(start, attempted=True, sent_at=0)
    if "told" in fields:
        start = msgspec.json.decode(fields["told"], type=Event)
        # With an odd cursor, the start has been delivered.
        sent_at = int(fields.get("told_ms", 0)) / 1000 if state.cursor % 2 else None
        reminders = int(fields.get("reminders", 0))
        state.open[start.id] = OpenItem(start, attempted=True, sent_at=sent_at, reminders=reminders)
    return state
