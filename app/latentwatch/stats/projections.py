"""Offer GOD1KS and GOD2KS (Jiang et al., 2022), which take the mean of a distance over random projections."""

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
from latentwatch.stats.pvalues import Result, as_given, gaussian_pvalue, in_steps, permutation_pvalue, smaller_group
from latentwatch.stats.ranks import SortedBank, sort_last
from latentwatch.stats.samples import Sample, Seed, as_matrix, check_count, pool

Distance = Literal["ks", "cvm", "js"]
# This is a function and a scale. The function maps orders of shape (count, rows) to each series' distances times that
# scale, with shape (count, series).
Splitter = tuple[Callable[[Tensor], Tensor], float]


@dataclass(frozen=True, slots=True, kw_only=True)
class GodResult(Result):
    """Hold a `Result`, and the `distances` along each direction. The statistic is their mean."""

    distances: np.ndarray


def random_directions(count: int, width: int, rng: np.random.Generator) -> Tensor:
    """Return `count` directions that are uniform on the unit sphere, with shape (count, width)."""
    check_count("the number of projections", count)
    draws = rng.normal(size=(count, width))
    return torch.from_numpy(draws / np.linalg.norm(draws, axis=1, keepdims=True))


def god1ks(
    z: Sample, *, directions: int | Sample = 200, distance: Distance = "ks", permutations: int = 199, rng: Seed = None
) -> GodResult:
    """Compare latents with N(0, I) along random directions. This is GOD1KS of Jiang et al. (2022).

    Args:
        z: The latents, with shape (m, d).
        directions: The number of random directions, or a (k, d) array of directions of any length.
        distance: "ks" for Kolmogorov–Smirnov, "cvm" for Cramér–von Mises, or "js" for Jensen–Shannon.
        permutations: The number of simulated samples of N(0, I) for the p-value. With 0, no p-value is computed.
        rng: A seed or a NumPy generator.

    Returns:
        The mean distance, its p-value, and the distance along each direction.
    """
    _check_distance(distance)
    latents, generator = as_matrix(z, "z"), np.random.default_rng(rng)
    axes = _axes(directions, latents, generator)
    lengths = torch.linalg.vector_norm(axes, dim=1, keepdim=True)

    axes, measure = axes / lengths, NORMAL_DISTANCES[distance]
    distances = measure(_project(latents, axes))
    if permutations and axes.shape[1] > len(axes):  # Only the span of the directions matters.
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
    """Compare two samples along random directions. This is GOD2KS of Jiang et al. (2022), and is exact under ties.

    On rows that have not passed through a flow, it is the paper's test in sample space.

    Args:
        x: The reference, with shape (n, d).
        y: The sample to test, with shape (m, d).
        directions: The number of random directions, or a (k, d) array of directions.
        distance: "ks" for Kolmogorov–Smirnov, "cvm" for Cramér–von Mises, or "js" for Jensen–Shannon, whose bins come
            from y.
        permutations: The number of random permutations for the p-value. With 0, no p-value is computed.
        rng: A seed or a NumPy generator.

    Returns:
        The mean distance, its p-value, and the distance along each direction.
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
    """Return a `Splitter` for the KS distance. One ranking of `series`, of shape (series, rows), serves all orders."""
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
        m = groups.shape[1]
        low, high = (sort_last(ranks[:, groups].contiguous()) for ranks in (below, upto))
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
        return random_directions(directions, rows.shape[1], rng).to(rows.device)
    axes = as_matrix(directions, "directions")
    if axes.shape[1] != rows.shape[1]:
        raise BadInput(f"directions must have shape (k, {rows.shape[1]}), not {tuple(axes.shape)}")
    if not axes.any(1).all():
        raise BadInput("one of the directions is zero")
    return axes.to(rows.device)


def _project(rows: Tensor, axes: Tensor) -> Tensor:
    """Return the projections, with shape (k, rows). Equal rows are projected once, so that rounding keeps them tied."""
    if len(rows[:, 0].unique()) == len(rows):
        projected = axes @ rows.T
    else:
        distinct, position = rows.unique(dim=0, return_inverse=True)
        projected = (axes @ distinct.T)[:, position]
    if not (2 * projected).isfinite().all():
        raise BadInput("the values are so large that their projections overflow; rescale them")
    return projected
