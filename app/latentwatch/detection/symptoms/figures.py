"""Write single statistics into a table of shape (4, windows, statistics), from compiled loops.

Each statistic is on a scale where its noise is about Gaussian and hardly depends on its level: means of bounded scores,
logarithms of sizes, and arcsines of shares.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

# A statistic has a value, the effect of a change of 1 in that value, and the two figures that a finding reports.
VALUE, UNIT, EXPECTED, OBSERVED = range(4)
_LEAST_SIZE = 0.1  # These standard deviations are added to the size of errors, to give an exact relation some slack.

# Such a function is compiled as part of the loops that call it. Numba renews their cache only when their own file
# changes, so delete `__pycache__` after you edit one.
jitable = register_jitable(error_model="numpy")


@jitable
def clipped(value: Any, limit: Any) -> Any:
    """Clip one value to ±limit. NaN stays NaN."""
    value = limit if value > limit else value
    return -limit if value < -limit else value


@jitable
def arcsine(count: Any, size: Any) -> Any:
    """Apply Anscombe's transform, after which a binomial share has a variance of about 1 / size."""
    return 2 * np.arcsin(np.sqrt((count + 0.375) / (size + 0.75)))


@jitable
def put_share(table: np.ndarray, window: int, position: int, count: Any, size: int) -> None:
    """Write a count of rows as a share of `size` rows."""
    table[VALUE, window, position], table[OBSERVED, window, position] = arcsine(count, size), count / size


@jitable
def put_ties(table: np.ndarray, window: int, position: int, count: Any, size: int) -> None:
    """Write a share of equal values. Coarser rounding makes a few, so ties in 4% of rows count for little."""
    put_share(table, window, position, count, size)
    table[UNIT, window, position] = 1.3 * np.sqrt(count / size)


@jitable
def put_size(table: np.ndarray, window: int, position: int, size: float) -> None:
    """Write a mean absolute error or change, which is compared on a logarithmic scale."""
    table[VALUE, window, position], table[OBSERVED, window, position] = np.log(size + _LEAST_SIZE), size
    table[UNIT, window, position] = size + _LEAST_SIZE
