"""Grow and evaluate small regression trees on binned columns.

A tree is complete, and its nodes are numbered from 1 as in a heap. A node sends a row to the right if the row's bin is
set in the node's mask, so one kind of node splits both numbers and categories.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import uint64

from latentwatch.compute.kernels.cpu_rows import compiled

BINS = 64  # A mask has one bit for each.


@dataclass(frozen=True, eq=False)
class Trees:
    """Hold trees of one depth, whose values are added. Each array has shape (trees, 2 ** depth)."""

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
    rows, width = bins.shape[1], uint64(leaves.shape[1])
    total, nodes = np.zeros(rows), np.empty(rows, np.uint64)
    for tree in range(len(leaves)):
        nodes[:] = 1
        # All rows take each step together, so that the processor does not wait for one row's chain of look-ups.
        while rows and nodes[0] < width:
            for row in range(rows):
                node = nodes[row]
                nodes[row] = node + node + ((masks[tree, node] >> uint64(bins[columns[tree, node], row])) & uint64(1))
        for row in range(rows):
            total[row] += leaves[tree, nodes[row] - width]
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
