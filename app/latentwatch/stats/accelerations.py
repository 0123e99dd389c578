"""Cheaper relatives of ddKS: on voxels, on distances from corners, and on small subspaces.

Each is a statistic in its own right, not a bound on ddKS, and none depends on the columns' units.
"""

import numpy as np
import torch
from torch import Tensor

from latentwatch.core.errors import BadInput, TooLarge
from latentwatch.stats.orthants import largest_gaps, signed_weights, weighted_gaps
from latentwatch.stats.projections import split_by_ks
from latentwatch.stats.samples import Result, Sample, Seed, check_count, permutation_test, pool

VOXELS = 10
SUBSPACE_WIDTH = 3

_MAX_DISTANCES = 1 << 28


def vdks(x: Sample, y: Sample, *, voxels: int = VOXELS, permutations: int = 199, rng: Seed = None) -> Result:
    """ddKS of the rows' cells, with `voxels` to a side of the pooled bounding box. Its cost grows with the cells."""
    check_count("voxels", voxels)
    pooled, n = pool(x, y)
    cells, cell_of = to_voxels(in_unit_box(pooled), voxels).unique(dim=0, return_inverse=True)

    def gaps(orders: Tensor) -> Tensor:
        weights = orders.new_zeros((len(orders), len(cells))).index_add_(1, cell_of, signed_weights(orders, n))
        return weighted_gaps(cells, cells, weights).amax(1)

    return permutation_test(gaps, pooled, permutations, rng, n * (len(pooled) - n))


def rdks(x: Sample, y: Sample, *, corners: str = "near", permutations: int = 199, rng: Seed = None) -> Result:
    """The largest KS distance between the rows' distances from a corner of the pooled box, scaled to unit sides.

    `corners` is "near", for the lowest one and its d neighbours, or "all" 2^d.
    """
    if corners not in ("near", "all"):
        raise BadInput(f"corners must be 'near' or 'all', not {corners!r}")
    pooled, n = pool(x, y)
    unit = in_unit_box(pooled)
    if corners == "all" and len(pooled) << pooled.shape[1] > _MAX_DISTANCES:
        raise TooLarge(f"{pooled.shape[1]} columns have too many corners for {len(pooled):,} rows; use corners='near'")
    gaps, scale = split_by_ks(from_near_corners(unit) if corners == "near" else _from_all_corners(unit), n)
    return permutation_test(lambda orders: gaps(orders).amax(1), pooled, permutations, rng, scale)


def subspace_ddks(
    x: Sample, y: Sample, *, width: int = SUBSPACE_WIDTH, permutations: int = 199, rng: Seed = None
) -> Result:
    """The mean of ddKS over random sets of `width` columns that cover them all.

    In many dimensions most rows have an orthant to themselves, and ddKS on all columns misses a broad shift.
    """
    check_count("width", width)
    pooled, n = pool(x, y)
    generator = np.random.default_rng(rng)
    spaces = [pooled[:, columns] for columns in covering_sets(pooled.shape[1], width, generator)]

    def gaps(orders: Tensor) -> Tensor:
        return torch.stack([largest_gaps(space, n, orders).amax(0) for space in spaces]).sum(0)

    return permutation_test(gaps, pooled, permutations, generator, len(spaces) * n * (len(pooled) - n))


def covering_sets(columns: int, width: int, rng: np.random.Generator) -> np.ndarray:
    return np.resize(rng.permutation(columns), (-(-columns // width), min(width, columns)))


def in_unit_box(rows: Tensor, box: Tensor | None = None) -> Tensor:
    """Scaled by the extremes of `box`, or by their own. Both are (..., rows, d). A constant column gives 0."""
    low, high = (
        end / 2 for end in (rows if box is None else box).aminmax(dim=-2, keepdim=True)
    )  # halves never overflow
    return (rows / 2 - low) / torch.where(high > low, high - low, 1)


def to_voxels(unit: Tensor, voxels: int) -> Tensor:
    return (unit * voxels).floor().clamp(0, voxels - 1)


def from_near_corners(unit: Tensor) -> Tensor:
    """(d + 1, rows): squared distances, whose ranks are those of the distances."""
    squares = unit.square().sum(1)[None]
    return _with_ties_restored(torch.cat([squares, squares + 1 - 2 * unit.T]))


def _from_all_corners(unit: Tensor) -> Tensor:
    squares = unit.new_zeros((1, len(unit)))
    for column in unit.T:
        squares = torch.cat([squares + column.square(), squares + (1 - column).square()])
    return _with_ties_restored(squares)


def _with_ties_restored(squares: Tensor) -> Tensor:
    """Points of a lattice are often equally far from a corner, and rounding must not tell them apart."""
    return (squares * 2**36).round()
