"""Measure which values a numeric column takes in a window: its gaps, its ties, its tails and its unseen values.

Arrays of rows have shape (columns, windows, rows). `starts` holds the position of each symptom's first statistic.
"""

import numpy as np

from latentwatch.compute.kernels.cpu_rows import compiled
from latentwatch.detection.symptoms.figures import OBSERVED, VALUE, arcsine, clipped, jitable, put_share, put_ties
from latentwatch.detection.symptoms.modes import look_up
from latentwatch.detection.symptoms.scales import CELLS, LARGEST_SCORE, ORIGIN, SPREAD, signed_exp, signed_log

_NEAR = np.float32(0.2)  # A common value that has moved by fewer standard deviations is still that value.
_TAIL = 12  # "low" and "high" each measure 1 / _TAIL of a window's rows.
_TAIL_RANKS = 8  # A tail is read at this many evenly spaced ranks.
_TAIL_SOFTNESS = 3.0  # It is linear in the values up to about this many standard deviations.
_LOOKED_UP = 24  # The share of unseen values is estimated from this many rows of a window.


@compiled
def measure_ties(
    cells: np.ndarray,
    entries: np.ndarray,
    scales: np.ndarray,
    modes: tuple[np.ndarray, np.ndarray, np.ndarray],
    table: np.ndarray,
    starts: tuple[int, ...],
) -> None:
    """Write "missing", "stuck", "median", "absent", "default", "low" and "high".

    `cells` and `entries` come from `cells_of`, and each window's entries are sorted. `modes` holds the cells, the
    entries and the medians of `Modes`.
    """
    missing, stuck, median, absent, default, low, high = starts
    (common, usual_entries, medians), size = modes, cells.shape[2]
    for j in range(len(cells)):
        commonest, middle, grid = common[j, 0], medians[j, 0, 0], scales[j, CELLS]
        for w in range(cells.shape[1]):
            lacking = in_mode = runs = at_median = np.int32(0)
            for i in range(size):  # The casts keep the counts narrow, so that a vector holds more of them.
                lacking = np.int32(lacking + np.isnan(cells[j, w, i]))
                in_mode = np.int32(in_mode + (cells[j, w, i] == commonest))
                runs = np.int32(runs + (entries[j, w, i] < np.float32(np.inf)))
                at_median = np.int32(at_median + (entries[j, w, i] == middle))
            put_share(table, w, missing + j, float(lacking), size)
            put_ties(table, w, stuck + j, float(size - lacking - runs), size)
            put_ties(table, w, median + j, float(at_median), size)
            table[VALUE, w, absent + j], table[OBSERVED, w, absent + j] = in_mode == size, 1 - in_mode / size

            cell, times = _commonest(entries, j, w, runs)
            usual = max(0.0, usual_entries[j, 0] * size - in_mode)  # The commonest value may have moved further.
            for k in range(common.shape[1]):
                if abs(cell - common[j, k]) <= _NEAR * np.float32(grid):
                    usual = max(usual, usual_entries[j, k] * size)
            put_ties(table, w, default + j, float(times), size)
            table[VALUE, w, default + j] -= arcsine(usual, size)
            table[OBSERVED, w, default + j] = scales[j, ORIGIN] + cell * (scales[j, SPREAD] / grid)

            for side in range(2):
                tail = _tail(entries, j, w, runs, side, grid) if runs >= min(_TAIL, size / 2) else np.nan
                position, standard = (high if side else low) + j, signed_exp(tail) * _TAIL_SOFTNESS
                table[VALUE, w, position] = clipped(tail * _TAIL_SOFTNESS, LARGEST_SCORE)
                table[OBSERVED, w, position] = scales[j, ORIGIN] + standard * scales[j, SPREAD]


@jitable
def _commonest(entries: np.ndarray, j: int, w: int, runs: np.int32) -> tuple[float, int]:
    """Return the first of the commonest sorted entries, and its count."""
    # One integer holds the repeats and the position, because a branch on either could not be predicted.
    repeats = best = 0
    for i in range(runs - 1):
        repeats = (repeats + (1 << 32)) & -int(entries[j, w, i] == entries[j, w, i + 1])
        best = max(best, repeats - i - 1)
    return entries[j, w, -best & 0xFFFFFFFF], 1 - (-best >> 32)


@jitable
def _tail(entries: np.ndarray, j: int, w: int, runs: np.int32, side: int, grid: float) -> float:
    """Return the mean signed logarithm in the low or the high tail of the sorted entries."""
    total = 0.0
    for k in range(_TAIL_RANKS):
        rank = int((k + 0.5) / _TAIL_RANKS / _TAIL * runs)
        # The scores' map is steepest at the short tail of a skewed column, where it would turn a creep into a jump.
        total += signed_log(entries[j, w, runs - 1 - rank if side else rank] / (grid * _TAIL_SOFTNESS))
    return total / _TAIL_RANKS


@compiled
def measure_unseen(
    numbers: np.ndarray, discrete: np.ndarray, seen: np.ndarray, ranges: np.ndarray, table: np.ndarray, start: int
) -> None:
    """Write "unseen" for each discrete column. `seen` is `Modes.bits`."""
    step = -(-numbers.shape[2] // _LOOKED_UP)
    rows = -(-numbers.shape[2] // step)
    for d in range(len(discrete)):
        for w in range(numbers.shape[1]):
            unseen = tried = 0
            for i in range(rows):
                is_unseen, is_within = look_up(numbers[discrete[d], w, i * step], d, seen, ranges)
                unseen, tried = unseen + is_unseen, tried + is_within
            put_share(table, w, start + d, unseen / tried * rows if tried >= 3 else np.nan, rows)
