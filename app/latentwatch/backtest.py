"""Replay rows offline, with the same windows, verdicts and incidents that `serve` would produce.

The size of a chunk was chosen by hand. A larger one scores more windows together, and takes more memory.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from latentwatch.alarms import AlarmRun, AlarmState, FalseAlarmBudget, Incident, ScoredWindow, evaluate
from latentwatch.alarms.performance import PerformanceState
from latentwatch.core.labels import MeasuredQuality
from latentwatch.data.batch_sample import with_places
from latentwatch.data.chunked import read_sample, read_timed_batches
from latentwatch.data.schema import Batch
from latentwatch.data.sorted_columns import OrderCheck
from latentwatch.detection import Reference
from latentwatch.detection.batch import judge_batch
from latentwatch.detection.quality.replay import LabelReplay

_CHUNK_VALUES = 1 << 20
_CHUNK_WINDOWS = 256


@dataclass(frozen=True, slots=True)
class Backtest(AlarmRun):
    """The windows and incidents of a replay.

    Attributes:
        source_rows: The position in the input of each row, in the order in which the rows were tested.
        saved_rows: The rows of the windows that a report draws: the strongest of each incident, and the last.
        performance: The state of the rule for measured quality. It is empty unless the rows have labels.
        measured: The measured quality of successive stretches of the rows.
    """

    source_rows: np.ndarray
    saved_rows: dict[int, Batch]
    performance: PerformanceState = field(default_factory=PerformanceState)
    measured: list[MeasuredQuality] = field(default_factory=list)

    def rows_of(self, window: int) -> Batch | None:
        """Return the rows of a window, or None if they were not saved for a report."""
        return self.saved_rows.get(window)


def replay(
    reference: Reference, rows: Any, false_alarm_every: str | int | None = None, **read_options: Any
) -> Backtest:
    """Test rows in windows, and return the verdicts and the incidents that the service would have had.

    Rows that are left over at the end form a short window, as they do in the service after they have waited.

    Args:
        reference: The fitted reference.
        rows: A DataFrame, an array, a tensor or a path.
        false_alarm_every: The budget for false alarms, as a number of windows or a time such as "90d". The default is
            the reference's.
        read_options: How to read a file: `decimal`, `dates`, `header`, `sheet` and `encoding`.
    """
    return join_backtests(replay_in_chunks(reference, rows, false_alarm_every, **read_options))


def replay_in_chunks(
    reference: Reference,
    rows: Any,
    false_alarm_every: str | int | None = None,
    order_check: OrderCheck | None = None,
    **read_options: Any,
) -> Iterator[Backtest]:
    """Do what `replay` does in constant memory. Each result has only the windows and changes of one chunk.

    An `order_check` is shown all the rows.
    """
    manifest, state, first = reference.manifest, AlarmState(), 0
    budget, size = FalseAlarmBudget.parse(false_alarm_every or manifest.false_alarm_every), manifest.window_rows
    windows_at_once = max(1, min(_CHUNK_WINDOWS, _CHUNK_VALUES // (size * manifest.schema.row_size)))
    labels = LabelReplay(reference.fitted.quality, budget)
    for ordered in read_timed_batches(manifest.schema, rows, windows_at_once * size, **read_options):
        if order_check:
            order_check.add(ordered.batch)
        windows = [ordered[start : start + size] for start in range(0, len(ordered), size)]
        verdicts = reference.test_many([window.batch for window in windows])
        scored = (
            ScoredWindow(
                window=first + i, time=None if w.batch.times is None else float(w.batch.times[-1]), verdict=verdict
            )
            for i, (w, verdict) in enumerate(zip(windows, verdicts, strict=True))
        )
        alarm_run = labels.add(evaluate(state, scored, budget), [window.batch for window in windows], ordered.rows)
        shown = {window - first for window in windows_to_show(alarm_run.changes, alarm_run.state)}
        shown.add(max(0, len(ordered) // size - 1))
        # Indexing with an array makes a copy, so that the rest of the chunk can be freed.
        saved_rows = {first + i: windows[i].batch[np.arange(len(windows[i]))] for i in shown if i >= 0}
        yield Backtest(
            alarm_run.state,
            alarm_run.windows,
            alarm_run.alarms,
            alarm_run.changes,
            ordered.rows,
            saved_rows,
            labels.state,
            labels.measured,
        )
        state, first = alarm_run.state, first + len(windows)


def replay_batches(
    reference: Reference, batches: Iterable[Any], false_alarm_every: str | int | None = None, **read_options: Any
) -> Iterator[Backtest]:
    """Judge each file or table as one window, as the service judges batches, and yield the result of each in turn.

    The arguments are those of `replay`. A result's `source_rows` are the positions of its sample's rows.
    """
    manifest, state = reference.manifest, AlarmState()
    budget = FalseAlarmBudget.parse(false_alarm_every or manifest.false_alarm_every)
    labels = LabelReplay(reference.fitted.quality, budget)
    for window, rows in enumerate(batches):
        sample = read_sample(manifest.schema, rows, manifest.segment, **read_options)
        verdict, times = judge_batch(reference, sample.rows, sample.total, budget), sample.rows.times
        time = float(np.nanmax(times)) if times is not None and np.isfinite(times).any() else None
        run = evaluate(state, [ScoredWindow(window=window, time=time, verdict=verdict)], budget)
        run = labels.add(run, [sample.rows], sample.positions)
        saved_rows = {window: with_places(sample.rows, sample.positions)}
        yield Backtest(
            run.state, run.windows, run.alarms, run.changes, sample.positions, saved_rows, labels.state, labels.measured
        )
        state = run.state


def join_backtests(chunks: Iterable[Backtest]) -> Backtest:
    """Join the results of `replay_in_chunks` into one backtest."""
    state, windows, alarms, changes, positions, measured = AlarmState(), [], [], [], [], []
    saved_rows: dict[int, Batch] = {}
    for chunk in chunks:
        state, performance = chunk.state, chunk.performance
        windows += chunk.windows
        alarms += chunk.alarms
        changes += chunk.changes
        measured += chunk.measured
        positions.append(chunk.source_rows)
        wanted = windows_to_show(changes, state) | {max(saved_rows, default=0)}
        saved_rows = {window: rows for window, rows in saved_rows.items() if window in wanted} | chunk.saved_rows
    return Backtest(state, windows, alarms, changes, np.concatenate(positions), saved_rows, performance, measured)


def windows_to_show(incidents: Iterable[Incident], state: AlarmState) -> set[int]:
    """Return the window that shows each incident best, and the best one so far for an incident that may open."""
    windows = {incident.unusual_window for incident in incidents}
    return windows | {strongest.window} if (strongest := state.whole_rows.strongest) else windows
