"""Compare each slice with the rest of its window, so that what all rows share cancels out.

One matrix product for each window sums several quantities of each column in every slice, and in the whole window.
"""

import numpy as np

from latentwatch.compute.kernels.cpu_rows import compiled
from latentwatch.detection.symptoms.figures import EXPECTED, OBSERVED, UNIT, VALUE, clipped, jitable
from latentwatch.detection.symptoms.modes import look_up
from latentwatch.detection.symptoms.scales import in_own_units

SLICE_RESIDUAL = np.float32(1.5)  # A residual is clipped here, where Huber's mean keeps 96% of its efficiency.
# With these two, one row in a small slice is worth at most about 1 / √5 / 0.2 = 2.2 standard deviations. The
# reference has no unseen values to show their noise, so they get that of a share of 20%.
_PRIOR_ROWS, LEAST_SLICE_NOISE = 4, {"missing": 0.2, "unseen": 0.4, "scatter": 0.25, "relation": 0.3}
_SPREAD_PER_SIZE = 1.25  # A Gaussian's standard deviation is this many times its mean absolute value.
# These quantities are summed. The last two are left out if no column is discrete.
_KNOWN, _RESIDUAL, _SIZE, _SCORE, _PREDICTION, _UNSEEN, _WITHIN = range(7)
_ZERO = np.float32(0)


def blank_quantities(windows: int, columns: int, size: int, *, any_discrete: bool) -> np.ndarray:
    """Return the array that `put_residuals` and `put_unseen` fill. Its shape is (windows, kinds, columns, rows)."""
    if any_discrete:
        return np.zeros((windows, _WITHIN + 1, columns, size), np.float32)
    return np.empty((windows, _UNSEEN, columns, size), np.float32)


@compiled
def put_residuals(
    unbounded: np.ndarray, scores: np.ndarray, relations: np.ndarray, middles: np.ndarray, quantities: np.ndarray
) -> None:
    """Fill in the quantities of the residuals. They are 0 where a cell is missing."""
    for w in range(len(quantities)):
        for j in range(quantities.shape[2]):
            # With few arrays in a loop, the compiler can rule out that they overlap, and vectorises it.
            middle, rows = middles[j, w], range(quantities.shape[3])
            for i in rows:
                score = unbounded[j, w, i]
                quantities[w, _KNOWN, j, i] = np.float32(not np.isnan(score))
                quantities[w, _SCORE, j, i] = _ZERO if np.isnan(score) else score
            for i in rows:
                bounded = clipped(relations[j, w, i] - middle, SLICE_RESIDUAL) * quantities[w, _KNOWN, j, i]
                quantities[w, _RESIDUAL, j, i], quantities[w, _SIZE, j, i] = bounded, abs(bounded)
            for i in rows:
                quantities[w, _PREDICTION, j, i] = (scores[j, w, i] - relations[j, w, i]) * quantities[w, _KNOWN, j, i]


@compiled
def put_unseen(
    numbers: np.ndarray, discrete: np.ndarray, seen: np.ndarray, ranges: np.ndarray, quantities: np.ndarray
) -> None:
    """Fill in the quantities of the discrete columns' values. `seen` is `Modes.bits`."""
    for w in range(len(quantities)):
        for d in range(len(discrete)):
            j = discrete[d]
            for i in range(quantities.shape[3]):
                quantities[w, _UNSEEN, j, i], quantities[w, _WITHIN, j, i] = look_up(numbers[j, w, i], d, seen, ranges)


@compiled
def mark_members(codes: np.ndarray, slices: np.ndarray, members: np.ndarray, counts: np.ndarray) -> None:
    """Mark and count the rows of each slice, which is a column and a code. One more slice holds the whole window."""
    for w in range(len(members)):
        for k in range(len(slices)):
            column, code, count = slices[k, 0], slices[k, 1], np.int32(0)
            for i in range(members.shape[2]):
                is_member = codes[column, w, i] == code
                members[w, k, i], count = np.float32(is_member), np.int32(count + is_member)
            counts[w, k] = count
        for i in range(members.shape[2]):
            members[w, len(slices), i] = 1


@compiled
def measure_slices(
    sums: np.ndarray, counts: np.ndarray, size: int, scales: np.ndarray, table: np.ndarray, starts: tuple[int, ...]
) -> None:
    """Write "missing", "unseen", "scatter" and "relation" from sums of shape (windows, slices + 1, kinds, columns)."""
    (missing, unseen, scatter, relation), columns = starts, sums.shape[3]
    for w in range(len(sums)):
        any_missing = False
        for j in range(columns):
            any_missing |= sums[w, -1, _KNOWN, j] < size
        for k in range(counts.shape[1]):
            for j in range(columns):
                at, rows = k * columns + j, (np.float64(counts[w, k]), np.float64(size))
                known = _pair(sums, w, k, _KNOWN, j)
                if any_missing:
                    _put_contrast(table, w, missing + at, (rows[0] - known[0], rows[1] - known[1]), rows, size)
                else:  # This is the usual case, so it is made quick.
                    for figure in range(len(table)):
                        table[figure, w, missing + at] = 0
                if sums.shape[2] > _UNSEEN:
                    within = _pair(sums, w, k, _WITHIN, j)
                    _put_contrast(table, w, unseen + at, _pair(sums, w, k, _UNSEEN, j), within, size)
                _put_contrast(table, w, scatter + at, _pair(sums, w, k, _SIZE, j), known, size)
                table[UNIT, w, scatter + at] *= _SPREAD_PER_SIZE
                _put_contrast(table, w, relation + at, _pair(sums, w, k, _RESIDUAL, j), known, size)
                table[OBSERVED, w, relation + at] = in_own_units(sums[w, k, _SCORE, j] / known[0], scales, j)
                table[EXPECTED, w, relation + at] = in_own_units(sums[w, k, _PREDICTION, j] / known[0], scales, j)


@jitable
def _pair(sums: np.ndarray, w: int, k: int, kind: int, j: int) -> tuple[float, float]:
    """Return a quantity's sum in a slice, and that in the whole window."""
    return np.float64(sums[w, k, kind, j]), np.float64(sums[w, -1, kind, j])


@jitable
def _put_contrast(
    table: np.ndarray, window: int, position: int, totals: tuple[float, float], rows: tuple[float, float], size: int
) -> None:
    """Write a difference of two means, scaled so that its noise does not depend on the rows in the slice."""
    (total, overall), (inside, everyone) = totals, rows
    share = inside / everyone
    balance = inside * (1 - share)
    root = np.sqrt((balance + _PRIOR_ROWS) * size)
    mean, rest = total / inside, (overall - total) / (everyone - inside) if inside < everyone else np.nan
    table[VALUE, window, position] = (total - share * overall) / root if everyone else 0.0
    # A large slice also differs from the rest when it is the rest that has changed.
    is_own = (3 * inside < everyone) | (abs(mean) >= abs(rest))
    table[UNIT, window, position] = root / (balance if balance > 1 else 1.0) * is_own
    table[EXPECTED, window, position], table[OBSERVED, window, position] = rest, mean
