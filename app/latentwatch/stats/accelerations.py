"""Offer cheaper relatives of ddKS: on voxels, on distances from corners, and on small subspaces.

Each is a statistic in its own right and not a bound on ddKS. None depends on the columns' units.
"""

import numpy as np
import torch
from torch import Tensor

from latentwatch.core.errors import BadInput, TooLarge
from latentwatch.stats.orthants import largest_gaps, signed_weights, weighted_gaps
from latentwatch.stats.projections import split_by_ks
from latentwatch.stats.pvalues import Result, permutation_test
from latentwatch.stats.samples import Sample, Seed, check_count, pool

VOXELS = 10
SUBSPACE_WIDTH = 3

_MAX_DISTANCES = 1 << 28


def vdks(x: Sample, y: Sample, *, voxels: int = VOXELS, permutations: int = 199, rng: Seed = None) -> Result:
    """Compute ddKS on the voxels that the rows fall in. This is vdKS of Hagen et al. (2021).

    Args:
        x: The reference, with shape (n, d).
        y: The sample to test, with shape (m, d).
        voxels: The number of voxels along each side of the pooled bounding box. The cost grows with the occupied ones.
        permutations: The number of random permutations for the p-value. With 0, no p-value is computed.
        rng: A seed or a NumPy generator.

    Returns:
        The largest gap, and its p-value.
    """
    check_count("voxels", voxels)
    pooled, n = pool(x, y)
    cells, cell_of = to_voxels(in_unit_box(pooled), voxels).unique(dim=0, return_inverse=True)

    def gaps(orders: Tensor) -> Tensor:
        weights = orders.new_zeros((len(orders), len(cells))).index_add_(1, cell_of, signed_weights(orders, n))
        return weighted_gaps(cells, cells, weights).amax(1)

    return permutation_test(gaps, pooled, permutations, rng, n * (len(pooled) - n))


def rdks(x: Sample, y: Sample, *, corners: str = "near", permutations: int = 199, rng: Seed = None) -> Result:
    """Compare the rows' distances from corners of their bounding box by KS. This is rdKS of Hagen et al. (2021).

    Args:
        x: The reference, with shape (n, d).
        y: The sample to test, with shape (m, d).
        corners: "near" for the lowest corner and its d neighbours, or "all" for all 2^d. The box is that of the pooled
            rows, scaled to sides of length 1.
        permutations: The number of random permutations for the p-value. With 0, no p-value is computed.
        rng: A seed or a NumPy generator.

    Returns:
        The largest KS distance of any corner, and its p-value.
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
    """Take the mean of ddKS (Hagen et al., 2020) over random sets of columns that together cover all columns.

    In many dimensions most rows have an orthant to themselves, so ddKS on all columns misses a broad shift.

    Args:
        x: The reference, with shape (n, d).
        y: The sample to test, with shape (m, d).
        width: The number of columns in each set.
        permutations: The number of random permutations for the p-value. With 0, no p-value is computed.
        rng: A seed or a NumPy generator.

    Returns:
        The mean of the largest gaps, and its p-value.
    """
    check_count("width", width)
    pooled, n = pool(x, y)
    generator = np.random.default_rng(rng)
    spaces = [pooled[:, columns] for columns in covering_sets(pooled.shape[1], width, generator)]

    def gaps(orders: Tensor) -> Tensor:
        return torch.stack([largest_gaps(space, n, orders).amax(0) for space in spaces]).sum(0)

    return permutation_test(gaps, pooled, permutations, generator, len(spaces) * n * (len(pooled) - n))


def covering_sets(columns: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Return random sets of `width` column numbers, one set to a row, that together hold every column."""
    return np.resize(rng.permutation(columns), (-(-columns // width), min(width, columns)))


def in_unit_box(rows: Tensor, box: Tensor | None = None) -> Tensor:
    """Scale rows by the extremes of `box`, or by their own. Both have shape (..., rows, d).

    A constant column gives 0. The values are halved first, so that their differences cannot overflow.
    """
    low, high = (end / 2 for end in (rows if box is None else box).aminmax(dim=-2, keepdim=True))
    return (rows / 2 - low) / torch.where(high > low, high - low, 1)


def to_voxels(unit: Tensor, voxels: int) -> Tensor:
    """Return the voxel of each point of the unit box, which has `voxels` of them along each side."""
    return (unit * voxels).floor().clamp(0, voxels - 1)


def from_near_corners(unit: Tensor) -> Tensor:
    """Return the squared distances from the lowest corner and its neighbours, with shape (d + 1, rows)."""
    squares = unit.square().sum(1)[None]
    return _with_ties_restored(torch.cat([squares, squares + 1 - 2 * unit.T]))


def _from_all_corners(unit: Tensor) -> Tensor:
    squares = unit.new_zeros((1, len(unit)))
    for column in unit.T:
        squares = torch.cat([squares + column.square(), squares + (1 - column).square()])
    return _with_ties_restored(squares)


def _with_ties_restored(squares: Tensor) -> Tensor:
    """Round squared distances, so that points of a lattice that are equally far from a corner stay tied."""
    return (squares * 2**36).round()
