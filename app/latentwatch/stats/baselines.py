"""The baselines of Hagen et al.: one-dimensional KS tests, and the KL divergence of histograms."""

import math

import torch
from torch import Tensor

from latentwatch.core.errors import BadInput, TooLarge
from latentwatch.stats.accelerations import in_unit_box, to_voxels
from latentwatch.stats.projections import split_by_ks
from latentwatch.stats.samples import Result, Sample, Seed, check_count, permutation_test, pool

_MAX_NORMS = 1 << 28
_MAX_CELLS = 1 << 32
_FLOOR = 1e-9  # added to every share


def ks_1d(x: Sample, y: Sample, *, permutations: int = 199, rng: Seed = None) -> Result:
    """The sum of the columns' KS distances."""
    pooled, n = pool(x, y)
    return _summed_ks(pooled.T, pooled, n, permutations, rng)


def ks_diag(x: Sample, y: Sample, *, permutations: int = 199, rng: Seed = None) -> Result:
    """The sum, over pairs of columns, of the KS distance of the pair's norm."""
    pooled, n = pool(x, y)
    total, width = pooled.shape
    if width < 2:
        raise BadInput("ks_diag needs at least two columns")
    if math.comb(width, 2) * total > _MAX_NORMS:
        raise TooLarge(f"{math.comb(width, 2):,} pairs of columns in {total:,} rows are too many for memory")
    first, second = torch.triu_indices(width, width, 1, device=pooled.device)
    halves = pooled.T / 2  # whose norms cannot overflow
    return _summed_ks(torch.hypot(halves[first], halves[second]), pooled, n, permutations, rng)


def _summed_ks(series: Tensor, pooled: Tensor, n: int, permutations: int, rng: Seed) -> Result:
    gaps, unit = split_by_ks(series.contiguous(), n)
    return permutation_test(lambda orders: gaps(orders).sum(1), pooled, permutations, rng, unit)


def histogram_kl(x: Sample, y: Sample, *, bins: int | None = None, permutations: int = 199, rng: Seed = None) -> Result:
    """Σ Q·log(Q/P), for the shares P of x and Q of y in equal cells over the pooled range, each plus 10⁻⁹.

    `bins` is for each axis. By default there are about n^(d/(d+2)) cells in all, by Scott's rule, and at least
    two to an axis; the poster's coarse form is bins=3.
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
