"""Set how far out of the reference's support a window's rows must lie for it to count as a gross fault.

In a long, narrow reference, a healthy row almost never lies outside the support. In a short or wide one, and above all
with heavy tails, most healthy rows are a new extreme in some column. The bank shows how often that is, and by how much.
"""

import math

import numpy as np
from scipy.special import betaln

FAR = 0.4  # The threshold is at least this: log(1 + d) for a value that is d ≈ 0.5 ranges beyond the range.

_FEWEST_ROWS = 8
_CHANCE = 1e-6  # Two successive healthy windows are gross with this chance, a tenth of the default budget.
_MARGIN = 2.0  # A short bank lacks the furthest healthy rows, so its own distances are doubled.


def gross_rows_needed(rows: int) -> int:
    """Return how many of a window's rows must lie beyond the threshold for the window to be gross."""
    return max(min(_FEWEST_ROWS, rows), math.ceil(rows / 2))


def support_threshold(bank_distances: np.ndarray, bank_rows: int, rows: int) -> float:
    """Return a distance so large that two successive healthy windows of `rows` rows are almost never both gross.

    `bank_distances` holds the bank's out-of-support distances above 0, the largest first. The number of fresh rows that
    exceed the k-th largest is beta-binomial, whatever their distribution. The result is `FAR` if the bank has few.
    """
    low, high = 1, min(bank_rows, len(bank_distances) + 1)
    while low < high:  # Search for the largest k that is safe, or else take the first.
        k = (low + high + 1) // 2
        counts = np.arange(2 * gross_rows_needed(rows), 2 * rows + 1)
        is_safe = _beta_binomial(counts, 2 * rows, k, bank_rows + 1 - k).sum() <= _CHANCE
        low, high = (k, high) if is_safe else (low, k - 1)
    return max(FAR, _MARGIN * float(bank_distances[low - 1])) if low <= len(bank_distances) else FAR


def _beta_binomial(counts: np.ndarray, n: int, a: int, b: int) -> np.ndarray:
    """Return the probability of each count. scipy.stats has this too, but importing it slows every start."""
    return np.exp(betaln(counts + a, n - counts + b) - betaln(a, b) - betaln(counts + 1, n - counts + 1)) / (n + 1)
