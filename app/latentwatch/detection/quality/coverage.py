"""Tell how well the labelled reference covers a window.

The flow cannot do this: a refit replaces it with one of unlabelled traffic, and it also reacts to columns that have no
bearing on the model. The limits here were chosen by hand.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from latentwatch.compute.kernels.cpu_rows import compiled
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
        counts = np.array([np.bincount(own, minlength=BINS) for own in bins[relevant]], np.int64).reshape(-1, BINS)
        present = counts[:numbers] * (np.arange(BINS) != MISSING)
        scores = ndtri((present.cumsum(1) - present / 2 + 0.5) / (present.sum(1, keepdims=True) + 1))
        scores[:, MISSING] = 0
        rows = _normal_scores(bins, relevant, scores)
        # The ridge stands for the width of a bin, below which no relation can be seen.
        factor = np.linalg.cholesky(rows @ rows.T / bins.shape[1] + 0.01 * np.eye(numbers))
        whitening = np.linalg.inv(factor)
        return cls(relevant, counts, scores, whitening, float(np.quantile(np.square(whitening @ rows).sum(0), _USUAL)))

    def unseen(self, bins: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """Mark the rows that have an input out of range, or a value that was hardly seen."""
        return _unseen(bins, beyond, self.relevant, self.counts)

    def unusual(self, bins: np.ndarray) -> np.ndarray:
        """Mark the rows whose numbers do not go together as they did."""
        scores = self.whitening @ _normal_scores(bins, self.relevant, self.normal_scores)
        return np.einsum("ij,ij->j", scores, scores) > self.farthest * 1.001

    def effective_rows(self, bins: np.ndarray, ends: np.ndarray, labelled: int) -> np.ndarray:
        """Return the effective size of the reference when it is weighted to match a window's most changed input.

        The result has one size for each window. `ends` has 0, and then the row at which each window ends.
        """
        return _effective_rows(bins, ends, self.relevant, self.counts, labelled)


@compiled
def _unseen(bins: np.ndarray, beyond: np.ndarray, relevant: np.ndarray, counts: np.ndarray) -> np.ndarray:
    unseen = np.zeros(bins.shape[1], np.bool_)
    for place, column in enumerate(relevant):
        for row in range(len(unseen)):
            unseen[row] |= (counts[place, bins[column, row]] < _FEWEST_IN_A_BIN) | beyond[column, row]
    return unseen


@compiled
def _normal_scores(bins: np.ndarray, relevant: np.ndarray, tables: np.ndarray) -> np.ndarray:
    scores = np.empty((len(tables), bins.shape[1]))
    for place in range(len(tables)):
        own = bins[relevant[place]]
        for row in range(len(own)):
            scores[place, row] = tables[place, own[row]]
    return scores


@compiled
def _effective_rows(
    bins: np.ndarray, ends: np.ndarray, relevant: np.ndarray, counts: np.ndarray, labelled: int
) -> np.ndarray:
    sizes, seen = np.empty(len(ends) - 1), np.zeros(BINS, np.int64)
    for window in range(len(sizes)):
        rows, largest = ends[window + 1] - ends[window], 1 / labelled
        for place, column in enumerate(relevant):
            for one in bins[column, ends[window] : ends[window + 1]]:
                seen[one] += 1
            pairs = 0.0  # The share of the pairs that lie in one bin is that bin's squared share, without its bias.
            for one in range(BINS):
                pairs += seen[one] * (seen[one] - 1) / max(counts[place, one], _FEWEST_IN_A_BIN)
                seen[one] = 0
            largest = max(largest, pairs / max(1, rows * (rows - 1)))
        sizes[window] = 1 / largest
    return sizes
