"""Implement the loops of `portable` that matter on a GPU in Triton, with the same results."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from latentwatch.compute.kernels import portable
from latentwatch.compute.kernels.portable import hash_rows, most_repeated, orthant_gaps, uniform_noise

__all__ = ["Ranker", "hash_rows", "ks_gaps", "most_repeated", "orthant_counts", "orthant_gaps", "uniform_noise"]

# These sizes were chosen by hand, and affect only the speed. A program is one instance of a Triton kernel.
_RANKED = 512  # The values that one program ranks.
_SORTED = 1024  # The fewest ranks that one program sorts. Short samples share a program.
_SORT_LENGTHS = 16, 64, 256, 1024, 4096  # A sample is padded to one of these, and each is compiled on its first use.
_SORTED_BY_WARP = 256  # A sort is unrolled, so its code grows with the number of ranks that each thread holds.
_CENTRES, _POINTS = 64, 16  # The tile of pairs that a program compares at once.
_WIDEST = 6  # The most columns for orthant counts. Each column beyond three doubles the number of passes.


class Ranker(portable.Ranker):
    """A sorted bank in which a Triton kernel ranks values by binary search."""

    def __call__(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return how many bank values are below each value, and how many are not above it."""
        (series, count), n = values.shape, self._ordered.shape[1]
        below, upto = torch.empty((2, series, count), dtype=torch.int32, device=values.device)
        if blocks := triton.cdiv(count, _RANKED):
            with torch.cuda.device_of(values):
                arguments = self._ordered, values.contiguous(), below, upto, n, n.bit_length(), count, blocks
                _rank[(series * blocks,)](*arguments, BLOCK=_RANKED)
        return below, upto


@triton.jit
def _count_up_to(bank: tl.tensor, n: int, steps: int, values: tl.tensor, TIES: tl.constexpr) -> tl.tensor:
    """Count the bank values below each value, or with `TIES` not above it, by a binary search without branches."""
    found = tl.zeros(values.shape, tl.int32)
    for step in range(steps):
        further = found + (1 << (steps - 1 - step))
        known = tl.load(bank + tl.minimum(further, n) - 1)
        passed = known <= values if TIES else known < values
        found = tl.where((further <= n) & passed, further, found)
    return found


# Triton would otherwise compile a kernel again for each alignment of an argument.
@triton.jit(do_not_specialize=["ordered", "values", "below", "upto", "n", "steps", "count", "blocks"])
def _rank(
    ordered: tl.tensor,
    values: tl.tensor,
    below: tl.tensor,
    upto: tl.tensor,
    n: int,
    steps: int,
    count: int,
    blocks: int,
    BLOCK: tl.constexpr,
) -> None:
    # Neighbouring programs share a series, which keeps its bank in the cache.
    series = (tl.program_id(0) // blocks).to(tl.int64)
    places = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    bank, inside, at = ordered + series * n, places < count, series * count + places
    own = tl.load(values + at, inside, other=0)
    smaller = _count_up_to(bank, n, steps, own, False)
    not_larger = smaller
    if tl.max((tl.load(bank + tl.minimum(smaller, n - 1)) == own).to(tl.int32)) > 0:  # Latents rarely tie.
        not_larger = _count_up_to(bank, n, steps, own, True)
    tl.store(below + at, smaller, inside)
    tl.store(upto + at, not_larger, inside)


def ks_gaps(below: Tensor, upto: Tensor, n: int) -> Tensor:
    """Return the same as `portable.ks_gaps`."""
    m = below.shape[-1]
    if m > _SORT_LENGTHS[-1] or not below.numel():
        return portable.ks_gaps(below, upto, n)
    gaps = below.new_empty(below.shape[:-1], dtype=torch.int64)
    padded = next(length for length in _SORT_LENGTHS if length >= m)
    together = max(1, _SORTED // padded)
    warps = together * padded // _SORTED_BY_WARP
    with torch.cuda.device_of(below):
        arguments = below.contiguous(), upto.contiguous(), gaps, gaps.numel(), n, m
        _ks_gaps[(triton.cdiv(gaps.numel(), together),)](*arguments, SAMPLES=together, PADDED=padded, num_warps=warps)
    return gaps


@triton.jit(do_not_specialize=["below", "upto", "gaps", "samples", "n", "m"])
def _ks_gaps(
    below: tl.tensor,
    upto: tl.tensor,
    gaps: tl.tensor,
    samples: int,
    n: int,
    m: int,
    SAMPLES: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    sample, place = tl.program_id(0).to(tl.int64) * SAMPLES + tl.arange(0, SAMPLES), tl.arange(0, PADDED)[None, :]
    inside, at = (sample[:, None] < samples) & (place < m), sample[:, None] * m + place
    low, high = tl.load(below + at, inside, other=n), tl.load(upto + at, inside, other=n)
    steps, largest = place.to(tl.int64) * n, tl.zeros((SAMPLES, PADDED), tl.int64)
    # Without ties, both ranks are equal and one sort serves both. The loop keeps a single copy of the sort's code.
    last = (tl.max(high - low) > 0).to(tl.int32)
    for side in range(last + 1):
        behind = tl.sort(tl.where(side == 0, low, high), 1).to(tl.int64) * m - steps
        largest = tl.maximum(largest, tl.where(side == 0, behind, 0))
        largest = tl.maximum(largest, tl.where(side == last, n - behind, 0))
    tl.store(gaps + sample, tl.max(tl.where(inside, largest, 0), 1), sample < samples)


def orthant_counts(points: Tensor, centres: Tensor) -> Tensor:
    """Return the same as `portable.orthant_counts`."""
    (sets, n, d), count = points.shape, centres.shape[1]
    if d > _WIDEST:
        return portable.orthant_counts(points, centres)
    counts, blocks = points.new_empty((sets, count, 1 << d), dtype=torch.int32), triton.cdiv(count, _CENTRES)
    with torch.cuda.device_of(points):
        arguments = points.mT.contiguous(), centres.mT.contiguous(), counts, n, count, blocks, len(centres)
        _orthant_counts[(sets * blocks, max(1, 1 << d >> 3))](*arguments, D=d, CENTRES=_CENTRES, POINTS=_POINTS)
    return counts


@triton.jit(do_not_specialize=["points", "centres", "n", "count", "blocks", "centre_sets"])
def _orthant_counts(
    points: tl.tensor,
    centres: tl.tensor,
    counts: tl.tensor,
    n: int,
    count: int,
    blocks: int,
    centre_sets: int,
    D: tl.constexpr,
    CENTRES: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    """Count eight orthants in each program, as the bytes of one integer, which is emptied before it can overflow."""
    which, eight = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(1)
    centre, orthant = tl.program_id(0) % blocks * CENTRES + tl.arange(0, CENTRES), tl.arange(0, 8)[None, :]
    totals = tl.zeros((CENTRES, 8), tl.int32)
    for start in range(0, n, 255 * POINTS):
        packed = tl.zeros((CENTRES, POINTS), tl.int64)
        for first in range(start, tl.minimum(start + 255 * POINTS, n), POINTS):
            point, code = first + tl.arange(0, POINTS), tl.zeros((CENTRES, POINTS), tl.int32)
            for j in tl.static_range(D):
                values = tl.load(points + (which * D + j) * n + point, point < n, other=0)
                limits = tl.load(centres + (which % centre_sets * D + j) * count + centre, centre < count, other=0)
                code |= (values[None, :] >= limits[:, None]).to(tl.int32) << j
            counted = (point < n)[None, :] & (code >> 3 == eight)
            packed += counted.to(tl.int64) << ((code & 7) * 8).to(tl.int64)
        for byte in tl.static_range(8):
            totals += tl.where(orthant == byte, tl.sum((packed >> 8 * byte & 255).to(tl.int32), 1)[:, None], 0)
    at = ((which * count + centre[:, None]) << D) + 8 * eight + orthant
    tl.store(counts + at, totals, (centre[:, None] < count) & (orthant < 1 << D))
