"""Tell how well the labelled reference covers a window.

The flow cannot do this: a refit replaces it with one of unlabelled traffic, and it also reacts to columns that have no
bearing on the model. The limits here were chosen by hand.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from latentwatch.detection.quality.inputs import MISSING
from latentwatch.detection.quality.trees import BINS

_FEWEST_IN_A_BIN = 3  # A value or a gap that the reference has less often than this is not covered.
_USUAL = 0.998  # This share of the reference's rows have a usual combination of inputs.


@dataclass(frozen=True, eq=False)
class Coverage:
    """Describe the labelled reference in the inputs that matter.

    Attributes:
        relevant: The positions of those inputs, the numbers first.
        counts: The number of labelled rows in each bin of each of them.
        normal_scores: The normal score of each bin, for each of the numbers.
        whitening: The matrix that turns those scores into uncorrelated ones.
        farthest: The largest usual squared length of the uncorrelated scores.
    """

    relevant: np.ndarray
    counts: np.ndarray
    normal_scores: np.ndarray
    whitening: np.ndarray
    farthest: float

    @classmethod
    def fit(cls, bins: np.ndarray, is_relevant: np.ndarray, is_category: np.ndarray) -> Self:
        """Describe the labelled rows, whose `bins` have shape (inputs, rows)."""
        relevant, numbers = np.flatnonzero(is_relevant), int((is_relevant & ~is_category).sum())
        counts = _count(bins[relevant])
        present = counts[:numbers] * (np.arange(BINS) != MISSING)
        scores = ndtri((present.cumsum(1) - present / 2 + 0.5) / (present.sum(1, keepdims=True) + 1))
        scores[:, MISSING] = 0
        rows = np.take_along_axis(scores, bins[relevant[:numbers]], 1)
        # The ridge stands for the width of a bin, below which no relation can be seen.
        factor = np.linalg.cholesky(rows @ rows.T / bins.shape[1] + 0.01 * np.eye(numbers))
        whitening = np.linalg.inv(factor)
        return cls(relevant, counts, scores, whitening, float(np.quantile(np.square(whitening @ rows).sum(0), _USUAL)))

    def unseen(self, bins: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """Mark the rows that have an input out of range, or a value that was hardly seen."""
        return ((self.counts < _FEWEST_IN_A_BIN).take(_cells(bins[self.relevant])) | beyond[self.relevant]).any(0)

    def unusual(self, bins: np.ndarray) -> np.ndarray:
        """Mark the rows whose numbers do not go together as they did."""
        scores = self.normal_scores.take(_cells(bins[self.relevant[: len(self.whitening)]]))
        return np.square(self.whitening @ scores).sum(0) > self.farthest * 1.001

    def effective_rows(self, bins: np.ndarray, labelled: int) -> float:
        """Return the effective size of the reference when it is weighted to match the window's most changed input."""
        rows, counts = bins.shape[1], _count(bins[self.relevant])
        pairs = counts * (counts - 1) / max(1, rows * (rows - 1))  # This is the squared share, without its bias.
        weights = (pairs / np.maximum(self.counts, _FEWEST_IN_A_BIN)).sum(1)
        return 1 / float(weights.max(initial=1 / labelled))


def _cells(bins: np.ndarray) -> np.ndarray:
    return bins + BINS * np.arange(len(bins))[:, None]


def _count(bins: np.ndarray) -> np.ndarray:
    return np.bincount(_cells(bins).ravel(), minlength=BINS * len(bins)).reshape(-1, BINS)
