"""Implement the loops of `portable` in numba, with the same results.

Indices are unsigned where speed matters, because numba checks every signed index for wrap-around.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types, uint64
from numba.extending import intrinsic
from torch import Tensor

from latentwatch.compute.kernels.cpu_rows import compiled, hash_rows, most_repeated, uniform_noise

__all__ = ["Ranker", "hash_rows", "ks_gaps", "most_repeated", "orthant_counts", "orthant_gaps", "uniform_noise"]

# These sizes were chosen by hand to suit vector registers and caches. They affect only the speed.
_SCAN = 16  # The bank values that are compared at once after a table look-up. They fill one 512-bit vector.
_PER_CELL = 3  # The mean number of bank values in a cell. Even a dense cell then usually fits one scan.
_SORT_TILE = 1 << 16  # The ranks that are sorted at once, so that the sorted copies stay in the cache.
_BLOCK = 1024  # The points in a bitset, so that a block's tables stay in the cache.


class Ranker:
    """A sorted bank, with a table of equal-width cells for each series that says where in the bank to search."""

    def __init__(self, ordered: Tensor) -> None:
        n = ordered.shape[1]
        self._ordered = np.pad(ordered.numpy(), ((0, 0), (0, _SCAN)), constant_values=np.nan)
        # The outer cells take the tails, so that one outlier cannot stretch the grid.
        self._origin = self._ordered[:, n // 500].astype(np.float64)
        extent = self._ordered[:, n - 1 - n // 500] - self._origin
        cells = n // _PER_CELL + 1
        self._density = cells / np.where(extent > 1e-290, extent, 1.0)
        self._starts = _cell_starts(self._ordered, self._origin, self._density, cells)

    def __call__(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return how many bank values are below each value, and how many are not above it."""
        below, upto = np.empty((2, *values.shape), np.int32)  # For a few values, NumPy's calls cost less than torch's.
        _rank(
            self._ordered, self._origin, self._density, self._starts, np.ascontiguousarray(values.numpy()), below, upto
        )
        return torch.from_numpy(below), torch.from_numpy(upto)


@compiled
def _cell(value: float, origin: float, density: float, last: float) -> int:
    position = (value - origin) * density
    position = position if position > 0.0 else 0.0
    return np.int32(position if position < last else last)  # type: ignore[return-value]


@compiled
def _cell_starts(ordered: np.ndarray, origin: np.ndarray, density: np.ndarray, cells: int) -> np.ndarray:
    starts = np.zeros((len(ordered), cells + 1), np.uint32)
    for series in range(len(ordered)):
        for value in ordered[series, :-_SCAN]:
            starts[series, _cell(value, origin[series], density[series], cells - 1.0) + 1] += 1
        for cell in range(cells):
            starts[series, cell + 1] += starts[series, cell]
    return starts


@intrinsic
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        # The flags ask to prefetch data, for reading, into the nearest cache.
        builder.call(prefetch, [address, flag(0), flag(3), flag(1)])

    return types.void(array, types.int64), generate


@intrinsic
def _count_ahead(_: Any, bank: Any, start: Any, value: Any) -> Any:
    """Count the values of bank[start : start + _SCAN] that are < value and <= value. LLVM does not vectorise this."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, offset, scalar = arguments
        vector, lane = ir.VectorType(scalar.type, _SCAN), ir.IntType(32)
        data = context.make_array(bank)(context, builder, array).data
        address = builder.gep(data, [builder.zext(offset, ir.IntType(64))])
        ahead = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
        repeated = vector(ir.Undefined)
        for index in range(_SCAN):
            repeated = builder.insert_element(repeated, scalar, lane(index))
        masks = (builder.bitcast(builder.fcmp_ordered(op, ahead, repeated), ir.IntType(_SCAN)) for op in ("<", "<="))
        counts = [builder.ctpop(builder.zext(mask, lane)) for mask in masks]
        return context.make_tuple(builder, signature.return_type, counts)

    return types.UniTuple(types.uint32, 2)(bank, types.uint32, bank.dtype), generate


@compiled
def _rank(
    ordered: np.ndarray,
    origin: np.ndarray,
    density: np.ndarray,
    starts: np.ndarray,
    values: np.ndarray,
    below: np.ndarray,
    upto: np.ndarray,
) -> None:
    last = starts.shape[1] - 2.0
    cells = np.empty(values.shape[1], np.uint32)
    for series in range(len(ordered)):
        bank, table, row = ordered[series], starts[series], values[series]
        zero, scale = origin[series], density[series]
        for i in range(len(row)):
            cells[i] = _cell(row[i], zero, scale, last)
        if len(row) * _SCAN * 4 > len(bank):
            # Most of the series will be read, and memory is far quicker in order than at random.
            for i in range(0, len(table), _SCAN):
                _prefetch(table, i)
            for i in range(0, len(bank), _SCAN):
                _prefetch(bank, i)
        for i in range(len(row)):
            value, start, stop = row[i], table[cells[i]], table[cells[i] + uint64(1)]
            if stop - start <= _SCAN:
                # Values past the cell are larger, and add nothing.
                smaller, not_larger = _count_ahead(bank, start, value)
                below[series, i], upto[series, i] = start + smaller, start + not_larger
            elif bank[start] == bank[stop - uint64(1)]:
                below[series, i] = stop if bank[start] < value else start
                upto[series, i] = stop if bank[start] <= value else start
            else:
                below[series, i] = start + np.searchsorted(bank[start:stop], value)
                upto[series, i] = start + np.searchsorted(bank[start:stop], value, side="right")


def ks_gaps(below: Tensor, upto: Tensor, n: int) -> Tensor:
    """Return the same as `portable.ks_gaps`. NumPy sorts the ranks, several times faster than a bucket sort would."""
    m = below.shape[-1]
    tiles = (ranks.reshape(-1, m).split(max(1, _SORT_TILE // m)) for ranks in (below, upto))
    gaps = [_ks_gaps(np.sort(low.numpy()), np.sort(high.numpy()), n) for low, high in zip(*tiles, strict=True)]
    return torch.from_numpy(np.concatenate(gaps)).view(below.shape[:-1])


@compiled
def _ks_gaps(below: np.ndarray, upto: np.ndarray, n: int) -> np.ndarray:
    samples, m = below.shape
    gaps = np.empty(samples, np.int64)
    for sample in range(samples):
        low, high, gap = below[sample], upto[sample], 0
        for i in range(m):
            gap = max(gap, max((i + 1) * n - high[i] * m, low[i] * m - i * n))
        gaps[sample] = gap
    return gaps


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
