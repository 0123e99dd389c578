"""Grow and evaluate small regression trees on binned columns.

A tree is complete, and its nodes are numbered from 1 as in a heap. A node sends a row to the right if the row's bin is
set in the node's mask, so one kind of node splits both numbers and categories.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import uint8, uint64

from latentwatch.compute.kernels.cpu_rows import compiled

BINS = 64  # A mask has one bit for each.
_ROWS_AT_ONCE = 1024  # Chosen by hand, so that the bins of so many rows stay in the fastest cache.


@dataclass(frozen=True, eq=False)
class Trees:
    """Hold trees of one depth, whose values are added. Each array has shape (trees, 2 ** depth).

    The depth is at most 7, so that a byte can number the nodes.
    """

    columns: np.ndarray
    masks: np.ndarray
    leaves: np.ndarray

    @classmethod
    def empty(cls, count: int, depth: int) -> Self:
        """Return trees that give 0 for every row, for `grow` to fill."""
        shape = count, 1 << depth
        return cls(np.zeros(shape, np.uint8), np.zeros(shape, np.uint64), np.zeros(shape, np.float32))

    def __getitem__(self, some: slice) -> "Trees":
        return Trees(self.columns[some].copy(), self.masks[some].copy(), self.leaves[some].copy())

    def __call__(self, bins: np.ndarray) -> np.ndarray:
        """Return the sum of the trees for each row. `bins` has shape (columns, rows)."""
        return _evaluate(np.ascontiguousarray(bins), self.columns, self.masks, self.leaves)


@compiled
def _evaluate(bins: np.ndarray, columns: np.ndarray, masks: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    total, width, nodes = np.zeros(bins.shape[1]), leaves.shape[1], np.empty(_ROWS_AT_ONCE, np.uint8)
    for start in range(0, len(total), _ROWS_AT_ONCE):
        first, rows = uint64(start), uint64(min(_ROWS_AT_ONCE, len(total) - start))
        for tree in range(len(leaves)):
            for row in range(rows):
                nodes[row] = 1
            # Each node tests every row, because comparing dozens of bytes takes less time than one step of one row.
            for node in range(1, width):
                mask, column, count = masks[tree, node], columns[tree, node], _lowest_bits(masks[tree, node])
                here, left, right = uint8(node), uint8(2 * node), uint8(2 * node + 1)
                if mask == (uint64(1) << count) - uint64(1):  # The lowest bins go right, as in any split of a number.
                    for row in range(rows):
                        child = right if bins[column, first + row] < uint8(count) else left
                        nodes[row] = child if nodes[row] == here else nodes[row]
                else:
                    for row in range(rows):
                        child = right if (mask >> uint64(bins[column, first + row])) & uint64(1) else left
                        nodes[row] = child if nodes[row] == here else nodes[row]
            for row in range(rows):
                total[first + row] += leaves[tree, nodes[row] & uint64(width - 1)]
    return total


@compiled
def _lowest_bits(mask: np.uint64) -> np.uint64:
    """Return the number of bits that are set, if they are the lowest ones and are not all."""
    count = uint64(0)
    for step in (32, 16, 8, 4, 2, 1):
        count += uint64(step) * ((mask >> (count + uint64(step - 1))) & uint64(1))
    return count


@compiled
def sum_of_tables(tables: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Return, for each row, the sum over the columns of the entry for the row's bin in the column's table."""
    total = np.zeros(bins.shape[1])
    for column in range(len(bins)):
        for row in range(len(total)):
            total[row] += tables[column, bins[column, row]]
    return total


@compiled
def grow(
    bins: np.ndarray,
    is_category: np.ndarray,
    candidates: np.ndarray,
    slopes: np.ndarray,
    weights: np.ndarray,
    penalty: float,
    tree: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Fill one tree with a step of Newton's method.

    Args:
        bins: The rows, with shape (columns, rows).
        is_category: For each column, whether its bins have no order.
        candidates: The columns that this tree may split.
        slopes: Each row's first derivative of the log-likelihood.
        weights: Each row's second derivative, negated.
        penalty: The weight that pulls each leaf towards 0.
        tree: The tree's row in each array of `Trees`.
    """
    columns, masks, leaves = tree
    rows, width = bins.shape[1], len(leaves)
    nodes, first = np.ones(rows, np.int64), 1
    while first < width:
        best = np.zeros(first)
        for column in candidates:
            sums = np.zeros((first, BINS, 2))
            for row in range(rows):
                sums[nodes[row] - first, bins[column, row], 0] += slopes[row]
                sums[nodes[row] - first, bins[column, row], 1] += weights[row]
            for offset in range(first):
                gain, mask = _best_split(sums[offset], is_category[column], penalty)
                if gain > best[offset]:
                    best[offset], columns[first + offset], masks[first + offset] = gain, column, mask
        for row in range(rows):
            node = nodes[row]
            nodes[row] = 2 * node + np.int64((masks[node] >> uint64(bins[columns[node], row])) & uint64(1))
        first *= 2
    totals = np.zeros((width, 2))
    for row in range(rows):
        totals[nodes[row] - width, 0] += slopes[row]
        totals[nodes[row] - width, 1] += weights[row]
    for leaf in range(width):
        leaves[leaf] = totals[leaf, 0] / (totals[leaf, 1] + penalty)


@compiled
def _best_split(sums: np.ndarray, is_category: bool, penalty: float) -> tuple[float, np.uint64]:
    """Return the gain and the mask of the best split of one node by one column."""
    slope, weight, present = sums[:, 0].sum(), sums[:, 1].sum(), 0
    order = np.argsort(sums[:, 0] / (sums[:, 1] + penalty)) if is_category else np.arange(BINS)
    best, best_mask, mask, right_slope, right_weight = 0.0, uint64(0), uint64(0), 0.0, 0.0
    for position in order:
        mask |= uint64(1) << uint64(position)
        right_slope += sums[position, 0]
        right_weight += sums[position, 1]
        present += sums[position, 1] > 0
        gain = right_slope**2 / (right_weight + penalty) + (slope - right_slope) ** 2 / (
            weight - right_weight + penalty
        )
        if gain > best and sums[position, 1] > 0:
            best, best_mask = gain, mask
    gain = best - slope**2 / (weight + penalty)
    # Sorting many categories finds a gain even in noise, so they must not always win against numbers.
    return gain / max(1.0, np.log2(present) / 2) if is_category and present else gain, best_mask
