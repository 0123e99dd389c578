"""Events put straight into an outbox, so that delivery can be tested without a scorer."""

import itertools
import json
import time

from latentwatch.store.connection import key
from latentwatch.store.outbox import read_tallies

_LIVES = itertools.count(1)  # so that no two epochs are the same


async def publish(store, monitor, column="age", keep=1000):
    """The monitor's next event: the start of an incident, or the end of the open one."""
    state = key(monitor, "state")
    await store.redis.hsetnx(state, "epoch", int(time.time() * 1000) + next(_LIVES))
    number = int(await store.redis.hget(state, "events") or 0) + 1
    started = number % 2 == 1
    data = {
        "monitor": monitor,
        "incident": f"{monitor}-{(number + 1) // 2}",
        "state": "open" if started else "resolved",
        "began_at": 1_800_000_000.0,
        "summary": f"{column}: median 41 → 492",
        "features": [{"name": column, "score": 9.0, "change": "median 41 → 492"}],
    }
    event = {"type": f"drift.{'started' if started else 'resolved'}", "timestamp": "2027-01-15T08:00:00.000+00:00"}
    body = json.dumps(event | {"data": data})
    together = store.redis.pipeline(transaction=True)  # as a scorer's commit is
    together.xadd(key(monitor, "events"), {"event": body}, f"{number}-0", keep, approximate=False)
    await together.hset(state, "events", number).execute()


async def remove(store, monitor):
    await store.redis.delete(key(monitor, "state"), key(monitor, "events"))


async def tally(store, outbox):
    return (await read_tallies(store, [outbox]))[0]
