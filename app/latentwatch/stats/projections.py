"""GOD1KS and GOD2KS (Jiang, Sun and Yu, 2022): the mean of a distance over random projections."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.kernels import kernels_for
from latentwatch.core.errors import BadInput
from latentwatch.stats.distances import NORMAL_DISTANCES, cramer_von_mises, jensen_shannon
from latentwatch.stats.ranks import SortedBank, sort_last
from latentwatch.stats.samples import (
    Result,
    Sample,
    Seed,
    as_given,
    as_matrix,
    check_count,
    gaussian_pvalue,
    in_steps,
    permutation_pvalue,
    pool,
    smaller_group,
)

Distance = Literal["ks", "cvm", "js"]
# Orders of the pooled rows, (count, rows), to the distances of each series, (count, series), times a unit.
Splitter = tuple[Callable[[Tensor], Tensor], float]


@dataclass(frozen=True, slots=True, kw_only=True)
class GodResult(Result):
    distances: np.ndarray  # along each direction; `statistic` is their mean


def random_directions(count: int, width: int, rng: np.random.Generator) -> Tensor:
    """(count, width), uniform on the unit sphere."""
    check_count("the number of projections", count)
    draws = rng.normal(size=(count, width))
    return torch.from_numpy(draws / np.linalg.norm(draws, axis=1, keepdims=True))


def god1ks(
    z: Sample, *, directions: int | Sample = 200, distance: Distance = "ks", permutations: int = 199, rng: Seed = None
) -> GodResult:
    """Compare latents of shape (m, d) with N(0, I) along `directions`: a count, or a (k, d) array of any lengths.

    `distance` is Kolmogorov–Smirnov, Cramér–von Mises or Jensen–Shannon. The p-value comes from `permutations`
    samples of N(0, I), along the same directions.
    """
    _check_distance(distance)
    latents, generator = as_matrix(z, "z"), np.random.default_rng(rng)
    axes = _axes(directions, latents, generator)
    lengths = torch.linalg.vector_norm(axes, dim=1, keepdim=True)

    axes, measure = axes / lengths, NORMAL_DISTANCES[distance]
    distances = measure(_project(latents, axes))
    if permutations and axes.shape[1] > len(axes):  # only the span of the directions matters
        axes = torch.linalg.qr(axes.T, mode="r").R.T
    shape, cells = (axes.shape[1], len(latents)), len(axes) * len(latents)
    pvalue = gaussian_pvalue(
        lambda z: measure(axes @ z).mean(1), distances.mean(), shape, permutations, generator, cells
    )
    return GodResult(
        statistic=float(distances.mean()), pvalue=pvalue, permutations=permutations, distances=distances.cpu().numpy()
    )


def god2ks(
    x: Sample,
    y: Sample,
    *,
    directions: int | Sample = 200,
    distance: Distance = "ks",
    permutations: int = 199,
    rng: Seed = None,
) -> GodResult:
    """Compare samples of shape (n, d) and (m, d) along `directions`: a count, or a (k, d) array.

    On rows that no flow has seen, this is the paper's sample-space test. Jensen–Shannon takes its bins from y.
    Exact under ties. The p-value assumes that rows are exchangeable under the null.
    """
    _check_distance(distance)
    pooled, n = pool(x, y)
    generator = np.random.default_rng(rng)
    distances_of, unit = _SPLITTERS[distance](_project(pooled, _axes(directions, pooled, generator)), n)
    observed = distances_of(as_given(pooled))[0]
    pvalue = permutation_pvalue(
        lambda orders: distances_of(orders).sum(1), observed.sum(), pooled, permutations, generator
    )
    distances = observed.cpu().numpy() / unit
    return GodResult(statistic=float(distances.mean()), pvalue=pvalue, permutations=permutations, distances=distances)


def split_by_ks(series: Tensor, n: int) -> Splitter:
    """One ranking of the pooled values, (series, rows), serves every split."""
    total, ks_gaps = series.shape[1], kernels_for(series).ks_gaps
    below, upto = SortedBank(series).rank(series)

    def gaps(orders: Tensor) -> Tensor:
        groups = smaller_group(orders, n)
        return in_steps(
            lambda some: ks_gaps(below[:, some], upto[:, some], total).T, groups, len(series) * groups.shape[1]
        )

    return gaps, n * (total - n)


def _split_by_cvm(series: Tensor, n: int) -> Splitter:
    total = series.shape[1]
    below, upto = SortedBank(series).rank(series)
    pooled_ties = ((upto - below).double().square() - 1).sum(1, keepdim=True)

    def distances(groups: Tensor) -> Tensor:
        m, low, high = (
            groups.shape[1],
            sort_last(below[:, groups].contiguous()),
            sort_last(upto[:, groups].contiguous()),
        )
        before, through = (torch.searchsorted(low, low, right=right, out_int32=True) for right in (False, True))
        own, pooled = (through - before).double(), (high - low).double()
        rest = pooled - own
        rest_ties = pooled_ties - ((pooled**3 - pooled - rest**3 + rest) / own).sum(-1)
        ties = (m * (own.square() - 1).sum(-1) + (total - m) * rest_ties) / 12
        return cramer_von_mises(low - before, high - through, total - m, ties).T

    return lambda orders: in_steps(distances, smaller_group(orders, n), 4 * len(series) * min(n, total - n)), 1


def _split_by_js(series: Tensor, n: int) -> Splitter:
    bank, m = SortedBank(series), series.shape[1] - n

    def distances(groups: Tensor) -> Tensor:
        return jensen_shannon(series[:, groups], lambda edges, own: (bank.count_below(edges) - own).double() / n).T

    return lambda orders: in_steps(distances, orders[:, n:], len(series) * (m + 100)), 1


_SPLITTERS = {"ks": split_by_ks, "cvm": _split_by_cvm, "js": _split_by_js}


def _check_distance(distance: str) -> None:
    if distance not in _SPLITTERS:
        raise BadInput(f"distance must be one of {', '.join(_SPLITTERS)}, not {distance!r}")


def _axes(directions: int | Sample, rows: Tensor, rng: np.random.Generator) -> Tensor:
    if isinstance(directions, Real):
        return random_directions(
            directions,
            rows.shape[1],
            rng,
        ).to(rows.device)
    axes = as_matrix(directions, "directions")
    if axes.shape[1] != rows.shape[1]:
        raise BadInput(f"directions must have shape (k, {rows.shape[1]}), not {tuple(axes.shape)}")
    if not axes.any(1).all():
        raise BadInput("one of the directions is zero")
    return axes.to(rows.device)


def _project(rows: Tensor, axes: Tensor) -> Tensor:
    """(k, rows). Equal rows are projected once: a matrix product may round them apart, and break their tie."""
    if len(rows[:, 0].unique()) == len(rows):
        projected = axes @ rows.T
    else:
        distinct, position = rows.unique(dim=0, return_inverse=True)
        projected = (axes @ distinct.T)[:, position]
    if not (2 * projected).isfinite().all():
        raise BadInput("the values are so large that their projections overflow; rescale them")
    return projected
