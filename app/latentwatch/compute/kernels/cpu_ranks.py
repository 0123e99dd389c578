"""Implement ranks in a sorted bank, and Kolmogorov–Smirnov distances, for the CPU."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import njit, types, uint32, uint64
from numba.extending import intrinsic
from torch import Tensor

from latentwatch.compute.kernels.cpu_rows import compiled
from latentwatch.compute.programs import fill

# These sizes were chosen by hand to suit vector registers and caches. They affect only the speed.
_SCAN = 16  # The bank values that are compared at once after a table look-up. They fill one 512-bit vector.
_PER_CELL = 3  # The mean number of bank values in a cell. Even a dense cell then usually fits one scan.
_BLOCK = 32  # The values that are ranked between two rounds of prefetching.
_COARSE_CELLS = 512  # A coarse table has at most about this many cells.
_SORT_TILE = 1 << 16  # The values that are sorted at once, so that the sorted copies stay in the cache.


class Ranker:
    """A sorted bank, with a table of equal-width cells for each series that says where in the bank to search.

    If most values are tied, as rounded ones are, only the distinct ones are searched. They stay in the cache.
    """

    def __init__(self, ordered: Tensor) -> None:
        values, self._size = ordered.numpy(), ordered.shape[1]
        # The outer cells take the tails, so that one outlier cannot stretch the grid.
        origin, end = (values[:, place].astype(np.float64) for place in (self._size // 500, -1 - self._size // 500))
        self._counts = np.empty((len(values), 0), np.int32)
        if 2 * (most := 1 + (values[:, 1:] != values[:, :-1]).sum(1).max(initial=0)) <= self._size:
            values, self._counts = _distinct(values, most)
        padded = np.pad(values, ((0, 0), (0, _SCAN)), constant_values=np.nan)
        cells = values.shape[1] // _PER_CELL + 1
        density = cells / np.where(end - origin > 1e-290, end - origin, 1.0)
        self._tables = padded, origin, density, _cell_starts(padded, origin, density, cells)

    def __call__(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return how many bank values are below each value, and how many are not above it."""
        ranks = [torch.empty(values.shape, dtype=torch.int32) for _ in range(2)]
        below, upto = fill(partial(_rank, *self._tables, self._counts), [values.contiguous()], ranks)
        return below, upto

    def ks_gaps(self, values: Tensor) -> Tensor:
        """Return `ks_gaps` of the ranks of values with shape (series, samples, m), without ranking most of them."""
        if self._counts.size:
            below, upto = (ranks.view(values.shape) for ranks in self(values.flatten(1)))
            return ks_gaps(below, upto, self._size)
        return fill(self._ks_gaps, [values.contiguous()], [torch.empty(values.shape[:2], dtype=torch.int64)])[0]

    def _ks_gaps(self, values: np.ndarray, gaps: np.ndarray) -> None:
        step = max(1, _SORT_TILE // values[0].size)
        for first in range(0, len(values), step):
            _ks_gaps_of_sorted(*self._tables, *self._coarse, first, np.sort(values[first : first + step]), gaps)

    @cached_property
    def _coarse(self) -> tuple[np.ndarray, int]:
        """Return a table with every 2^shift-th start, which stays in the cache, and that shift."""
        starts = self._tables[3]
        shift = (starts.shape[1] // _COARSE_CELLS).bit_length()
        return np.column_stack([starts[:, :: 1 << shift], starts[:, -1]]).astype(np.int32), shift


@compiled
def _distinct(ordered: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each series' distinct values, padded with infinity, and how many of its values lie below each of them."""
    distinct = np.full((len(ordered), most), np.inf, ordered.dtype)
    counts = np.full((len(ordered), most + 1), ordered.shape[1], np.int32)
    for series, values in enumerate(ordered):
        found = 0
        for i, value in enumerate(values):
            if i == 0 or value != values[i - 1]:
                distinct[series, found], counts[series, found] = value, i
                found += 1
    return distinct, counts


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


@njit(inline="always")
def _rank_in_cell(bank: np.ndarray, start: int, stop: int, value: float) -> tuple[int, int]:
    """Return both ranks of a value that belongs in bank[start:stop]."""
    if stop - start <= _SCAN:
        # Values past the cell are larger, and add nothing.
        smaller, not_larger = _count_ahead(bank, start, value)
        return uint32(start + smaller), uint32(start + not_larger)
    low, high, left = uint64(start), uint64(start), uint64(stop - start)
    if bank[start] == bank[stop - uint64(1)]:
        return uint32(stop if bank[start] < value else start), uint32(stop if bank[start] <= value else start)
    while left > _SCAN:  # This is a binary search without branches.
        half = left >> uint64(1)
        low += half * uint64(bank[low + half] < value)
        high += half * uint64(bank[high + half] <= value)
        left -= half
    return uint32(low + _count_ahead(bank, low, value)[0]), uint32(high + _count_ahead(bank, high, value)[1])


@compiled
def _rank(
    ordered: np.ndarray,
    origin: np.ndarray,
    density: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    values: np.ndarray,
    below: np.ndarray,
    upto: np.ndarray,
) -> None:
    last, m, n = starts.shape[1] - 2.0, values.shape[1], ordered.shape[1]
    cells, blocks = np.empty(m, np.uint32), -(-m // _BLOCK)
    # If most of a series will be read, it is fetched in order during the one before, which is far quicker.
    fetched = -(-n // blocks) if n < 4 * _SCAN * m else 0
    for series in range(len(ordered)):
        bank, table, row, low, high = ordered[series], starts[series], values[series], below[series], upto[series]
        zero, scale, following = origin[series], density[series], min(series + 1, len(ordered) - 1)
        next_bank, next_table = ordered[following], starts[following]
        for i in range(m):
            cells[i] = _cell(row[i], zero, scale, last)
        for block in range(blocks):
            for i in range(block * fetched, (block + 1) * fetched, _SCAN):
                _prefetch(next_bank, i)
            for i in range(block * fetched // _PER_CELL, (block + 1) * fetched // _PER_CELL, _SCAN):
                _prefetch(next_table, i)
            for i in range(uint64(block * _BLOCK), uint64(min(m, (block + 1) * _BLOCK))):
                start = table[cells[i]]
                smaller, not_larger = _count_ahead(bank, start, row[i])
                if not_larger < _SCAN:  # One scan ranks nearly every value.
                    low[i], high[i] = start + smaller, start + not_larger
                else:
                    low[i], high[i] = _rank_in_cell(bank, start, table[cells[i] + uint64(1)], row[i])
        if counts.size:
            own = counts[series]
            for i in range(m):
                low[i], high[i] = own[uint32(low[i])], own[uint32(high[i])]


@compiled
def _gap(position: int, below: int, upto: int, n: int, m: int) -> int:
    """Return n·m times the larger difference between the two distribution functions at a sample's sorted value."""
    return max((position + 1) * n - upto * m, below * m - position * n)


@compiled
def _ks_gaps_of_sorted(
    ordered: np.ndarray,
    origin: np.ndarray,
    density: np.ndarray,
    starts: np.ndarray,
    coarse: np.ndarray,
    shift: int,
    first: int,
    values: np.ndarray,
    gaps: np.ndarray,
) -> None:
    """Fill in the gaps of the series from `first` on. The coarse table bounds each value's gap, in ranks of the bank.

    Only the few values whose upper bound reaches the largest lower bound need their exact ranks.
    """
    n, m, last = ordered.shape[1] - _SCAN, values.shape[2], starts.shape[1] - 2.0
    cells, lows, highs, bounds = (
        np.empty(m, np.uint32),
        np.empty(m, np.int32),
        np.empty(m, np.int32),
        np.empty(m, np.int32),
    )
    steps = (np.arange(m + 1) * n // m).astype(np.int32)
    for series in range(first, first + len(values)):
        bank, table, edges, zero, scale = (
            ordered[series],
            starts[series],
            coarse[series],
            origin[series],
            density[series],
        )
        for sample in range(values.shape[1]):
            row = values[series - first, sample]
            for i in range(m):
                cells[i] = _cell(row[i], zero, scale, last)
            for i in range(m):
                cell = uint64(cells[i]) >> uint64(shift)
                lows[i], highs[i] = edges[cell], edges[cell + uint64(1)]
            least = np.int32(0)
            for i in range(m):
                before, after = steps[i], steps[i + 1]
                least = max(least, max(np.int32(after - highs[i]), np.int32(lows[i] - before)))
                bounds[i] = max(np.int32(after - lows[i]), np.int32(highs[i] - before))
            gap, least = 0, np.int32(least - 1)  # The steps are rounded down, which can move a bound by one.
            for i in range(m):
                if bounds[i] >= least:
                    below, upto = _rank_in_cell(bank, table[cells[i]], table[cells[i] + uint64(1)], row[i])
                    gap = max(gap, _gap(i, np.int64(below), np.int64(upto), n, m))
            gaps[series, sample] = gap


def ks_gaps(below: Tensor, upto: Tensor, n: int) -> Tensor:
    """Return the same as `portable.ks_gaps`. NumPy sorts the ranks, several times faster than a bucket sort would."""
    m, step = below.shape[-1], max(1, _SORT_TILE // below.shape[-1])

    def in_tiles(below: np.ndarray, upto: np.ndarray, gaps: np.ndarray) -> None:
        for first in range(0, len(gaps), step):
            tile = slice(first, first + step)
            _ks_gaps_of_ranks(np.sort(below[tile]), np.sort(upto[tile]), n, gaps[tile])

    samples = [ranks.reshape(-1, m).contiguous() for ranks in (below, upto)]
    return fill(in_tiles, samples, [torch.empty(len(samples[0]), dtype=torch.int64)])[0].view(below.shape[:-1])


@compiled
def _ks_gaps_of_ranks(below: np.ndarray, upto: np.ndarray, n: int, gaps: np.ndarray) -> None:
    samples, m = below.shape
    for sample in range(samples):
        low, high, gap = below[sample], upto[sample], 0
        for i in range(m):
            gap = max(gap, _gap(i, low[i], high[i], n, m))
        gaps[sample] = gap
