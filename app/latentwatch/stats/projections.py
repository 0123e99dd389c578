"""GOD2KS (Jiang, Sun and Yu, 2022): the mean two-sample KS distance over random projections."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from latentwatch.errors import BadInput
from latentwatch.stats.kernels import kernels_for
from latentwatch.stats.ranks import SortedBank
from latentwatch.stats.samples import CHUNK_CELLS, Sample, Seed, as_matrix, permutation_pvalue, pool


@dataclass(frozen=True, slots=True, kw_only=True)
class GodResult:
    statistic: float  # the mean of `distances`
    pvalue: float | None  # None when permutations=0
    distances: np.ndarray  # the KS distance along each direction


def random_directions(count: int, width: int, rng: np.random.Generator) -> Tensor:
    """(count, width), uniform on the unit sphere."""
    if count < 1:
        raise BadInput(f"the number of projections must be at least 1, not {count}")
    draws = rng.normal(size=(count, width))
    return torch.from_numpy(draws / np.linalg.norm(draws, axis=1, keepdims=True))


def god2ks(
    x: Sample, y: Sample, *, directions: int | Sample = 200, permutations: int = 199, rng: Seed = None
) -> GodResult:
    """Compare samples of shape (n, d) and (m, d) along `directions`: a count, or a (k, d) array.

    Exact under ties. The p-value assumes that rows are exchangeable under the null.
    """
    pooled, n = pool(x, y)
    total, width = pooled.shape
    generator = np.random.default_rng(rng)
    if isinstance(directions, int | np.integer):
        axes = random_directions(int(directions), width, generator)
    else:
        axes = as_matrix(directions, "directions")
        if axes.shape[1] != width:
            raise BadInput(f"directions must have shape (k, {width}), not {tuple(axes.shape)}")
    projected = _project(pooled, axes.to(pooled.device))
    below, upto = SortedBank(projected).rank(projected)
    # One ranking serves every split: a group's gap to the pool, in integers, equals its gap to the rest.
    smaller = slice(0, n) if 2 * n <= total else slice(n, total)

    def gaps(orders: Tensor) -> Tensor:
        groups = orders[:, smaller]
        step = max(1, CHUNK_CELLS // (len(axes) * groups.shape[1]))
        ks_gaps = kernels_for(pooled).ks_gaps
        return torch.cat([ks_gaps(below[:, some], upto[:, some], total) for some in groups.split(step)], 1)

    observed = gaps(torch.arange(total, device=pooled.device)[None])[:, 0]
    pvalue = permutation_pvalue(lambda orders: gaps(orders).sum(0), observed.sum(), pooled, permutations, generator)
    distances = observed.cpu().numpy() / (n * (total - n))
    return GodResult(statistic=float(distances.mean()), pvalue=pvalue, distances=distances)


def _project(rows: Tensor, axes: Tensor) -> Tensor:
    """(k, rows). Equal rows are projected once: a matrix product may round them apart, and break their tie."""
    if len(rows[:, 0].unique()) == len(rows):
        projected = axes @ rows.T
    else:
        distinct, position = rows.unique(dim=0, return_inverse=True)
        projected = (axes @ distinct.T)[:, position]
    if not projected.isfinite().all():
        raise BadInput("the values are so large that their projections overflow; rescale them")
    return projected
