"""Store each monitor's silences. They are two fields of its state hash, and `alarms.silences` has their rules."""

from collections.abc import Callable, Collection, Sequence

import msgspec

from latentwatch.alarms.silences import ColumnSilence, Silences
from latentwatch.core.results import Silence
from latentwatch.service.store.atomic import compare_and_set
from latentwatch.service.store.connection import Store, by_name, key

FIELDS = "silence", "column_silences"


async def begin_silence(
    store: Store,
    monitor: str,
    seconds: float,
    reason: str = "",
    columns: Collection[str] = (),
    all_columns: Collection[str] = (),
) -> Silence:
    """Silence some of a monitor's columns, or the whole monitor if none is given, in place of their earlier silence."""

    def silence(now: float) -> Silence:
        return Silence(round(now + seconds, 3), reason)

    return silence(await _update(store, monitor, lambda old, now: old.begun(silence(now), columns, all_columns, now)))


async def end_silences(store: Store, monitor: str, columns: Collection[str] = ()) -> None:
    """End the silences of these columns, or all of a monitor's silences if no column is given."""
    await _update(store, monitor, lambda old, now: old.ended(columns, now))


async def read_silences(store: Store, monitors: Sequence[str]) -> dict[str, Silences]:
    """Return the silences of each monitor."""
    rows = await store.read_each(monitors, lambda pipeline, monitor: pipeline.hmget(key(monitor, "state"), FIELDS))
    return {monitor: _decode(*row) for monitor, row in zip(monitors, rows, strict=True)}


async def _update(store: Store, monitor: str, change: Callable[[Silences, float], Silences]) -> float:
    """Change a monitor's silences by compare-and-set. Return the time of the change, by Redis's clock."""
    while True:
        reply = by_name(await store.run("read_outbox", monitor, "state state events", 0, *FIELDS))
        now, before = float(reply["now_ms"]) / 1000, _decode(*reply["state"])
        if (after := change(before, now)) == before:
            return now
        encoded = (msgspec.json.encode(one) if one else None for one in (after.monitor, after.columns))
        expect, values = dict(zip(FIELDS, reply["state"], strict=True)), dict(zip(FIELDS, encoded, strict=True))
        if await compare_and_set(store, monitor, "state", expect=expect, values=values):
            return now


def _decode(monitor: bytes | None, columns: bytes | None) -> Silences:
    return Silences(
        msgspec.json.decode(monitor or b"null", type=Silence | None),
        msgspec.json.decode(columns or b"{}", type=dict[str, ColumnSilence]),
    )
