"""Compute a model's metrics, and their variances, from its labels or from the chances of its labels.

Each function for classes takes `chances`, with a row for each prediction and a column for each class. Known labels are
chances of 0 and 1. A variance is by the delta method, over labels that are drawn independently with those chances.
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


def accuracy(chances: np.ndarray, decisions: np.ndarray) -> Figure:
    """Return the share of right decisions."""
    right = np.where(decisions >= 0, chances[np.arange(len(decisions)), decisions], 0)
    return Figure(float(right.mean()), float(right @ (1 - right)) / len(right) ** 2)


def f1(chances: np.ndarray, decisions: np.ndarray) -> Figure | None:
    """Return F1 of the second of two classes, or its mean over the classes that occur or are predicted.

    The result is None if no class counts.
    """
    decided = one_hot(decisions, chances.shape[1])
    predicted, actual = decided.sum(0), chances.sum(0)
    # A class that is never predicted counts, with an F1 of 0, only if it occurs.
    counts = np.where(predicted > 0, 1, 1 - (1 - chances).prod(0)) * _scored_classes(chances)
    if not counts.any():
        return None
    weights, totals = counts / counts.sum(), np.maximum(predicted + actual, 1e-12)
    scores = 2 * (decided * chances).sum(0) / totals
    return Figure(float(weights @ scores), _variance(chances, (2 * decided - scores) * (weights / totals)))


def roc_auc(chances: np.ndarray, scores: np.ndarray) -> Figure | None:
    """Return the area under the ROC curve of the second of two classes, or its mean over each class against the rest.

    `scores` has a column for each class. The result is None if every row has the same class.
    """
    rows, actual, spread = len(chances), chances.sum(0), (chances * (1 - chances)).sum(0)
    pairs = actual * (rows - actual) - spread
    counts = (1 - (1 - chances).prod(0) - chances.prod(0)) * _scored_classes(chances) * (pairs > 1e-9)
    if not (counts > 0).any():
        return None
    weights, pairs, ranks = counts / counts.sum(), np.maximum(pairs, 1e-9), np.zeros(chances.shape)
    for column in np.flatnonzero(counts):
        ranks[:, column] = _midranks(scores[:, column])
    areas = ((chances * ranks).sum(0) - (actual * (actual - 1) + spread) / 2) / pairs
    influence = (ranks - (actual - 0.5) - areas * (rows - 2 * actual)) * (weights / pairs)
    return Figure(float(weights @ areas), _variance(chances, influence))


def root_of(squared: Figure) -> Figure:
    """Turn a mean squared error into its root."""
    return Figure(math.sqrt(squared.value), squared.variance / (4 * squared.value) if squared.value else 0.0)


def _scored_classes(chances: np.ndarray) -> np.ndarray:
    return np.array([0.0, 1.0]) if chances.shape[1] == 2 else np.ones(chances.shape[1])


def _midranks(values: np.ndarray) -> np.ndarray:
    """Return the number of other values below each value. An equal one counts half."""
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts + 1) / 2)[positions]


def _variance(chances: np.ndarray, influence: np.ndarray) -> float:
    """Return the variance of a sum to which each row adds the influence of its class."""
    weighted = chances * influence
    return max(0.0, float((weighted * influence).sum() - np.square(weighted.sum(1)).sum()))
