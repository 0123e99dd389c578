"""Open and resolve incidents of the kind "performance".

Each statistic of each scope has a cumulative sum (Page, 1954) over the labels, in the order of their arrival. When a
sum reaches its threshold, the drop is measured on the rows since the sum left zero. A sure drop opens an incident.

Where labels come out of order, those from after a change are mixed with older ones. So a *review* sorts the latest
labels by their rows, and adds up their evidence from the newest row back.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from latentwatch.alarms.performance.baseline import BLOCK, REVIEW_BLOCKS, Baseline
from latentwatch.alarms.performance.drops import Drop, locate, measure_drop, summarise
from latentwatch.alarms.performance.measure import measured_quality
from latentwatch.alarms.performance.state import KEPT_ROWS, OpenDrop, PerformanceState
from latentwatch.alarms.performance.statistics import LOSS
from latentwatch.alarms.state import Ending, Incident

Moment = tuple[int, float | None]  # This is a window's number, and a time in Unix seconds or None.

# These were chosen by hand.
_MOST_SLICES_OPEN = 4
_RECOVERY_ROWS = 1024  # An incident does not resolve while this many of the latest labels show a material drop.
_STILL_FOUND = 0.5  # Nor does it resolve while a review finds a material drop, with this share of its threshold.
_BLOCKS_AT_ONCE = 128  # This bounds the memory.


@dataclass(frozen=True)
class LabelRule:
    """Hold what the rule needs to know about a monitor.

    Attributes:
        baseline: The baseline of the served reference.
        reference: The version of that reference.
        windows: The budget for false alarms, as `FalseAlarmBudget.in_windows` gives it.
        prefix: The text that starts each incident's id.
    """

    baseline: Baseline
    reference: str
    windows: float
    prefix: str = ""


class PerformanceUpdate(NamedTuple):
    """Hold the new state, and each incident as it opened and again as it resolved."""

    state: PerformanceState
    changes: tuple[Incident, ...] = ()


def update_performance(
    state: PerformanceState,
    rule: LabelRule,
    labelled: np.ndarray,
    corrected: np.ndarray | None = None,
    now: Moment | None = None,
) -> PerformanceUpdate:
    """Take some labels into account.

    Args:
        state: The state before them.
        rule: The monitor's baseline and budget.
        labelled: Rows that have got their first label, as `with_labels` returns them, in any order.
        corrected: Rows whose label has changed, in the same form. NaN withdraws a label. A row that is no longer among
            the state's rows is passed over.
        now: The monitor's latest window and the time. By default, each label counts as known with its row.
    """
    labelled = labelled.compress(np.isfinite(labelled["label"]) & np.isfinite(labelled["value"]))
    ended: tuple[Incident, ...] = ()
    if state.version != rule.baseline.task.version:
        state, ended = end_performance(state, now or (0, None), "replaced")
    run = _Run(state, rule, now)
    if corrected is not None:
        run.correct(corrected)
    run.add(labelled.take(np.argsort(labelled["row"], kind="stable")))
    return PerformanceUpdate(run.state(), (*ended, *run.changes))


def end_performance(state: PerformanceState, now: Moment, ending: Ending) -> PerformanceUpdate:
    """End every incident and forget all labels, because the model or the monitor is gone."""
    ended = tuple(_resolved(one.incident, now, ending) for one in state.open)
    return PerformanceUpdate(PerformanceState(opened=state.opened), ended)


class _Signal(NamedTuple):
    """Hold a sum that is high enough, with the rows that raised it."""

    scope: int
    statistic: int
    nats: float
    rows: np.ndarray


class _Run:
    """Hold a working copy of the state during one update."""

    def __init__(self, state: PerformanceState, rule: LabelRule, now: Moment | None) -> None:
        self.rule, self.baseline, self.now = rule, rule.baseline, now
        self.thresholds = self.baseline.thresholds(rule.windows)
        self.rows, self.blocks, self.open, self.opened = state.rows, state.blocks, list(state.open), state.opened
        shape, size = self.thresholds.shape, self.thresholds.size
        self.sums = np.frombuffer(state.sums or bytes(8 * size), "<f8").reshape(shape).copy()
        self.starts = np.frombuffer(state.starts or bytes(8 * size), "<i8").reshape(shape).copy()
        self.changes: list[Incident] = []

    def state(self) -> PerformanceState:
        """Return the state, with only the latest rows."""
        first = max(0, len(self.rows) // BLOCK * BLOCK - KEPT_ROWS)
        return PerformanceState(
            version=self.baseline.task.version,
            opened=self.opened,
            blocks=self.blocks,
            labelled=self.rows[first:].tobytes(),
            sums=self.sums.astype("<f8").tobytes(),
            starts=(self.starts - first).clip(0).astype("<i8").tobytes(),
            open=tuple(self.open),
        )

    def correct(self, corrected: np.ndarray) -> None:
        """Replace labels, and compute the sums again from the kept rows."""
        latest = dict(zip(corrected["row"].tolist(), corrected["label"].tolist(), strict=True))
        if not (found := np.flatnonzero(np.isin(self.rows["row"], corrected["row"]))).size:
            return
        rows = self.rows.copy()
        rows["label"][found] = [latest[row] for row in rows["row"][found].tolist()]
        self.rows = rows[np.isfinite(rows["label"])]
        self.sums[:], self.starts[:] = 0, 0
        if end := len(self.rows) // BLOCK * BLOCK:
            for block, evidence in enumerate(self.baseline.evidence(self.rows[:end], self.thresholds), 1):
                self._accumulate(evidence, block * BLOCK)
            self.sums[self._are_open() & (self.sums < self.thresholds / 2)] = 0  # Such a drop was in the old labels.
            self._decide(end)

    def add(self, labelled: np.ndarray) -> None:
        """Append rows, and weigh each block that they complete."""
        done, self.rows = len(self.rows) // BLOCK * BLOCK, np.concatenate([self.rows, labelled])
        whole = self.rows[: len(self.rows) // BLOCK * BLOCK]
        for first in range(done, len(whole), BLOCK * _BLOCKS_AT_ONCE):
            some = whole[first : first + BLOCK * _BLOCKS_AT_ONCE]
            for block, evidence in enumerate(self.baseline.evidence(some, self.thresholds), 1):
                self._accumulate(evidence, end := first + block * BLOCK)
                self.blocks += 1
                if self.open or (self.sums >= self.thresholds).any():
                    self._decide(end)
                if self.blocks % REVIEW_BLOCKS == 0 and all(one.scope for one in self.open):
                    self._open_first(self._review(end), end)

    def _accumulate(self, evidence: np.ndarray, end: int) -> None:
        """Add the block that ends at `end`. A sum stops at its threshold, so that recovery is seen soon."""
        self.sums = np.minimum(np.maximum(self.sums + evidence, 0), self.thresholds)
        self.starts[self.sums == 0] = end

    def _decide(self, end: int) -> None:
        """Resolve and open incidents, on the rows before `end`."""
        latest = self.rows[max(0, end - _RECOVERY_ROWS) : end]
        for one in [one for one in self.open if self.sums[one.scope, one.statistic] == 0]:
            # While a review still finds the drop, it would open the incident again.
            samples = chain([latest], (signal.rows for signal in self._review(end, _STILL_FOUND)))
            if not any(measure_drop(self.baseline, rows, one.scope, one.statistic).is_material for rows in samples):
                self.open.remove(one)
                self.changes.append(_resolved(one.incident, self._moment(end), "recovered"))
                self.sums[:], self.starts[:] = self.sums * self._are_open(), end
        signals = (
            _Signal(own[0], own[1], float(self.sums[own]), self.rows[max(self.starts[own], end - KEPT_ROWS) : end])
            for own in map(tuple, np.argwhere(self.sums >= self.thresholds).tolist())
        )
        self._open_first(signals, end)

    def _review(self, end: int, share: float = 1.0) -> Iterator[_Signal]:
        """Yield the sums that reach a share of their threshold, if the rows before `end` are put in order."""
        rows = self.rows[max(0, end - KEPT_ROWS) : end]
        if (np.diff(rows["row"]) >= 0).all():
            return
        rows = rows.take(np.argsort(rows["row"], kind="stable"))
        sums = self.baseline.evidence(rows, self._review_thresholds)[::-1, 0].cumsum(0)
        for statistic in np.flatnonzero(sums.max(0) >= share * self._review_thresholds[0]).tolist():
            blocks = sums[:, statistic].argmax() + 1
            yield _Signal(0, statistic, float(self._review_thresholds[0, statistic]), rows[-blocks * BLOCK :])

    @cached_property
    def _review_thresholds(self) -> np.ndarray:
        return self.baseline.review_thresholds(self.rule.windows)

    def _open_first(self, signals: Iterable[_Signal], end: int) -> None:
        """Open an incident for the first signal whose rows show a sure drop that no open incident explains."""
        explained = [one.scope for one in self.open]
        if 0 in explained:
            return
        for scope, statistic, nats, rows in signals:
            if scope in explained or (scope and len(explained) >= _MOST_SLICES_OPEN):
                continue
            if (drop := measure_drop(self.baseline, rows, scope, statistic, explained)).is_sure:
                confined = locate(self.baseline, rows, explained) if len(explained) < _MOST_SLICES_OPEN else None
                if scope and not confined:  # The slice was only the first to show a wider drop.
                    drop = measure_drop(self.baseline, rows, 0, LOSS, explained)
                if confined or drop.is_sure:
                    return self._open(confined or drop, nats, end)

    def _are_open(self) -> np.ndarray:
        """Mark the sums that open incidents follow."""
        marked = np.zeros(self.sums.shape, bool)
        for one in self.open:
            marked[one.scope, one.statistic] = True
        return marked

    def _open(self, drop: Drop, nats: float, end: int) -> None:
        self.opened += 1
        self.sums[drop.scope, drop.statistic] = self.thresholds[drop.scope, drop.statistic]
        (window, time), (began, began_at) = self._moment(end), _moment_of(drop.rows[0])
        incident = Incident(
            id=f"{self.rule.prefix}p{self.opened}",
            kind="performance",
            slice=dict([self.baseline.slices[drop.scope - 1]]) if drop.scope else None,
            began_window=began,
            began_at=began_at,
            opened_window=window,
            opened_at=time,
            reference=self.rule.reference,
            rows=len(drop.rows),
            score=nats / math.log(10),
            p_value=math.exp(-nats),
            effect=drop.size / (float(self.baseline.spreads[0, drop.statistic]) or drop.size),
            summary=summarise(self.baseline, drop),
            features=(),
            performance=measured_quality(self.baseline.task, drop.rows),
            unusual_window=window,
            unusual_rows=(),
        )
        self.open.append(OpenDrop(incident, drop.scope, drop.statistic))
        self.changes.append(incident)

    def _moment(self, end: int) -> Moment:
        return self.now or _moment_of(self.rows[end - 1])


def _moment_of(row: np.void) -> Moment:
    return int(row["window"]), None if math.isnan(row["time"]) else float(row["time"])


def _resolved(incident: Incident, now: Moment, ending: Ending) -> Incident:
    return replace(incident, resolved_window=now[0], resolved_at=now[1], ending=ending)
