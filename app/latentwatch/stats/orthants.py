"""Offer ddKS (Hagen et al., 2020): the largest gap between two samples' shares of any orthant around any row."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.kernels import kernels_for
from latentwatch.compute.kernels.portable import orthant_codes
from latentwatch.core.errors import BadInput
from latentwatch.stats.pvalues import Result, as_given, permutation_pvalue, smaller_group
from latentwatch.stats.ranks import sort_last
from latentwatch.stats.samples import CHUNK_CELLS, Sample, Seed, check_count, pool

_TABLE_COLUMNS = 9  # Up to this width, counting all 2^d orthants is quicker than finding the occupied ones.
_CODE_BITS = 32


@dataclass(frozen=True, slots=True, kw_only=True)
class DdksResult(Result):
    """Hold a `Result`, and the largest gap around the rows of x (`d1`) and around the rows of y (`d2`)."""

    d1: float
    d2: float


def ddks(
    x: Sample,
    y: Sample,
    *,
    combine: Literal["max", "mean"] = "max",
    centres: int | None = None,
    permutations: int = 199,
    rng: Seed = None,
) -> DdksResult:
    """Compare two samples by the d-dimensional Kolmogorov–Smirnov distance of Hagen et al. (2020).

    Each row serves as the centre of 2^d orthants. A row that ties with a centre counts as above it.

    Args:
        x: The reference, with shape (n, d).
        y: The sample to test, with shape (m, d).
        combine: "max" for the larger of d1 and d2, which for one column is the KS distance, or "mean" for the poster's
            mean of the two.
        centres: How many random rows of each sample serve as centres, or None for all. Every row is still counted.
        permutations: The number of random permutations for the p-value. With 0, no p-value is computed.
        rng: A seed or a NumPy generator.

    Returns:
        The statistic, its p-value, and the gaps d1 and d2.
    """
    if combine not in ("max", "mean"):
        raise BadInput(f"combine must be 'max' or 'mean', not {combine!r}")
    pooled, n = pool(x, y)
    generator, given = np.random.default_rng(rng), as_given(pooled)
    halves = partial(largest_gaps, pooled, n)
    if centres is not None:
        check_count("centres", centres)
        halves = partial(_largest_gaps_around_some, pooled, n, centres)
        # The centres are the first rows of each group, so shuffle the observed order as a permutation would.
        shuffled = [generator.permutation(n), n + generator.permutation(len(pooled) - n)]
        given = given[:, np.concatenate(shuffled)]

    def combined(both: Tensor) -> Tensor:
        return both.amax(0) if combine == "max" else both.sum(0)

    observed = halves(given)
    pvalue = permutation_pvalue(lambda o: combined(halves(o)), combined(observed), pooled, permutations, generator)
    d1, d2 = (gap / (n * (len(pooled) - n)) for gap in observed[:, 0].tolist())
    return DdksResult(
        statistic=max(d1, d2) if combine == "max" else (d1 + d2) / 2,
        d1=d1,
        d2=d2,
        pvalue=pvalue,
        permutations=permutations,
    )


def largest_gaps(pooled: Tensor, n: int, orders: Tensor) -> Tensor:
    """Return n·m times d1 and d2, with shape (2, orders). The first n rows of an order are x."""
    around = _gaps(pooled, pooled, n, orders).gather(1, orders)
    return torch.stack([around[:, :n].amax(1), around[:, n:].amax(1)])


def _largest_gaps_around_some(pooled: Tensor, n: int, count: int, orders: Tensor) -> Tensor:
    first = min(count, n)
    chosen = torch.cat([orders[:, :first], orders[:, n : n + count]], 1)
    # In a small sample the orders share most centres, so all orders are done together.
    step = max(1, 64 // chosen.shape[1]) if len(pooled) > 8 * chosen.shape[1] else len(orders)
    gaps = []
    for some, theirs in zip(orders.split(step), chosen.split(step), strict=True):
        distinct, position = theirs.unique(return_inverse=True)
        gaps.append(_gaps(pooled, pooled[distinct], n, some).gather(1, position))
    around = torch.cat(gaps)
    return torch.stack([around[:, :first].amax(1), around[:, first:].amax(1)])


def _gaps(pooled: Tensor, centres: Tensor, n: int, orders: Tensor) -> Tensor:
    """Return the largest |A·m − B·n| around each centre, where A and B count an orthant's rows of x and of y."""
    if pooled.shape[1] <= _TABLE_COLUMNS:
        return _gaps_by_table(pooled, centres, n, orders)
    return weighted_gaps(pooled, centres, signed_weights(orders, n))


def _gaps_by_table(pooled: Tensor, around: Tensor, n: int, orders: Tensor) -> Tensor:
    kernels = kernels_for(pooled)
    total, width = pooled.shape
    smaller = smaller_group(orders, n)
    gaps = []
    for centres in around[None].split(CHUNK_CELLS >> width, dim=1):
        everyone = kernels.orthant_counts(pooled[None], centres)
        counts = (
            kernels.orthant_counts(pooled[groups], centres)
            for groups in smaller.split(max(1, CHUNK_CELLS // everyone.numel()))
        )
        gaps.append(torch.cat([kernels.orthant_gaps(everyone, some, total, smaller.shape[1]) for some in counts]))
    return torch.cat(gaps, 1)


def signed_weights(orders: Tensor, n: int) -> Tensor:
    """Return m for a row of x and −n for a row of y, with shape (orders, rows), so that a sum is A·m − B·n."""
    return torch.full_like(orders, -n).scatter_(1, orders[:, :n], orders.shape[1] - n)


def weighted_gaps(points: Tensor, around: Tensor, weights: Tensor) -> Tensor:
    """Return the largest absolute total weight of any orthant, with shape (sets of weights, centres), for any width."""
    total, width = points.shape
    gaps = []
    for centres in around.split(max(1, CHUNK_CELLS // 4 // total)):
        orthants = orthant_codes(points[:, :_CODE_BITS], centres[:, :_CODE_BITS])
        if 1 << width > total:  # At most `total` orthants are occupied, so number only those.
            for start in range(0, width, _CODE_BITS):
                some = slice(start, start + _CODE_BITS)
                if start:
                    orthants = (orthants << _CODE_BITS) | orthant_codes(points[:, some], centres[:, some])
                orthants = torch.searchsorted(sort_last(orthants), orthants)
        sets = weights.split(max(1, CHUNK_CELLS // 4 // orthants.numel()))
        gaps.append(torch.cat([_largest_totals(orthants, some) for some in sets]))
    return torch.cat(gaps, 1)


def _largest_totals(orthants: Tensor, weights: Tensor) -> Tensor:
    shape = len(weights), *orthants.shape
    totals = weights.new_zeros((*shape[:2], int(orthants.max()) + 1))
    return totals.scatter_add_(2, orthants.expand(shape), weights[:, None].expand(shape)).abs_().amax(2)
