"""Learn from the labelled reference what the statistics show on a healthy model, and weigh labels against that.

Labels are weighed in blocks. A block is *complete* if its rows were consecutive in the traffic, so that nothing can
have selected them. In any other block, which labels have arrived may depend on their values. Each row is then compared
with the reference's rows that have a similar label. That alone would hide a real change in the mix of labels, so each
statistic is first corrected by the row's `lean`. Selection moves the mean lean, and a change of the traffic does not.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from latentwatch.alarms.performance.margins import FEWEST_IN_A_GROUP, MOST_NATS_OF_A_ROW, allowance, inflation
from latentwatch.alarms.performance.noise import LabelNoise
from latentwatch.alarms.performance.records import in_scope
from latentwatch.alarms.performance.statistics import (
    EXPECTED,
    LOSS,
    RANKING,
    STATISTICS,
    SURPRISE,
    RowStatistics,
)
from latentwatch.data.task import Task

BLOCK = 64
REVIEW_BLOCKS = 4  # After so many blocks, the latest labels are weighed again in the order of their rows.

# These were chosen by hand. The sums are tuned to these drops, and find larger ones sooner.
_ACCURACY_DROP, _LEAST_ACCURACY_DROP, _ERROR_RISE, AREA_DROP = 0.05, 0.01, 0.2, 0.05
_LARGEST_SLICE_FACTOR = 4.0  # A small slice is tuned to a drop that is up to this many times larger.
# These shares of the budget go to the loss of all rows, to their other sums, to the slices and to the reviews. The
# loss gains evidence most slowly, so it has most. The rest of the budget is left to incidents about the data.
_LOSS_BUDGET, _OVERALL_BUDGET, _SLICE_BUDGET, _REVIEW_BUDGET = 0.045, 0.03, 0.02, 0.005
# Among many small slices, one is lucky in the reference, and its few errors also understate its standard error.
# This factor was set by trial with benchmarks/labels.py.
_SLICE_ERROR_FACTOR = 1.5
# The correction by the lean adds at most this many times a statistic's own noise. One lean says little of many classes.
_STEEPEST = {"binary": 2.0, "regression": 0.5, "multiclass": 0.0}
_OVERSHOOT = 1.166  # This is Siegmund's (1985) correction for a sum that moves in steps of one standard deviation.


@dataclass(frozen=True, eq=False)
class Baseline:
    """Describe the statistics of a healthy model, in all rows (scope 0) and in each slice.

    The tables have shape (scopes, groups of labels + 1, statistics). Their last group is for complete blocks.
    Each scope has a sum for each statistic, and a last one for `noise`, which only scope 0 uses.

    Attributes:
        statistics: The statistics.
        slices: The column and the value of each slice. Slice `i` is scope `i + 1`.
        window: The number of rows in a window.
        shares: The share of the rows that each scope has.
        shifts: The rise of each statistic that its sum is tuned to, with shape (scopes, statistics), or 0 for no sum.
        slopes: How much of a row's lean is taken from each statistic, in a block that is not complete.
        means: The mean of each statistic.
        errors: The standard error of that mean.
        tilts: The factor that turns a rise into evidence, or 0 if the reference has too few such rows.
        spreads: The standard deviation of one row, widened if neighbouring rows are alike, by scope and statistic.
        losses: The mean loss, by scope and group. The last group is all rows.
        noise: The random labels that a classifier's labels are compared with.
    """

    statistics: RowStatistics
    slices: tuple[tuple[str, str], ...]
    window: int
    shares: np.ndarray
    shifts: np.ndarray
    slopes: np.ndarray
    means: np.ndarray
    errors: np.ndarray
    tilts: np.ndarray
    spreads: np.ndarray
    losses: np.ndarray
    noise: LabelNoise | None

    @property
    def task(self) -> Task:
        """Return the model's task."""
        return self.statistics.task

    @classmethod
    def fit(
        cls, task: Task, rows: np.ndarray, slices: tuple[tuple[str, str], ...], window: int, *, ordered: bool
    ) -> Self:
        """Describe the labelled rows of a reference. They are `ordered` if neighbouring rows depend on each other."""
        statistics = RowStatistics.fit(task, rows)
        plain, groups, count = statistics(rows), statistics.groups_of(rows), statistics.group_count
        slopes = _slopes(plain, rows["lean"].astype(np.float64), groups, _STEEPEST[task.kind])
        corrected = plain - rows["lean"][:, None] * slopes
        scopes = [np.flatnonzero(in_scope(rows, scope)) for scope in range(len(slices) + 1)]
        shares = np.array([len(own) / len(rows) for own in scopes])
        shifts = _shifts(statistics, rows, shares)
        means, errors, tilts = np.zeros((3, len(scopes), count + 1, STATISTICS))
        spreads, losses = np.zeros((len(scopes), STATISTICS)), np.zeros((len(scopes), count + 1))
        highest = corrected.max(0), plain.max(0)
        for scope, own in enumerate(scopes):
            members = [*(own[groups[own] == group] for group in range(count)), own]
            losses[scope] = [plain[some if some.size else own, LOSS].mean() for some in members]
            samples = [*(corrected[some] for some in members[:-1]), plain[own]]
            means[scope] = [values.sum(0) / max(1, len(values)) for values in samples]
            residuals = corrected[own] - means[scope, groups[own]], plain[own] - means[scope, -1]
            inflations = [inflation(one, own, len(rows)) if ordered else np.ones(STATISTICS) for one in residuals]
            spreads[scope] = plain[own].std(0) * np.sqrt(inflations[1])
            for group, values in enumerate(samples):
                if len(values) >= FEWEST_IN_A_GROUP:
                    # One more row with the worst value stands for the bad rows that a small sample lacks.
                    values = np.vstack([values, highest[group == count]]) - means[scope, group]
                    errors[scope, group] = np.sqrt(values.var(0) * inflations[group == count] / len(values))
                    tilts[scope, group] = list(map(_tilt, values.T, shifts[scope])) / inflations[group == count]
        errors[1:] *= _SLICE_ERROR_FACTOR
        noise = None if task.kind == "regression" else LabelNoise.fit(statistics, rows, shifts[0, LOSS], ordered)
        return cls(statistics, slices, window, shares, shifts, slopes, means, errors, tilts, spreads, losses, noise)

    def thresholds(self, windows: float) -> np.ndarray:
        """Return the threshold of each sum, in each scope, for one false alarm in that many windows.

        A sum that leaves zero reaches h with a chance of at most e^−h (Lundberg's inequality), and it leaves zero
        about as often as it loses one nat.
        """
        noise = np.zeros(len(self.shares))
        noise[0] = self.noise.weights[-1] * self.noise.shifts[-1] if self.noise else 0
        used = np.column_stack([self.shifts, noise]) > 0
        budgets = np.full(used.shape, _SLICE_BUDGET / max(1, used[1:].sum()))
        budgets[0], budgets[0, LOSS] = _OVERALL_BUDGET / max(1, used[0].sum() - 1), _LOSS_BUDGET
        rises = np.column_stack([self.tilts[:, -1] * self.shifts, noise])
        losing = (rises / 2 * self.shares[:, None] * BLOCK).clip(1e-3, 1)
        nats = np.log(windows * self.window / BLOCK * losing / budgets) - _OVERSHOOT * np.sqrt(2 * losing).clip(max=1)
        return np.where(used, nats.clip(min=MOST_NATS_OF_A_ROW), np.inf)

    def review_thresholds(self, windows: float) -> np.ndarray:
        """Return the thresholds of a review, which has only scope 0.

        In one review, a sum that runs back from the newest row reaches h with a chance of at most e^−h (Ville's
        inequality).
        """
        used, reviews = np.isfinite(self.thresholds(windows)[:1]), windows * self.window / (BLOCK * REVIEW_BLOCKS)
        return np.where(used, max(np.log(reviews * used.sum() / _REVIEW_BUDGET), MOST_NATS_OF_A_ROW), np.inf)

    def evidence(self, rows: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Return the evidence for a drop, in nats, with shape (blocks, scopes, sums).

        Blocks must be whole. `thresholds` has either every scope or only scope 0, and so has the result.
        """
        blocks, scopes, groups = len(rows) // BLOCK, len(thresholds), self.means.shape[1]
        means, errors, tilts, shifts = (one[:scopes] for one in (self.means, self.errors, self.tilts, self.shifts))
        is_complete = np.repeat(np.ptp(rows["row"].reshape(blocks, BLOCK), axis=1) < BLOCK, BLOCK)
        values = self.statistics(rows) - np.where(is_complete, 0, rows["lean"])[:, None] * self.slopes
        group = np.where(is_complete, groups - 1, self.statistics.groups_of(rows))
        # Each row counts once in scope 0, and once in each of its slices.
        sliced, columns = np.nonzero(rows["slices"] if scopes > 1 else rows["slices"][:0])
        row = np.concatenate([np.arange(len(rows)), sliced])
        scope = np.concatenate([np.zeros(len(rows), np.int64), rows["slices"][sliced, columns]])
        cell, size = ((row // BLOCK) * scopes + scope) * groups + group[row], blocks * scopes * groups
        weighed = tilts > 0
        counts = np.bincount(cell, minlength=size).reshape(blocks, scopes, groups, 1) * weighed
        sums = np.stack([np.bincount(cell, one[row], size) for one in values.T], -1).reshape(counts.shape)
        total, shifts = counts.sum(2), np.where(shifts > 0, shifts, 1)
        tilt = total / (counts / np.where(weighed, tilts, 1)).sum(2).clip(1e-300)
        error = np.sqrt(np.square(counts * errors).sum(2)) / total.clip(1)
        margin = allowance(error, shifts, thresholds[:, :STATISTICS]) + shifts / 2
        nats = np.zeros((blocks, *thresholds.shape))
        nats[..., :STATISTICS] = tilt * ((sums * weighed - counts * means).sum(2) - total * margin)
        if self.noise:
            of_rows = self.noise.evidence(self.statistics, rows, is_complete, thresholds[0, -1])
            nats[:, 0, -1] = of_rows.reshape(blocks, BLOCK).sum(1)
        return nats


def _shifts(statistics: RowStatistics, rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
    drop = float(np.clip(statistics.mean_loss, _LEAST_ACCURACY_DROP, _ACCURACY_DROP))
    overall = np.zeros(STATISTICS)
    overall[[LOSS, EXPECTED]] = _ERROR_RISE * statistics.mean_loss if statistics.task.kind == "regression" else drop
    overall[SURPRISE] = overall[LOSS] * statistics.surprise_weights(rows).mean()
    overall[RANKING] = AREA_DROP if statistics.scores.size else 0
    shifts = overall * (shares**-0.5).clip(max=_LARGEST_SLICE_FACTOR)[:, None]
    shifts[1:, [EXPECTED, RANKING]] = 0
    return shifts


def _slopes(values: np.ndarray, leans: np.ndarray, groups: np.ndarray, limit: float) -> np.ndarray:
    """Return the slope of each statistic's mean on the mean lean, across the groups of labels."""
    means = (np.bincount(groups, leans) / np.bincount(groups).clip(1))[groups] - leans.mean()
    if not means.any():
        return np.zeros(STATISTICS)
    steepest = limit * values.std(0) / leans.std()
    return (means @ values / (means @ means)).clip(-steepest, steepest)


def _tilt(centred: np.ndarray, shift: float) -> float:
    """Return the largest t for which exp(t × (value − shift / 2)) has a mean of at most 1. It allows for skew."""
    if not shift:
        return 0.0
    counts, edges = np.histogram(centred / shift, 256, (min(0, centred.min() / shift), max(1, centred.max() / shift)))
    steps = np.histogram(centred / shift, edges, weights=centred / shift)[0] / counts.clip(1) - 0.5
    low, high = 0.0, MOST_NATS_OF_A_ROW / edges[-1]
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if counts @ np.expm1(middle * steps) <= 0 else (low, middle)
    return low / shift
