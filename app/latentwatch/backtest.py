"""What `serve` would have made of some rows: the same windows, verdicts and incidents, offline."""

from typing import Any

from latentwatch.alarms import AlarmState, Budget, Ledger, ScoredWindow, fold
from latentwatch.reference import Reference
from latentwatch.schema.frames import as_table, batch_from, time_order


def replay(reference: Reference, rows: Any, false_alarm_every: str | int | None = None) -> Ledger:
    """Rows left over at the end form a short window, as they would by growing old."""
    manifest = reference.manifest
    budget = Budget.parse(false_alarm_every or manifest.false_alarm_every)
    table = as_table(rows)
    batch = batch_from(manifest.schema, table)
    order, times = time_order(manifest.schema, table)
    batch, size = batch[order], manifest.window
    starts = range(0, len(batch), size)
    verdicts = reference.test_many([batch[start : start + size] for start in starts])
    windows = (
        ScoredWindow(window=i, time=None if times is None else float(times[start + verdict.rows - 1]), verdict=verdict)
        for i, (start, verdict) in enumerate(zip(starts, verdicts, strict=True))
    )
    return fold(AlarmState(), windows, budget)
