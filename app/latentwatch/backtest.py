"""What `serve` would have made of some rows: the same windows, verdicts and incidents, offline."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentwatch.alarms import AlarmRun, AlarmState, FalseAlarmBudget, ScoredWindow, evaluate
from latentwatch.data.chunked import read_timed_batches
from latentwatch.data.schema import Batch
from latentwatch.detection import Reference

_PART_VALUES = 1 << 20
_PART_WINDOWS = 256


@dataclass(frozen=True, slots=True)
class Backtest(AlarmRun):
    source_rows: np.ndarray  # for each row as it was tested, its position in the input
    kept: dict[int, Batch]  # the rows of the windows worth showing: each incident's strongest, and the last

    def rows_of(self, window: int) -> Batch | None:
        return self.kept.get(window)


def replay(reference: Reference, rows: Any, false_alarm_every: str | int | None = None, **reading: Any) -> Backtest:
    """Rows left over at the end form a short window, as they would by growing old.

    The options for reading a file are `decimal`, `dates`, `header`, `sheet` and `encoding`.
    """
    return join_parts(replay_in_parts(reference, rows, false_alarm_every, **reading))


def replay_in_parts(
    reference: Reference, rows: Any, false_alarm_every: str | int | None = None, **reading: Any
) -> Iterator[Backtest]:
    """The same, some windows at a time and in constant memory. Each part has only its own windows and changes."""
    manifest, state, first = reference.manifest, AlarmState(), 0
    budget, size = FalseAlarmBudget.parse(false_alarm_every or manifest.false_alarm_every), manifest.window_rows
    windows_at_once = max(1, min(_PART_WINDOWS, _PART_VALUES // (size * manifest.schema.width)))
    for stretch in read_timed_batches(manifest.schema, rows, windows_at_once * size, **reading):
        windows = [stretch[start : start + size] for start in range(0, len(stretch), size)]
        verdicts = reference.test_many([window.batch for window in windows])
        scored = (
            ScoredWindow(window=first + i, time=None if np.isnan(end := w.times[-1]) else float(end), verdict=verdict)
            for i, (w, verdict) in enumerate(zip(windows, verdicts, strict=True))
        )
        alarm_run = evaluate(state, scored, budget)
        shown = {incident.unusual_window - first for incident in alarm_run.changes}
        shown |= {alarm_run.state.strongest.window - first} if alarm_run.state.strongest else set()
        shown.add(max(0, len(stretch) // size - 1))
        kept = {first + i: windows[i].batch[np.arange(len(windows[i]))] for i in shown if i >= 0}  # copies
        yield Backtest(alarm_run.state, alarm_run.windows, alarm_run.alarms, alarm_run.changes, stretch.rows, kept)
        state, first = alarm_run.state, first + len(windows)


def join_parts(parts: Iterable[Backtest]) -> Backtest:
    state, windows, alarms, changes, positions = AlarmState(), [], [], [], []
    kept: dict[int, Batch] = {}
    for part in parts:
        state = part.state
        windows += part.windows
        alarms += part.alarms
        changes += part.changes
        positions.append(part.source_rows)
        wanted = {incident.unusual_window for incident in changes} | {state.strongest and state.strongest.window}
        kept = {window: rows for window, rows in kept.items() if window in wanted or window == max(kept)} | part.kept
    return Backtest(state, windows, alarms, changes, np.concatenate(positions), kept)
