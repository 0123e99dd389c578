"""Offer ddKS as a differentiable loss."""

import math

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from latentwatch.core.errors import BadInput, TooLarge
from latentwatch.stats.samples import CHUNK_CELLS, pool

MAX_COLUMNS = 12


def soft_ddks(x: Tensor, y: Tensor, *, sharpness: float = 10.0, temperature: float = 0.1) -> Tensor:
    """Compute a differentiable form of ddKS (Hagen et al., 2020). It is 0 for equal samples.

    A row is above a centre to the degree (1 + tanh(sharpness × difference)) / 2, and a log-mean-exp replaces the
    largest gap. As `sharpness` grows and `temperature` falls, the result tends to that of `ddks`.

    Args:
        x: A float tensor of shape (n, d), with at most 12 columns. Standardise the columns first.
        y: A float tensor of shape (m, d).
        sharpness: The steepness of the comparison. Lower it while the samples are far apart.
        temperature: The temperature of the log-mean-exp.

    Returns:
        A scalar tensor, with a gradient for each sample that requires one.
    """
    if not (sharpness > 0 and temperature > 0):
        raise BadInput(f"sharpness and temperature must be above 0, not {sharpness} and {temperature}")
    pooled, _ = pool(x, y)
    if (width := pooled.shape[1]) > MAX_COLUMNS:
        raise TooLarge(f"soft_ddks takes at most {MAX_COLUMNS} columns, not {width}; sum it over small sets of them")
    # The pool is checked, but carries no gradient.
    halves = [
        own.reshape(-1, width) if getattr(own, "requires_grad", False) else plain
        for own, plain in zip((x, y), pooled.tensor_split([len(x)]), strict=True)
    ]
    # The work is done on the device, and in the precision, of the first sample that has a gradient.
    leading = next((half for half in halves if half.requires_grad), pooled)
    points = torch.cat([half.to(leading) for half in halves])
    weights = torch.cat([points.new_full((len(x),), 1 / len(x)), points.new_full((len(y),), -1 / len(y))])

    def soft_largest(centres: Tensor) -> Tensor:
        steps = points - centres[:, None]
        above = torch.where(steps == 0, 1, torch.sigmoid(2 * sharpness * steps))
        # An orthant is a pair of half-orthants, so one matrix product counts all of them.
        first, second = (_memberships(half) for half in above.tensor_split(2, 2))
        gaps = (first * weights[:, None]).mT @ second / temperature
        return torch.stack([gaps, -gaps]).flatten().logsumexp(0)

    chunks = points.split(max(1, CHUNK_CELLS // len(points) >> (width + 1) // 2))
    # Several chunks are computed again in the backward pass, so that memory stays linear in the rows.
    parts = [checkpoint(soft_largest, c, use_reentrant=False) if len(chunks) > 1 else soft_largest(c) for c in chunks]
    return temperature * (torch.stack(parts).logsumexp(0) - math.log(2 * len(points) << width))


def _memberships(above: Tensor) -> Tensor:
    """Turn the degrees of being above on k axes, of shape (centres, points, k), into those of the 2^k orthants."""
    shares = above.new_ones((*above.shape[:2], 1))
    for bit in above.unbind(2):
        shares = torch.cat([shares * (1 - bit[..., None]), shares * bit[..., None]], 2)
    return shares
