"""Offer the baselines of Hagen et al.: one-dimensional KS tests, and the KL divergence of histograms."""

import math

import torch
from torch import Tensor

from latentwatch.core.errors import BadInput, TooLarge
from latentwatch.stats.accelerations import in_unit_box, to_voxels
from latentwatch.stats.projections import split_by_ks
from latentwatch.stats.pvalues import Result, permutation_test
from latentwatch.stats.samples import Sample, Seed, check_count, pool

_MAX_NORMS = 1 << 28
_MAX_CELLS = 1 << 32
_FLOOR = 1e-9  # This is added to every share, so that an empty cell gives a finite divergence.


def ks_1d(x: Sample, y: Sample, *, permutations: int = 199, rng: Seed = None) -> Result:
    """Compare two samples by the sum of their columns' KS distances. This is a baseline of Hagen et al. (2020).

    Args:
        x: The reference, with shape (n, d).
        y: The sample to test, with shape (m, d).
        permutations: The number of random permutations for the p-value. With 0, no p-value is computed.
        rng: A seed or a NumPy generator.

    Returns:
        The sum, and its p-value.
    """
    pooled, n = pool(x, y)
    return _summed_ks(pooled.T, pooled, n, permutations, rng)


def ks_diag(x: Sample, y: Sample, *, permutations: int = 199, rng: Seed = None) -> Result:
    """Sum, over all pairs of columns, the KS distance of the pair's norm. This is a baseline of Hagen et al. (2020).

    Args:
        x: The reference, with shape (n, d) and at least two columns.
        y: The sample to test, with shape (m, d).
        permutations: The number of random permutations for the p-value. With 0, no p-value is computed.
        rng: A seed or a NumPy generator.

    Returns:
        The sum, and its p-value.
    """
    pooled, n = pool(x, y)
    total, width = pooled.shape
    if width < 2:
        raise BadInput("ks_diag needs at least two columns")
    if math.comb(width, 2) * total > _MAX_NORMS:
        raise TooLarge(f"{math.comb(width, 2):,} pairs of columns in {total:,} rows are too many for memory")
    first, second = torch.triu_indices(width, width, 1, device=pooled.device)
    halves = pooled.T / 2  # The norms of halves cannot overflow.
    return _summed_ks(torch.hypot(halves[first], halves[second]), pooled, n, permutations, rng)


def _summed_ks(series: Tensor, pooled: Tensor, n: int, permutations: int, rng: Seed) -> Result:
    gaps, unit = split_by_ks(series.contiguous(), n)
    return permutation_test(lambda orders: gaps(orders).sum(1), pooled, permutations, rng, unit)


def histogram_kl(x: Sample, y: Sample, *, bins: int | None = None, permutations: int = 199, rng: Seed = None) -> Result:
    """Compare two samples by the KL divergence of their histograms. This is a baseline of Hagen et al. (2020).

    The statistic is Σ Q·log(Q/P), where P and Q are the shares of x and of y in equal cells over the pooled range, each
    plus 10⁻⁹.

    Args:
        x: The reference, with shape (n, d).
        y: The sample to test, with shape (m, d).
        bins: The number of bins on each axis. By default there are about n^(d/(d+2)) cells in all (Scott's rule), and
            at least two bins. The poster's coarse form is 3.
        permutations: The number of random permutations for the p-value. With 0, no p-value is computed.
        rng: A seed or a NumPy generator.

    Returns:
        The divergence in nats, and its p-value.
    """
    pooled, n = pool(x, y)
    total, width = pooled.shape
    if bins is None:
        bins = max(2, round((total / 2) ** (1 / (width + 2))))
    check_count("bins", bins)
    # Only occupied cells are stored. Past this many, the floors alone would outweigh the rows.
    if int(bins) ** width > _MAX_CELLS:
        raise TooLarge(
            f"a histogram of {bins} bins on each of {width} axes is too large: it may have {_MAX_CELLS:,} cells. "
            "Use fewer bins or columns"
        )
    cells, cell_of = to_voxels(in_unit_box(pooled), bins).unique(dim=0, return_inverse=True)
    everyone = cell_of.bincount()

    def divergences(orders: Tensor) -> Tensor:
        theirs = cell_of[orders[:, n:]]
        counts = pooled.new_zeros((len(orders), len(cells))).scatter_add_(1, theirs, pooled.new_ones(theirs.shape))
        p, q = (everyone - counts) / n + _FLOOR, counts / (total - n) + _FLOOR
        return (q * (q / p).log()).sum(1)

    return permutation_test(divergences, pooled, permutations, rng)
