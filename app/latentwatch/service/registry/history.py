"""Read a monitor's stored rows and verdicts in small pieces, so that Redis serves other requests in between."""

from dataclasses import replace

import msgspec

from latentwatch.alarms import Incident
from latentwatch.core.results import Verdict
from latentwatch.data.schema import Batch
from latentwatch.service.store import MonitorStore
from latentwatch.service.store.monitor import HISTORY_INCIDENTS

# A call returns this many rows, or one chunk if that has more. It holds at most 4 MiB of numbers, plus one chunk.
_ROWS_PER_CALL, _VALUES_PER_CALL = 1024, 1 << 19
_VERDICTS_PER_CALL = 200  # A verdict takes up to 2 KiB.


class _Numbered(msgspec.Struct):
    window: int


async def read_rows(monitor_store: MonitorStore, wanted: range, width: int) -> Batch | None:
    """Return an unbroken run of rows that ends where `wanted` does. Its oldest rows may have expired meanwhile."""
    step = max(1, min(_ROWS_PER_CALL, _VALUES_PER_CALL // max(1, width)))
    pieces: list[Batch] = []
    position, through, last_row = wanted.start, wanted.start, (await monitor_store.snapshot()).rows
    while position < wanted.stop and through < last_row:
        through += step
        first, piece = await monitor_store.rows(position, through)
        if piece is not None:
            pieces = pieces if first == position else []
            pieces.append(piece[: max(0, wanted.stop - first)])
            position = first + len(piece)
    return Batch.join(pieces) if pieces and position >= wanted.stop else None


async def read_verdicts(monitor_store: MonitorStore, scored: int, stop: int, rows: int) -> list[Verdict]:
    """Return the verdicts before window `stop`, oldest first, as far back as it takes to cover `rows` rows.

    `scored` is a recent count of the scored windows. There are fewer verdicts if the history does not go that far.
    Each verdict's `rows` counts the rows that are stored, which for a batch are those of its sample.
    """
    verdicts: list[Verdict] = []
    skip = scored - stop
    while rows > 0 and (page := await monitor_store.windows(_VERDICTS_PER_CALL, skip)):
        skip += len(page)
        for stored in page:  # New verdicts push the others back, so one may come twice.
            if rows > 0 and msgspec.json.decode(stored, type=_Numbered).window == stop - len(verdicts) - 1:
                verdict = msgspec.json.decode(stored, type=Verdict)
                verdicts.append(replace(verdict, rows=verdict.sampled_rows or verdict.rows))
                rows -= verdicts[-1].rows
    return verdicts[::-1]


async def first_row_since_incident(monitor_store: MonitorStore) -> int:
    """Return the first row since the traffic last changed, which is when any incident began or recovered."""
    incidents = [msgspec.json.decode(one, type=Incident) for one in await monitor_store.incidents(HISTORY_INCIDENTS)]
    incidents = [one for one in incidents if one.kind == "data"]
    changes = [(one.resolved_window or 0) if one.ending == "recovered" else one.began_window for one in incidents]
    if not changes or not (bounds := await monitor_store.window_bounds(max(changes))):
        return 0
    # That window itself may hold rows from before the change, unless it is a batch.
    return bounds[0] if await monitor_store.is_batch(max(changes)) else bounds[1]
