"""Find abrupt steps in a column's values, and ignore noise, trends and cycles."""

import numpy as np
import pandas as pd

_BLOCKS = 16
_FEWEST_BLOCK_ROWS = 20
_COMMON_CATEGORIES = 10
_THRESHOLD = 5.5  # This is in standard deviations. Noise reaches about 3, a steady trend 2 and a cycle 3.


def find_steps(column: np.ndarray) -> range | None:
    """Return the rows from just before the first step to just after the last, or None if there is no step.

    The column is cut into blocks. At each boundary, the two blocks before it are compared with the two after it, in
    units of the usual difference between neighbouring blocks.
    """
    if (count := min(_BLOCKS, len(column) // _FEWEST_BLOCK_ROWS)) < 2:
        return None
    blocks = np.array_split(_features(column), count)
    means = np.array([block.mean(0) for block in blocks])
    # The last term keeps a few rare values in one block from counting as a step.
    noise = np.sqrt(np.mean([block.var(0) / len(block) for block in blocks], 0)) + 1 / len(blocks[0])
    # For normal noise, the median absolute difference of neighbours is 0.954 standard deviations.
    scale = np.maximum(noise, np.median(abs(np.diff(means, axis=0)), 0) / 0.954) if count > 3 else noise
    boundaries = []
    for boundary in range(1, count):
        before, after = means[max(0, boundary - 2) : boundary], means[boundary : boundary + 2]
        error = scale * np.sqrt(1 / len(before) + 1 / len(after))
        if (abs(after.mean(0) - before.mean(0)) > _THRESHOLD * error).any():
            boundaries.append(boundary)
    if not boundaries:
        return None
    edges = np.cumsum([0, *map(len, blocks)])
    return range(edges[boundaries[0] - 1], edges[boundaries[-1] + 1])


def _features(column: np.ndarray) -> np.ndarray:
    """Return numbers from 0 to 1 for each row, whose means describe a block's level, spread and shares."""
    if column.dtype == object:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        counts = np.bincount(codes)
        common = codes[:, None] == np.argsort(-counts)[:_COMMON_CATEGORIES]
        return np.column_stack([pd.isna(column), common]).astype(float)
    missing = ~np.isfinite(column)
    ranks = pd.Series(column, dtype=float).mask(missing).rank(pct=True).fillna(0.5).to_numpy()
    return np.column_stack([missing, ranks, 2 * abs(ranks - 0.5)])
