"""Compare the evaluation of trees with following each row's path."""

import numpy as np
import pytest

from latentwatch.detection.quality.trees import BINS, Trees


def by_path(trees, row):
    total, width = 0.0, trees.leaves.shape[1]
    for columns, masks, leaves in zip(trees.columns, trees.masks.tolist(), trees.leaves.tolist(), strict=True):
        node = 1
        while node < width:
            node = 2 * node + (masks[node] >> row[columns[node]] & 1)
        total += leaves[node - width]
    return total


@pytest.mark.parametrize(("depth", "rows"), [(1, 0), (3, 1), (5, 2100), (7, 77)])
def test_trees_give_the_leaves_at_the_end_of_each_path(depth, rows):
    rng, shape = np.random.default_rng(depth), (8, 2**depth)
    of_numbers = np.array([2**count - 1 for count in range(BINS + 1)], np.uint64)
    masks = np.where(rng.random(shape) < 0.5, rng.choice(of_numbers, shape), rng.integers(0, 2**64, shape, np.uint64))
    trees = Trees(rng.integers(0, 5, shape, np.uint8), masks, rng.standard_normal(shape, np.float32))
    bins = rng.integers(0, BINS, (5, rows), np.uint8)

    assert trees(bins).tolist() == [by_path(trees, row) for row in bins.T.tolist()]
