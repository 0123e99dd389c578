"""Implement the loops over orthants for the CPU."""

from typing import Any

import numpy as np
import torch
from numba import uint64
from numba.extending import intrinsic
from torch import Tensor

from latentwatch.compute.kernels.cpu_rows import compiled

_BLOCK = 1024  # The points in a bitset. It was chosen by hand, so that a block's tables stay in the cache.


@intrinsic
def _popcount(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


def orthant_counts(points: Tensor, centres: Tensor) -> Tensor:
    """Return the same as `portable.orthant_counts`."""
    sets, n, d = points.shape
    columns, around = (np.ascontiguousarray(rows.numpy().transpose(0, 2, 1)) for rows in (points, centres))
    counts = np.zeros((sets, 1 << d, centres.shape[1]), np.int32)
    for start in range(0, n, _BLOCK):
        block = np.ascontiguousarray(columns[:, :, start : start + _BLOCK])
        _add_upper_counts(block, block.argsort(), around, counts)
    _to_orthants(counts)
    return torch.from_numpy(counts).transpose(1, 2)


@compiled
def _add_upper_counts(points: np.ndarray, order: np.ndarray, centres: np.ndarray, counts: np.ndarray) -> None:
    """For each set of columns, count the points that are >= the centre in all of them.

    Per column and 64 points, a table holds the bitset of the points from each rank up. A count is then
    an AND and a popcount, in loops over centres that vectorise.
    """
    sets, d, n = points.shape
    tile = 256
    words = (n + 63) // 64
    padded = 1
    while padded <= n:
        padded *= 2
    ordered = np.full((d, padded), np.inf, points.dtype)
    upper = np.zeros((d, n + 1, words), np.uint64)
    ranks = np.empty((d, tile), np.uint32)
    masks = np.empty((1 << d, tile), np.uint64)
    for s in range(sets):
        for j in range(d):
            for r in range(n - 1, -1, -1):
                point = order[s, j, r]
                ordered[j, r] = points[s, j, point]
                for w in range(words):
                    upper[j, uint64(r), w] = upper[j, uint64(r + 1), w]
                upper[j, r, point >> 6] |= uint64(1) << uint64(point & 63)
        for first in range(0, centres.shape[2], tile):
            width = min(tile, centres.shape[2] - first)
            for j in range(d):
                around, rank, column = centres[s % len(centres), j, first:], ranks[j], ordered[j]
                rank[:] = 0
                step = padded >> 1
                while step:
                    for c in range(width):
                        rank[c] += np.uint32(step) * (column[rank[c] + uint64(step - 1)] < around[c])
                    step >>= 1
                alone = counts[s, 1 << j, first:]
                for c in range(width):
                    alone[c] += n - rank[c]
            counts[s, 0, first : first + width] += n
            for w in range(words):
                for j in range(d):
                    bit = 1 << j
                    for c in range(width):
                        masks[bit, c] = upper[j, ranks[j, c], w]
                    for rest in range(1, bit):
                        for c in range(width):
                            mask = masks[uint64(bit), c] & masks[uint64(rest), c]
                            masks[uint64(bit + rest), c] = mask
                            counts[s, uint64(bit + rest), uint64(first + c)] += np.int32(_popcount(mask))


@compiled
def _to_orthants(counts: np.ndarray) -> None:
    """Turn counts of "upper in at least these columns" into "in exactly these", by inclusion and exclusion."""
    sets, orthants, centres = counts.shape
    for s in range(sets):
        bit = 1
        while bit < orthants:
            for orthant in range(orthants):
                if not orthant & bit:
                    lower, higher = counts[s, orthant], counts[s, orthant | bit]
                    for c in range(centres):
                        lower[c] -= higher[c]
            bit *= 2


def orthant_gaps(first: Tensor, second: Tensor, n: int, m: int) -> Tensor:
    """Return the same as `portable.orthant_gaps`."""
    by_orthant = (counts.transpose(1, 2).contiguous().numpy() for counts in (first, second))
    return torch.from_numpy(_orthant_gaps(*by_orthant, n, m))


@compiled
def _orthant_gaps(first: np.ndarray, second: np.ndarray, n: int, m: int) -> np.ndarray:
    sets, orthants, centres = second.shape
    gaps = np.zeros((sets, centres), np.int64)
    for s in range(sets):
        for orthant in range(orthants):
            a, b, gap = first[s % len(first), orthant], second[s, orthant], gaps[s]
            for c in range(centres):
                gap[c] = max(gap[c], abs(a[c] * m - b[c] * n))
    return gaps
