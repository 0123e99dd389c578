"""What `serve` would have made of some rows: the same windows, verdicts and incidents, offline."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latentwatch.alarms import AlarmState, Budget, Ledger, ScoredWindow, fold
from latentwatch.reference import Reference
from latentwatch.schema.frames import as_table, batch_from, time_order


@dataclass(frozen=True, slots=True)
class Backtest(Ledger):
    source_rows: np.ndarray  # for each row as it was tested, its position in the input


def replay(reference: Reference, rows: Any, false_alarm_every: str | int | None = None) -> Backtest:
    """Rows left over at the end form a short window, as they would by growing old."""
    manifest = reference.manifest
    budget = Budget.parse(false_alarm_every or manifest.false_alarm_every)
    table = as_table(rows)
    batch = batch_from(manifest.schema, table)
    order, times = time_order(manifest.schema, table)
    batch, size = batch[order], manifest.window_rows
    starts = range(0, len(batch), size)
    verdicts = reference.test_many([batch[start : start + size] for start in starts])
    windows = (
        ScoredWindow(window=i, time=None if times is None else float(times[start + verdict.rows - 1]), verdict=verdict)
        for i, (start, verdict) in enumerate(zip(starts, verdicts, strict=True))
    )
    ledger = fold(AlarmState(), windows, budget)
    return Backtest(ledger.state, ledger.windows, ledger.alarms, ledger.changes, np.arange(len(batch))[order])
