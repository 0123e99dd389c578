"""Measure many windows of the same rows at once, from how often each window holds each row or each value.

Counts have the windows on their last axis. The rows of a series are sorted once and not in each window, and the inner
loops run over the windows, so they vectorise.
"""

import numpy as np

from latentwatch.compute.kernels.cpu_rows import compiled

MOST_COPIES, MOST_ROWS = np.iinfo(np.uint8).max, np.iinfo(np.int16).max  # These limit a count, and a window's total.

# These were chosen by trial, and affect only the speed.
_TILE = 64  # The windows that are counted together.
_ADDED_ROWS_PER_DRAW = 16  # Counting one drawn row costs about as much as adding the counts of this many rows.


@compiled
def count_rows(windows: np.ndarray, rows: int) -> tuple[np.ndarray, bool]:
    """Return the counts of windows that hold row numbers, and whether none of them has overflowed."""
    counts, fits = np.zeros((rows, len(windows)), np.uint8), True
    for window in range(len(windows)):
        for row in windows[window]:
            fits &= counts[row, window] < MOST_COPIES
            counts[row, window] += 1
    return counts, fits


def in_tiles(windows: np.ndarray) -> np.ndarray:
    """Return windows of row numbers with shape (tiles, rows of a window, _TILE). The first ones fill the last tile."""
    filled = np.resize(windows, (-(-len(windows) // _TILE), _TILE, windows.shape[1]))
    return np.ascontiguousarray(filled.transpose(0, 2, 1), np.uint32)


@compiled
def ks_gaps(below: np.ndarray, upto: np.ndarray, n: int, tiles: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return `portable.ks_gaps` of each series and window, and whether one order sorts both ranks, as it must.

    The ranks have shape (series, rows), and the windows are `in_tiles`. `n` times a window's size must fit in 32 bits.
    """
    rows, m = below.shape[1], tiles.shape[1]
    gaps, counts = np.zeros((len(below), len(tiles) * _TILE), np.int32), np.zeros((rows, _TILE), np.int16)
    gap, seen = np.empty(_TILE, np.int32), np.empty(_TILE, np.int32)
    codes, lows, highs = np.empty(rows, np.uint32), np.empty(rows, np.int32), np.empty(rows, np.int32)
    has_row_counts = rows <= _ADDED_ROWS_PER_DRAW * m
    row_counts = np.zeros((len(tiles) * has_row_counts, rows, _TILE), np.int16)
    for tile in range(len(row_counts)):
        _count_codes(np.arange(rows, dtype=np.uint32), tiles[tile], row_counts[tile])
    for series in range(len(below)):
        distinct = _number_distinct(below[series], upto[series], n, codes, lows, highs)
        if not distinct:
            return gaps, False
        for tile in range(len(tiles)):
            if has_row_counts:
                _add_by_code(codes, row_counts[tile], counts)
            else:
                _count_codes(codes, tiles[tile], counts)
            gap.fill(0)
            seen.fill(0)
            for code in range(distinct):
                low, high = np.int32(lows[code] * m), np.int32(highs[code] * m)
                for window in range(_TILE):
                    before = seen[window]
                    after = np.int32(before + counts[code, window] * n)
                    gap[window] = max(gap[window], max(np.int32(after - high), np.int32(low - before)))
                    seen[window], counts[code, window] = after, 0
            for window in range(_TILE):
                gaps[series, tile * _TILE + window] = gap[window]
    return gaps, True


@compiled
def _count_codes(codes: np.ndarray, tile: np.ndarray, counts: np.ndarray) -> None:
    """Add one to the count of each drawn row's code, in each window of a tile."""
    for place in range(len(tile)):
        drawn = tile[place]
        for window in range(_TILE):
            counts[codes[drawn[window]], window] += 1


@compiled
def _add_by_code(codes: np.ndarray, row_counts: np.ndarray, counts: np.ndarray) -> None:
    """Add each row's counts to those of its code. This gives the same as `_count_codes`."""
    for row in range(len(codes)):
        code = codes[row]
        for window in range(_TILE):
            counts[code, window] += row_counts[row, window]


@compiled
def _number_distinct(
    below: np.ndarray, upto: np.ndarray, n: int, codes: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> int:
    """Number the distinct pairs of ranks in order, and return how many there are, or 0 if no order sorts both ranks.

    `codes` gets the number of each row's pair, and `lows` and `highs` get the ranks of each number.
    """
    by_sum, distinct = np.zeros(2 * n + 1, np.uint32), 0
    for row in range(len(below)):
        by_sum[np.uint32(below[row] + upto[row])] = 1
    for total in range(len(by_sum)):
        by_sum[total], distinct = distinct, distinct + int(by_sum[total])
    for row in range(len(below)):
        codes[row] = code = by_sum[np.uint32(below[row] + upto[row])]
        lows[code], highs[code] = below[row], upto[row]
    is_sorted = True
    for row in range(len(below)):
        is_sorted &= lows[codes[row]] == below[row]
    for code in range(1, distinct):
        is_sorted &= (lows[code - 1] <= lows[code]) & (highs[code - 1] <= highs[code])
    return distinct if is_sorted else 0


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
