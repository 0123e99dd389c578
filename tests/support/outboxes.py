"""Events put straight into an outbox, so that delivery can be tested without a scorer."""

import itertools
import time
from dataclasses import replace

import msgspec

from latentwatch.alarms import AlarmState, Incident
from latentwatch.alarms.events import incident_event
from latentwatch.alarms.upgrade import as_open
from latentwatch.core.results import Feature
from latentwatch.service.store import MonitorStore
from latentwatch.service.store.connection import key
from latentwatch.service.store.outbox import read_delivery_stats

_LIVES = itertools.count(1)  # so that no two epochs are the same


def incident(id, column="age", **fields):
    return Incident(
        id=id,
        began_window=0,
        began_at=1_800_000_000.0,
        opened_window=1,
        opened_at=1_800_000_060.0,
        reference="v1",
        rows=20,
        score=9.0,
        p_value=1e-6,
        effect=9.0,
        summary=f"{column}: median 41 → 492",
        features=(Feature(column, 9.0, "median 41 → 492"),),
        unusual_window=1,
        unusual_rows=(),
        **fields,
    )


def resolved(opened):
    return replace(opened, resolved_window=2, resolved_at=1_800_000_120.0, ending="recovered")


async def publish(store, monitor, column="age", keep=1000, life="", **fields):
    """Write the start of an incident, or the end of the open one. Ids are the monitor, `life` and a count."""
    state = key(monitor, "state")
    await store.redis.hsetnx(state, "epoch", int(time.time() * 1000) + next(_LIVES))
    before = await MonitorStore(store, monitor).snapshot()
    opened = None if before.alarm.incident else incident(f"{monitor}{life}-{before.incidents + 1}", column, **fields)
    body = msgspec.json.encode(incident_event(monitor, opened or resolved(before.alarm.incident)))
    together = store.redis.pipeline(transaction=True)  # as a scorer's commit is
    together.xadd(key(monitor, "events"), {"event": body}, f"{before.events + 1}-0", keep, approximate=False)
    together.hset(state, "alarm", msgspec.json.encode(AlarmState(open=(as_open(opened),) if opened else ())))
    await together.hincrby(state, "incidents", int(bool(opened))).hincrby(state, "events", 1).execute()


async def remove(store, monitor):
    await store.redis.delete(key(monitor, "state"), key(monitor, "events"))


async def stats(store, outbox):
    return (await read_delivery_stats(store, [outbox]))[0]


async def take_snapshot(store):
    return {
        name: await store.redis.dump(name) for name in await store.redis.keys("*") if await store.redis.ttl(name) < 0
    }


async def return_to(store, snapshot):
    together = store.redis.pipeline(transaction=True).flushall()
    for name, dump in snapshot.items():
        together.restore(name, 0, dump)
    await together.execute()
