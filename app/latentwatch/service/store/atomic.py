"""Write to a hash by compare-and-set, so that a rule can be written in Python while its writes stay atomic."""

from collections.abc import Mapping, Sequence

import msgspec

from latentwatch.alarms.events import Event
from latentwatch.service.store.connection import Store

EVENTS_KEPT = 1000  # This is for each monitor. It was chosen by hand, to bound the memory of an outbox.

Fields = Mapping[str, bytes | str | int | None]  # None stands for an absent field.


async def compare_and_set(
    store: Store,
    monitor: str,
    name: str,
    *,
    expect: Fields,
    values: Fields,
    events: Sequence[Event] = (),
    expire_seconds: int = 0,
) -> bool:
    """Write `values` to the monitor's hash `name` and add `events` to its outbox, if the hash has the fields `expect`.

    Returns False if a field differed, in which case nothing was written.
    """
    write = {
        "expect": _as_text(expect),
        "set": _as_text(values),
        "events": [msgspec.json.encode(event).decode() for event in events],
        "events_kept": EVENTS_KEPT,
        "expire_seconds": expire_seconds,
    }
    return bool(await store.run("compare_and_set", monitor, f"{name} events", msgspec.json.encode(write)))


def _as_text(fields: Fields) -> dict[str, str]:
    return {
        name: "" if value is None else value.decode() if isinstance(value, bytes) else str(value)
        for name, value in fields.items()
    }
