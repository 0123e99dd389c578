"""Compute distances between a sample, along the last axis, and a distribution. The two-sample KS is in `ranks`."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.special import ndtr, xlogy

from latentwatch.stats.ranks import sort_last

_JS_BINS = 20


def _middles(like: Tensor) -> Tensor:
    """Return (2i − 1) / 2m, which is the middle of each step of an empirical distribution function."""
    return (torch.arange(like.shape[-1], dtype=like.dtype, device=like.device) + 0.5) / like.shape[-1]


def normal_ks(values: Tensor) -> Tensor:
    """Return the Kolmogorov–Smirnov distance from each sample to N(0, 1)."""
    return (ndtr(sort_last(values)) - _middles(values)).abs_().amax(-1) + 0.5 / values.shape[-1]


def normal_cvm(values: Tensor) -> Tensor:
    """Return the Cramér–von Mises statistic of each sample against N(0, 1)."""
    return (ndtr(sort_last(values)) - _middles(values)).square_().sum(-1) + 1 / (12 * values.shape[-1])


def normal_js(values: Tensor) -> Tensor:
    """Return the Jensen–Shannon divergence between each sample and N(0, 1), in nats."""
    return jensen_shannon(values, lambda edges, _: ndtr(edges))


def cramer_von_mises(below: Tensor, upto: Tensor, n: int, ties: Tensor | float = 0) -> Tensor:
    """Return Anderson's two-sample statistic from the ranks of m values in a bank, without a pass over the bank.

    Args:
        below: How many of the bank's values are below each value.
        upto: How many of the bank's values are not above each value.
        n: The size of the bank.
        ties: The correction for midranks. Each group of t equal values on one side adds (t³ − t) / 12, times the size
            of that side.
    """
    m = below.shape[-1]
    own = (below + upto).double().square().sum(-1) / 4
    # A bank value's rank grows by a half at each of these edges.
    edges = sort_last(torch.cat([below, upto], -1)).double()
    bank = ((n - edges) * _middles(edges)).sum(-1) * m
    return (m * own + n * bank + ties) / (m * n * (m + n)) - (4 * m * n - 1) / (6 * (m + n))


def jensen_shannon(values: Tensor, share_below: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Return the Jensen–Shannon divergence in nats, over 20 equal bins that span the sample.

    Args:
        values: The samples, along the last axis. The two outer bins extend to infinity.
        share_below: A function that returns the other distribution's mass below each edge. It is given the edges, and
            how many of the sample's values are below each.
    """
    ordered = sort_last(values.contiguous())
    low, high = ordered[..., :1], ordered[..., -1:]
    edges = low + (high - low) / _JS_BINS * torch.arange(1, _JS_BINS, device=values.device)
    counts = torch.searchsorted(ordered, edges)
    below = counts.to(low) / values.shape[-1], share_below(edges, counts).to(low)
    p, q = (shares.diff(prepend=torch.zeros_like(low), append=torch.ones_like(low)) for shares in below)
    mixed = (p + q) / 2
    return ((xlogy(p, p) + xlogy(q, q)) / 2 - xlogy(mixed, mixed)).sum(-1).clamp_min(0)


NORMAL_DISTANCES = {"ks": normal_ks, "cvm": normal_cvm, "js": normal_js}
