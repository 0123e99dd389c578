"""How far out the rows of a window must lie for it to count as a gross fault.

In a long, narrow reference, a healthy row is almost never unlike all of it. In a short or wide one, and above all
with heavy tails, most healthy rows set a record in some column. The bank shows how often that is, and by how much.
"""

import math

import numpy as np
from scipy.stats import betabinom

FAR = 0.4  # the least strangeness that counts: log(1 + spans) for a value about half a span beyond the range

_FEWEST_ROWS = 8
_CHANCE = 1e-6  # of two healthy windows in succession that are both gross: a tenth of the default budget
_MARGIN = 2.0  # a short bank has not met the furthest healthy rows, so its own distances are doubled


def severe_rows_needed(rows: int) -> int:
    """Return how many of a window's rows must be strange for the window to be gross."""
    return max(min(_FEWEST_ROWS, rows), math.ceil(rows / 2))


def support_threshold(bank_distances: np.ndarray, bank_rows: int, rows: int) -> float:
    """Return the strangeness that too few healthy rows exceed to make two windows of `rows` rows gross.

    `bank_distances` holds the bank's values above 0, the largest first. The number of fresh rows that exceed the
    k-th largest is beta-binomial, whatever their distribution. The result is `FAR` if the bank has few strange rows.
    """
    low, high = 1, min(bank_rows, len(bank_distances) + 1)
    while low < high:  # search for the largest k that is safe, or else take the first
        k = (low + high + 1) // 2
        counts = np.arange(2 * severe_rows_needed(rows), 2 * rows + 1)
        is_safe = betabinom.pmf(counts, 2 * rows, k, bank_rows + 1 - k).sum() <= _CHANCE
        low, high = (k, high) if is_safe else (low, k - 1)
    return max(FAR, _MARGIN * float(bank_distances[low - 1])) if low <= len(bank_distances) else FAR
