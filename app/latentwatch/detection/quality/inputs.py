"""Choose the inputs that the quality models read, and cut each into bins."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Self

import numpy as np
from numba import uint64

from latentwatch.compute.kernels.cpu_rows import compiled
from latentwatch.data.schema import Batch, Schema
from latentwatch.detection.quality.trees import BINS

MISSING, OTHER = 0, BINS - 1  # Only a category has the bin OTHER, for its rare and new values.

# These were chosen by hand.
_MOST_NUMBERS, _MOST_CATEGORIES = 96, 32  # They bound the cost of a window.
_MARGIN = 0.05  # A number is in range up to this share of the middle 98% beyond the reference's extremes.


def edges_of(values: np.ndarray) -> np.ndarray:
    """Return the lower edges of all bins but the first, padded with infinity. The first is for missing values."""
    distinct = np.unique(known := values[np.isfinite(values)])
    if len(distinct) >= BINS:
        distinct = np.unique(np.quantile(known, np.arange(BINS - 1) / (BINS - 1), method="nearest"))
    return np.concatenate([[-np.inf], distinct[1:], np.full(BINS, np.inf)])[: BINS - 1]


@compiled
def to_bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the bins of values that have shape (columns, rows), given each column's edges."""
    bins = np.empty(values.shape, np.uint8)
    for column in range(len(values)):
        for row in range(values.shape[1]):
            bins[column, row] = _bin_of(values[column, row], edges, column)
    return bins


@compiled
def _bin_of(value: float, edges: np.ndarray, column: int) -> np.uint64:
    position = uint64(0)  # numba would check a signed index for a negative value at every step.
    for step in (32, 16, 8, 4, 2, 1):
        position += uint64(step) * uint64(edges[column, position + uint64(step - 1)] <= value)
    return position if np.isfinite(value) else uint64(MISSING)


@compiled
def _read_numbers(
    numbers: np.ndarray, positions: np.ndarray, edges: np.ndarray, ranges: np.ndarray, usual: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the result of `Inputs`, with the `usual` bin for the categories and for the numbers that are left out."""
    bins, beyond = np.empty((len(usual), len(numbers)), np.uint8), np.zeros((len(usual), len(numbers)), np.bool_)
    for column in range(len(usual)):
        if column >= len(positions) or positions[column] < 0:
            for row in range(len(numbers)):
                bins[column, row] = usual[column]
            continue
        position, low, high = positions[column], ranges[0, column], ranges[1, column]
        for row in range(len(numbers)):
            value = numbers[row, position]
            bins[column, row], beyond[column, row] = _bin_of(value, edges, column), (value < low) | (value > high)
    return bins, beyond


@dataclass(frozen=True, eq=False)
class Inputs:
    """Describe the chosen inputs: first the numbers, and then the categories.

    Attributes:
        names: Their names.
        numbers: The position of each number in a batch, or -1 if a refit has left it out.
        edges: The edges of each number's bins.
        ranges: The lowest and the highest value of each number that is in range, with shape (2, numbers).
        categories: The position of each category in a batch, or -1.
        values: The common values of each category.
        usual: The bin that stands in for each input that is left out: the median, or the commonest value.
    """

    names: tuple[str, ...]
    numbers: np.ndarray
    edges: np.ndarray
    ranges: np.ndarray
    categories: tuple[int, ...]
    values: tuple[tuple[str, ...], ...]
    usual: np.ndarray

    @classmethod
    def fit(cls, schema: Schema, batch: Batch, outputs: Collection[str], targets: np.ndarray) -> Self:
        """Choose among all columns but the model's `outputs`. Of many numbers, take those most like the `targets`."""
        numbers = np.array([j for j, name in enumerate(schema.numeric) if name not in outputs], int)
        if len(numbers) > _MOST_NUMBERS:
            rows = slice(None, None, max(1, len(batch) // 4000))
            likeness = np.abs(_standardised(batch.numbers[rows][:, numbers]).T @ _standardised(targets[rows])).max(1)
            numbers = np.sort(numbers[np.lexsort([-likeness, numbers >= len(schema.scalars)])[:_MOST_NUMBERS]])
        categories = tuple(j for j, name in enumerate(schema.categorical) if name not in outputs)[:_MOST_CATEGORIES]
        columns = batch.numbers[:, numbers].T.astype(np.float64)
        edges = np.array([edges_of(values) for values in columns]).reshape(-1, BINS - 1)
        medians = np.sort(to_bins(np.ascontiguousarray(columns), edges))[:, len(batch) // 2]
        return cls(
            (*(schema.numeric[j] for j in numbers), *(schema.categorical[j] for j in categories)),
            numbers,
            edges,
            np.array([range_of(values) for values in columns]).reshape(-1, 2).T.copy(),
            categories,
            tuple(_common_values(batch.categories[:, j]) for j in categories),
            np.concatenate([medians, np.ones(len(categories), np.uint8)]),
        )

    def for_schema(self, schema: Schema) -> Self:
        """Return these inputs for rows of another schema, which may lack some of them."""
        count = len(self.numbers)
        numbers, categories = (
            positions_in(schema.numeric, self.names[:count]),
            positions_in(schema.categorical, self.names[count:]),
        )
        return replace(self, numbers=np.array(numbers, int), categories=categories)

    @cached_property
    def left_out(self) -> np.ndarray:
        """Mark the inputs that the rows lack."""
        return np.array([*self.numbers, *self.categories], int) < 0

    @property
    def is_category(self) -> np.ndarray:
        """Mark the inputs that are categories."""
        return np.arange(len(self.names)) >= len(self.numbers)

    def __call__(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return the bins of the rows, and which of their values are out of range. Both have shape (inputs, rows)."""
        numbers = np.ascontiguousarray(batch.numbers).view()
        numbers.flags.writeable = False  # Rows from Redis are read-only, and each kind of array is compiled apart.
        bins, beyond = _read_numbers(numbers, self.numbers, self.edges, self.ranges, self.usual)
        for own, position, codes in zip(bins[len(self.numbers) :], self.categories, self._codes, strict=True):
            if position >= 0:
                own[:] = memoryview(bytes(map(codes.get, batch.categories[:, position].tolist(), repeat(OTHER))))
        return bins, beyond

    @cached_property
    def _codes(self) -> list[dict[str | None, int]]:
        return [{value: code for code, value in enumerate((None, *values))} for values in self.values]


def positions_in(names: Sequence[str], wanted: Sequence[str]) -> tuple[int, ...]:
    """Return the position of each wanted name, or -1 if it is absent."""
    positions = {name: position for position, name in enumerate(names)}
    return tuple(positions.get(name, -1) for name in wanted)


def range_of(values: np.ndarray) -> tuple[float, float]:
    """Return the range of a reference's values, with a margin."""
    if not (known := values[np.isfinite(values)]).size:
        return np.inf, -np.inf
    low, high = np.quantile(known, [0.01, 0.99])
    margin = _MARGIN * (high - low) + 1e-6 * np.abs(known).max()
    return float(known.min() - margin), float(known.max() + margin)


def _common_values(cells: np.ndarray) -> tuple[str, ...]:
    counts = Counter(cell for cell in cells.tolist() if cell is not None)
    return tuple(value for value, _ in counts.most_common(BINS - 2))


def _standardised(values: np.ndarray) -> np.ndarray:
    masked = np.ma.masked_invalid(values.astype(np.float64))
    return ((masked - masked.mean(0)) / masked.std(0)).filled(0)
