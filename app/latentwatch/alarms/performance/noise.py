"""Weigh each label of a classifier by its likelihood ratio, if a share of the labels had become random.

A label that was very unlikely then counts for much more than one wrong decision. Where labels may have been selected by
their class, the ratio is that of the row given its label, which no such selection changes. It needs the share of each
class in the row's window, and a record gives that only for two classes.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from latentwatch.alarms.performance.margins import FEWEST_IN_A_GROUP, MOST_NATS_OF_A_ROW, allowance, inflation
from latentwatch.alarms.performance.statistics import RowStatistics

# These were chosen by hand.
_LARGEST_SHARE = 0.5
_CONFUSION_PRIOR = 2.0  # Each pair of a decision and another label starts with this many rows.
_SMALLEST_CHANCE, _SMALLEST_CLASS = 1e-6, 1e-3
_LARGEST_RATIO = math.exp(MOST_NATS_OF_A_ROW)


@dataclass(frozen=True, eq=False)
class LabelNoise:
    """Describe random labels that would cost a classifier some of its accuracy.

    The last four arrays have an entry for each group of labels, and a last one for complete blocks.

    Attributes:
        share: The share of the labels that would be random.
        rarities: The chance of a wrong label if it is random, over its share of the reference's errors with the same
            decision. It is indexed by the group of the decision, and then by that of the label.
        offsets: The logarithm of the mean ratio in the reference. It would be 0 if the expected losses were exact.
        errors: The standard error of that offset.
        shifts: The rise that random labels would give to the mean logarithm of the ratio.
        weights: The weight of a row. It is below 1 if neighbouring rows are alike, and 0 if too few rows are known.
    """

    share: float
    rarities: np.ndarray
    offsets: np.ndarray
    errors: np.ndarray
    shifts: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, statistics: RowStatistics, rows: np.ndarray, drop: float, ordered: bool) -> Self:
        """Describe the random labels that would lower the accuracy of a reference's rows by `drop`."""
        classes, count, groups = len(statistics.task.classes), statistics.group_count, statistics.groups_of(rows)
        share = float(drop / max(1 - statistics.mean_loss - 1 / classes, drop / _LARGEST_SHARE))
        others = (np.bincount(statistics.groups[:classes], minlength=count) - np.eye(count)).clip(0)
        is_wrong, seen = statistics.losses(rows) > 0, _CONFUSION_PRIOR * others + _SMALLEST_CHANCE
        np.add.at(seen, (statistics.groups[rows["decision"][is_wrong]], groups[is_wrong]), 1)
        noise = cls(share, others / classes * seen.sum(1, keepdims=True) / seen, *np.zeros((4, count + 1)))
        noise.shifts[:] = 1
        for group in range(count + 1) if statistics.task.kind == "binary" else [count]:
            own = np.flatnonzero((groups == group) | (group == count))
            if len(own) >= FEWEST_IN_A_GROUP:
                # One more row with the worst ratio stands for the bad rows that a small sample lacks.
                labels = rows["label"][own[np.unique(groups[own], return_index=True)[1]]]
                worst = max(noise._largest_ratio(statistics, rows, label, group == count) for label in labels)
                ratios = np.append(noise._ratios(statistics, rows[own], group == count), worst)
                logs, mean = np.log(ratios), ratios.mean()
                factor = inflation(logs[:-1, None] - logs[:-1].mean(), own, len(rows))[0] if ordered else 1
                noise.offsets[group], noise.weights[group] = math.log(mean), 1 / factor
                noise.errors[group] = math.sqrt(ratios.var() * factor / len(ratios)) / mean
                noise.shifts[group] = max(np.average(logs, weights=ratios) - logs.mean(), _SMALLEST_CHANCE)
        return noise

    def evidence(
        self, statistics: RowStatistics, rows: np.ndarray, is_complete: np.ndarray, threshold: np.ndarray
    ) -> np.ndarray:
        """Return each row's evidence for random labels, in nats, for a sum with this threshold."""
        groups = np.where(is_complete, -1, statistics.groups_of(rows))
        margins = self.offsets + allowance(self.errors, self.shifts, threshold)
        return self.weights[groups] * (np.log(self._ratios(statistics, rows, is_complete)) - margins[groups])

    def _largest_ratio(self, statistics: RowStatistics, rows: np.ndarray, label: float, is_complete: bool) -> float:
        """Return the largest ratio that any of the rows would have with this label."""
        rows = rows.copy()
        rows["label"] = label
        return float(self._ratios(statistics, rows, is_complete).max())

    def _ratios(self, statistics: RowStatistics, rows: np.ndarray, is_complete: np.ndarray | bool) -> np.ndarray:
        task, decisions = statistics.task, rows["decision"]
        expected = rows["expected"].astype(np.float64).clip(_SMALLEST_CHANCE, 1 - _SMALLEST_CHANCE)
        if_wrong = self.rarities[statistics.groups[decisions], statistics.groups_of(rows)] / expected
        if_random = np.where(statistics.losses(rows) > 0, if_wrong, 1 / len(task.classes) / (1 - expected))
        ratios = np.minimum(1 - self.share + self.share * if_random, _LARGEST_RATIO)
        if task.kind == "binary":
            positives = np.where(decisions == 1, 1 - expected, expected) - rows["lean"]  # This is the window's share.
            usual = np.where(rows["label"] == 1, positives, 1 - positives).clip(_SMALLEST_CLASS)
            ratios /= np.where(is_complete, 1, 1 - self.share + self.share / 2 / usual)
        return np.where(decisions < 0, 1, ratios)
