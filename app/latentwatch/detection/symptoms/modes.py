"""Find the values that each numeric column takes in the reference, and look up live values among them."""

from dataclasses import dataclass

import numpy as np

from latentwatch.detection.symptoms.terms import Scales

_MODES = 32  # This many of each number's commonest values are remembered.
_MAX_DISCRETE = 4096  # A column with more distinct values than this does not count as discrete.


@dataclass(frozen=True)
class Modes:
    """Hold the commonest values of each watched number, as cells of the grid.

    Attributes:
        cells: The commonest cells, with shape (numbers, modes).
        entries: The share of rows at which a run of each of them starts.
        medians: The median's cell, with shape (numbers, 1, 1).
        discrete: The numbers whose values nearly always recur.
        seen: The sorted keys of all the values of those numbers.
        ranges: The central range of each discrete number, with shape (2, discrete, 1, 1). Only a value within it can
            count as unseen, because the reference has few rows in its tails.
    """

    cells: np.ndarray
    entries: np.ndarray
    medians: np.ndarray
    discrete: np.ndarray
    seen: np.ndarray
    ranges: np.ndarray

    def look_up(self, numbers: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return two masks: the unseen values within the central range, and all the values within it.

        `numbers` holds the values of the discrete columns, and `columns` holds the indices of those columns.
        """
        keys, (low, high) = keys_of(numbers, columns[:, None, None]), self.ranges[:, : len(columns)]
        within = (low <= numbers) & (numbers <= high)
        return (self.seen.take(self.seen.searchsorted(keys), mode="clip") != keys) & within, within


def keys_of(numbers: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return one integer key for each value. It holds the column, and the value rounded to 11 significant bits."""
    with np.errstate(over="ignore"):
        bits = (numbers.astype(np.float32) + np.float32(0)).view(np.uint32).astype(np.int64)
    return (bits + 0xFFF + (bits >> 13 & 1) >> 13) + (columns << 20)  # Halves round to even.


def cells_of(standard: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's cell of the grid, and whether it equals the one before."""
    cells = np.rint(standard * grid)
    repeats = np.zeros(cells.shape, bool)
    np.equal(cells[..., 1:], cells[..., :-1], out=repeats[..., 1:])
    return cells, repeats


def _with_roundings(numbers: np.ndarray, spread: float) -> np.ndarray:
    """Return a column's distinct values, and what they become if a sender rounds them to fewer decimals."""
    values = np.unique(numbers).astype(float).clip(-1e100, 1e100)
    fewest = int(np.ceil(-np.log10(max(spread / 2, 1e-100))))  # A step of up to half a standard deviation.
    return np.concatenate([values, *(values.round(decimals) for decimals in range(fewest, fewest + 4))])


def find_modes(standard: np.ndarray, numbers: np.ndarray, scales: Scales) -> Modes:
    """Find the commonest values and the median of each watched number, and all the values of each discrete one."""
    count = len(standard)
    cells, entries = np.full((count, _MODES), np.nan, np.float32), np.zeros((count, _MODES), np.float32)
    medians, discrete, seen = np.full((count, 1, 1), np.nan, np.float32), [], [np.empty(0, np.int64)]
    ranges = []
    for j in range(count):
        grid, repeats = cells_of(standard[j], scales.grid[j])
        if not (known := np.isfinite(grid)).any():
            continue
        values, which, counts = np.unique(grid[known], return_inverse=True, return_counts=True)
        top = np.argsort(-counts, kind="stable")[:_MODES]
        cells[j, : len(top)], entries[j, : len(top)] = values[top], np.bincount(which, ~repeats[known])[top] / len(grid)
        medians[j] = np.rint(np.median(standard[j, known]) * scales.grid[j])
        # The share of values that occur once is the chance that the next one is new (Good and Turing).
        repeated = np.unique(numbers[j, known], return_counts=True)[1]
        if (repeated == 1).sum() < 0.2 * (known.sum() - repeated.max()) + 1 and len(repeated) <= _MAX_DISCRETE:
            discrete.append(j)
            seen.append(np.unique(keys_of(_with_roundings(numbers[j, known], scales.spread[j, 0]), np.array(j))))
            ranges.append(np.quantile(numbers[j, known].astype(float), [0.005, 0.995]))
    dense = np.reshape(ranges, (-1, 2)).T[..., None, None]
    return Modes(cells, entries, medians, np.array(discrete, np.int64), np.concatenate(seen), dense)
