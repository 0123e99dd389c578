"""Compute a model's metrics, and their variances, from its labels or from the chances of its labels.

Known labels are chances of 0 and 1. A variance is by the delta method, over labels that are drawn independently with
those chances.
"""

import math
from typing import NamedTuple

import numpy as np


class Figure(NamedTuple):
    """A metric's value, and the variance of that value."""

    value: float
    variance: float


def one_hot(positions: np.ndarray, classes: int) -> np.ndarray:
    """Return known classes as chances. A position outside the classes gives a row of zeros."""
    return (positions[:, None] == np.arange(classes)).astype(np.float64)


class Chances:
    """Hold the chance of each class for each row of some windows. Each method gives one figure for each window.

    A metric is that of the second of two classes, or else a mean over the classes.

    Args:
        chances: The chances, with shape (windows, rows, classes).
    """

    def __init__(self, chances: np.ndarray) -> None:
        self._all, self._first = chances, int(chances.shape[2] == 2)
        self._scored = self._by_class(chances)
        self._others = 1 - self._scored
        self._actual, self._occurs = self._scored.sum(2, keepdims=True), 1 - self._others.prod(2, keepdims=True)

    def accuracy(self, decisions: np.ndarray) -> list[Figure | None]:
        """Return the share of right decisions, which have shape (windows, rows). A negative one is wrong."""
        rows, firsts = decisions.shape[1], np.arange(0, self._all.size, self._all.shape[2]).reshape(decisions.shape)
        right = self._all.take(firsts + decisions, mode="clip") * (decisions >= 0)
        sums = zip(right.sum(1).tolist(), (right * (1 - right)).sum(1).tolist(), strict=True)
        return [Figure(total / rows, spread / rows**2) for total, spread in sums]

    def f1(self, decisions: np.ndarray) -> list[Figure | None]:
        """Return F1 over the classes that occur or are predicted, or None if there is no such class."""
        doubled = (decisions[:, None] == np.arange(self._first, self._all.shape[2])[:, None]) * 2.0
        predicted = doubled.sum(2, keepdims=True) / 2
        totals = np.maximum(predicted + self._actual, 1e-12)
        scores = (doubled * self._scored).sum(2, keepdims=True) / totals
        # A class that is never predicted counts, with an F1 of 0, only if it occurs.
        counts = np.where(predicted, 1.0, self._occurs)
        return self._mean(scores, (doubled - scores) * (counts / totals), counts)

    def roc_auc(self, scores: np.ndarray) -> list[Figure | None]:
        """Return the area under the ROC curve of a class against the rest, or None if every row has the same class.

        `scores` has the shape of the chances.
        """
        rows, actual, ranks = scores.shape[1], self._actual, _midranks(self._by_class(scores))
        spread, rest = (self._scored * self._others).sum(2, keepdims=True), rows - actual
        pairs = actual * rest - spread
        counts = (self._occurs - self._scored.prod(2, keepdims=True)) * (pairs > 1e-9)
        pairs = np.maximum(pairs, 1e-9)
        areas = ((self._scored * ranks).sum(2, keepdims=True) - (actual * (actual - 1) + spread) / 2) / pairs
        return self._mean(areas, (ranks - (actual - 0.5 + areas * (rest - actual))) * (counts / pairs), counts)

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        """Return the scored classes with shape (windows, classes, rows), in which sums over the rows are quick."""
        return np.ascontiguousarray(values[..., self._first :].swapaxes(1, 2))

    def _mean(self, values: np.ndarray, influence: np.ndarray, counts: np.ndarray) -> list[Figure | None]:
        """Weigh the classes' values by `counts`. A row adds the `influence` of its class to their weighted sum."""
        weighted = self._scored * influence
        variances = (weighted * influence).sum((1, 2)) - np.square(weighted.sum(1)).sum(1)
        sums = (counts * values).sum((1, 2)).tolist(), variances.tolist(), counts.sum((1, 2)).tolist()
        return [
            Figure(total / count, max(0.0, variance / count / count)) if count > 0 else None
            for total, variance, count in zip(*sums, strict=True)
        ]


def root_of(squared: Figure) -> Figure:
    """Turn a mean squared error into its root."""
    return Figure(math.sqrt(squared.value), squared.variance / (4 * squared.value) if squared.value else 0.0)


def _midranks(values: np.ndarray) -> np.ndarray:
    """Return the number of other values below each value, along the last axis. An equal one counts half."""
    rows = values.shape[-1]
    order = (values.reshape(-1, rows).argsort() + np.arange(0, values.size, rows)[:, None]).ravel()
    ordered, is_first = values.take(order), np.empty(values.size + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:-1])
    is_first[::rows] = True
    (firsts,) = is_first.nonzero()
    ranks, ties = np.empty(values.size), firsts[1:] - firsts[:-1]
    ranks[order] = (firsts[:-1] % rows + (ties - 1) / 2).repeat(ties)
    return ranks.reshape(values.shape)
