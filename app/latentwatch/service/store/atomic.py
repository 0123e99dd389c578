"""Compare-and-set on a hash, which lets a rule stand in Python while its writes stay atomic."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from latentwatch.alarms.events import Event
from latentwatch.service.store.connection import Store

EVENTS_KEPT = 1000  # for each monitor

Fields = Mapping[str, bytes | str | int | None]  # None stands for an absent field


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


def by_name(reply: Sequence[Any]) -> dict[str, Any]:
    """Turn a script's reply that lists names and values in turn into a dictionary."""
    return {name.decode(): value for name, value in zip(reply[::2], reply[1::2], strict=True)}


def _as_text(fields: Fields) -> dict[str, str]:
    return {
        name: "" if value is None else value.decode() if isinstance(value, bytes) else str(value)
        for name, value in fields.items()
    }
