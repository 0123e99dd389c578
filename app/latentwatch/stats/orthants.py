"""ddKS (Hagen et al., 2020): the largest gap between two samples' shares of any orthant around any row."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from latentwatch.errors import BadInput
from latentwatch.stats.kernels import kernels_for
from latentwatch.stats.kernels.portable import orthant_codes
from latentwatch.stats.samples import CHUNK_CELLS, Sample, Seed, permutation_pvalue, pool

_TABLE_COLUMNS = 9  # up to here, counting all 2^d orthants beats finding the occupied ones
_CODE_BITS = 32


@dataclass(frozen=True, slots=True, kw_only=True)
class DdksResult:
    statistic: float
    d1: float  # the largest gap around the rows of x
    d2: float  # the largest gap around the rows of y
    pvalue: float | None  # None when permutations=0


def ddks(
    x: Sample,
    y: Sample,
    *,
    combine: Literal["max", "mean"] = "max",
    permutations: int = 199,
    rng: Seed = None,
) -> DdksResult:
    """Compare samples of shape (n, d) and (m, d). A row that ties with a centre counts as above it.

    The statistic is max(d1, d2), which for d = 1 is the KS distance, or the poster's mean of the two.
    The p-value assumes that rows are exchangeable under the null.
    """
    if combine not in ("max", "mean"):
        raise BadInput(f"combine must be 'max' or 'mean', not {combine!r}")
    pooled, n = pool(x, y)
    total, width = pooled.shape
    gaps = partial(_gaps_by_table if width <= _TABLE_COLUMNS else _gaps_by_sorting, pooled, n)

    def halves(orders: Tensor) -> Tensor:
        around = gaps(orders).gather(1, orders)
        return torch.stack([around[:, :n].amax(1), around[:, n:].amax(1)])

    def combined(both: Tensor) -> Tensor:
        return both.amax(0) if combine == "max" else both.sum(0)

    observed = halves(torch.arange(total, device=pooled.device)[None])
    pvalue = permutation_pvalue(
        lambda orders: combined(halves(orders)),
        combined(observed),
        pooled,
        permutations,
        np.random.default_rng(rng),
    )
    d1, d2 = (gap / (n * (total - n)) for gap in observed[:, 0].tolist())
    return DdksResult(statistic=max(d1, d2) if combine == "max" else (d1 + d2) / 2, d1=d1, d2=d2, pvalue=pvalue)


def _gaps_by_table(pooled: Tensor, n: int, orders: Tensor) -> Tensor:
    """(orders, rows): the largest |A·m − B·n| around each pooled row, when an order's first n rows are x."""
    kernels = kernels_for(pooled)
    total, width = pooled.shape
    smaller = orders[:, :n] if 2 * n <= total else orders[:, n:]
    gaps = []
    for centres in pooled[None].split(CHUNK_CELLS >> width, dim=1):
        # A group's gap to the pool, in integers, equals its gap to the rest.
        everyone = kernels.orthant_counts(pooled[None], centres)
        counts = (
            kernels.orthant_counts(pooled[groups], centres)
            for groups in smaller.split(max(1, CHUNK_CELLS // everyone.numel()))
        )
        gaps.append(torch.cat([kernels.orthant_gaps(everyone, some, total, smaller.shape[1]) for some in counts]))
    return torch.cat(gaps, 1)


def _gaps_by_sorting(pooled: Tensor, n: int, orders: Tensor) -> Tensor:
    """As `_gaps_by_table`, for any width: at most `rows` orthants are occupied, so number those."""
    total, width = pooled.shape
    weights = torch.full_like(orders, -n).scatter_(1, orders[:, :n], total - n)
    gaps = []
    for centres in pooled.split(max(1, CHUNK_CELLS // 4 // total)):
        orthants = orders.new_zeros((len(centres), total))
        for start in range(0, width, _CODE_BITS):
            some = slice(start, start + _CODE_BITS)
            codes = (orthants << _CODE_BITS) | orthant_codes(pooled[:, some], centres[:, some])
            orthants = torch.searchsorted(codes.sort().values, codes)
        sums = (torch.zeros_like(orthants).scatter_add_(1, orthants, w.expand_as(orthants)) for w in weights)
        gaps.append(torch.stack([signed.abs().amax(1) for signed in sums]))
    return torch.cat(gaps, 1)
