"""Find the values that each numeric column takes in the reference, and look up live values among them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentwatch.compute.kernels.cpu_rows import compiled
from latentwatch.detection.symptoms.figures import jitable
from latentwatch.detection.symptoms.scales import CELLS, Scales

_MODES = 32  # This many of each number's commonest values are remembered.
_MAX_DISCRETE = 4096  # A column with more distinct values than this does not count as discrete.
_KEY_BITS, _COLUMN_SHIFT = 19, 20  # A key's low bits hold the value, and its high bits the column.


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

    @cached_property
    def bits(self) -> np.ndarray:
        """Return one bit for each possible key of each discrete number, which is set if the key was seen."""
        bits, keys = np.zeros((len(self.discrete), 1 << _KEY_BITS - 3), np.uint8), self.seen % (1 << _KEY_BITS)
        places = self.discrete.searchsorted(self.seen >> _COLUMN_SHIFT), keys >> 3
        np.bitwise_or.at(bits, places, (1 << (keys & 7)).astype(np.uint8))
        return bits

    @cached_property
    def limits(self) -> np.ndarray:
        """Return `ranges` with shape (discrete, 2)."""
        return self.ranges[..., 0, 0].T.copy()


@jitable
def look_up(value: float, discrete: int, bits: np.ndarray, limits: np.ndarray) -> tuple[bool, bool]:
    """Say whether a value of a discrete number is unseen and within the central range, and whether it is within it."""
    is_within = (limits[discrete, 0] <= value) & (value <= limits[discrete, 1])
    key = _key(value) & (1 << _KEY_BITS) - 1  # Only the key of a NaN can be longer.
    return is_within & (bits[discrete, key >> 3] >> (key & 7) & 1 == 0), is_within


@jitable
def _key(value: float) -> Any:
    bits = np.int64(np.float32(np.float32(value) + np.float32(0)).view(np.uint32))
    return bits + 0xFFF + (bits >> 13 & 1) >> 13  # Halves round to even.


@compiled
def _put_keys(numbers: np.ndarray, keys: np.ndarray) -> None:
    for i in range(len(numbers)):
        keys[i] = _key(numbers[i])


def keys_of(numbers: np.ndarray, column: int) -> np.ndarray:
    """Return one integer key for each value. It holds the column, and the value rounded to 11 significant bits."""
    _put_keys(numbers.astype(np.float64), keys := np.empty(len(numbers), np.int64))
    return keys + (column << _COLUMN_SHIFT)


def cells_of(standard: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's cell of the grid, and its entry, for an array of shape (columns, windows, rows).

    The entry is the cell if the value starts a run of equal values, and otherwise infinity. `scales` has the columns'
    rows of `Scales.packed`.
    """
    cells, entries = np.empty(standard.shape, np.float32), np.empty(standard.shape, np.float32)
    _put_cells(standard, scales, cells, entries)
    return cells, entries


@compiled
def _put_cells(standard: np.ndarray, scales: np.ndarray, cells: np.ndarray, entries: np.ndarray) -> None:
    for j in range(len(standard)):
        grid, none = np.float32(scales[j, CELLS]), np.float32(np.inf)
        for w in range(standard.shape[1]):
            for i in range(standard.shape[2]):
                cells[j, w, i] = np.rint(standard[j, w, i] * grid)
            entries[j, w, 0] = none if np.isnan(cells[j, w, 0]) else cells[j, w, 0]
            for i in range(standard.shape[2] - 1):
                cell = cells[j, w, i + 1]
                entries[j, w, i + 1] = none if np.isnan(cell) | (cell == cells[j, w, i]) else cell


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
        grid, runs = (some[0, 0] for some in cells_of(standard[j].reshape(1, 1, -1), scales.packed[j : j + 1]))
        if not (known := np.isfinite(grid)).any():
            continue
        values, which, counts = np.unique(grid[known], return_inverse=True, return_counts=True)
        top = np.argsort(-counts, kind="stable")[:_MODES]
        cells[j, : len(top)] = values[top]
        entries[j, : len(top)] = np.bincount(which, runs[known] < np.inf)[top] / len(grid)
        medians[j] = np.rint(np.median(standard[j, known]) * scales.grid[j])
        # The share of values that occur once is the chance that the next one is new (Good and Turing).
        repeated = np.unique(numbers[j, known], return_counts=True)[1]
        if (repeated == 1).sum() < 0.2 * (known.sum() - repeated.max()) + 1 and len(repeated) <= _MAX_DISCRETE:
            discrete.append(j)
            seen.append(np.unique(keys_of(_with_roundings(numbers[j, known], scales.spread[j, 0]), j)))
            ranges.append(np.quantile(numbers[j, known].astype(float), [0.005, 0.995]))
    dense = np.reshape(ranges, (-1, 2)).T[..., None, None]
    return Modes(cells, entries, medians, np.array(discrete, np.int64), np.concatenate(seen), dense)
