"""Measure many windows of the same rows at once, from how often each window holds each row.

`counts` has shape (rows, windows). The rows of a series are sorted once and not in each window, and the inner loops run
over the windows, so they vectorise.
"""

import numpy as np

from latentwatch.compute.kernels.cpu_rows import compiled

MOST_COPIES, MOST_ROWS = np.iinfo(np.uint8).max, np.iinfo(np.int16).max  # These limit a count, and a window's total.


@compiled
def count_rows(windows: np.ndarray, rows: int) -> tuple[np.ndarray, bool]:
    """Return the counts of windows that hold row numbers, and whether none of them has overflowed."""
    counts, fits = np.zeros((rows, len(windows)), np.uint8), True
    for window in range(len(windows)):
        for row in windows[window]:
            fits &= counts[row, window] < MOST_COPIES
            counts[row, window] += 1
    return counts, fits


@compiled
def ks_gaps(below: np.ndarray, upto: np.ndarray, n: int, m: int, counts: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return `portable.ks_gaps` of each series and window, and whether one order sorts both ranks, as it must.

    The ranks have shape (series, rows). A window has `m` rows, and `n × m` must fit in 32 bits.
    """
    rows, windows = counts.shape
    gaps, seen = np.zeros((len(below), windows), np.int32), np.empty(windows, np.int16)
    order, starts = np.empty(rows, np.uint32), np.empty(2 * n + 2, np.uint32)
    for series in range(len(below)):
        low, high, gap = below[series], upto[series], gaps[series]
        _order_by_sum(low, high, starts, order)
        for window in range(windows):
            seen[window], gap[window] = 0, low[order[0]] * m
        for place in range(rows):
            row, following = order[place], order[min(place + 1, rows - 1)]
            for window in range(windows):
                seen[window] += counts[row, window]
            if low[following] < low[row] or high[following] < high[row]:
                return gaps, False
            if following == row or low[following] + high[following] > low[row] + high[row]:
                # The window's distribution function is level from this value to the next.
                here, ahead = np.int32(high[row] * m), np.int32(low[following] * m)
                for window in range(windows):
                    level = np.int32(np.int32(seen[window]) * np.int32(n))
                    gap[window] = max(gap[window], max(np.int32(level - here), np.int32(ahead - level)))
    return gaps, True


@compiled
def _order_by_sum(low: np.ndarray, high: np.ndarray, starts: np.ndarray, order: np.ndarray) -> None:
    """Fill `order` by a counting sort of the sums of the ranks. `starts` is room to work in."""
    starts.fill(0)
    for row in range(len(low)):
        starts[np.uint32(low[row] + high[row] + 1)] += 1
    for total in range(1, len(starts)):
        starts[total] += starts[total - 1]
    for row in range(len(low)):
        own = np.uint32(low[row] + high[row])
        order[starts[own]] = row
        starts[own] += 1


@compiled
def most_repeated(series: np.ndarray, keys: np.ndarray, rows: np.ndarray, width: int, counts: np.ndarray) -> np.ndarray:
    """Return `portable.most_repeated` of each of `width` series and each window.

    The first three arguments list the cells that are not NaN, sorted by series and then by key.
    """
    windows = counts.shape[1]
    longest, run = np.ones((width, windows), np.int16), np.zeros(windows, np.int16)
    for cell in range(len(rows)):
        continues = np.int16(cell > 0 and series[cell] == series[cell - 1] and keys[cell] == keys[cell - 1])
        row, own = rows[cell], series[cell]
        for window in range(windows):
            run[window] = run[window] * continues + counts[row, window]
            longest[own, window] = max(longest[own, window], run[window])
    return longest
