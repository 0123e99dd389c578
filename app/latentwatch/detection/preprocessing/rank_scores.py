"""Turn ranks into scores, and averages of scores into effect sizes.

An effect size is the square root of twice the log-likelihood ratio per row. For a shift in a Gaussian mean, that is the
shift in standard deviations. For any kind of change, effect size × √rows has a roughly Gaussian tail under the null, so
that different kinds can be compared.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.transfers import true_on_cpu
from latentwatch.stats.ranks import SortedBank, sort_last

_RARE_NATS = 4.5  # About one healthy row in a hundred has a −log p above this. It was chosen by hand.

# A computed value's rounding error was measured at up to 3e-6 for each term, where whitening magnifies it most.
# A tie is spread a hundred times as far, within these limits, and a little further if it is large.
_SPREAD_PER_TERM, _LEAST_SPREAD, _MOST_SPREAD, _RELATIVE_SPREAD = 3e-4, 3e-3, 0.1, 1e-4


class RankedBank(SortedBank):
    """Turn values into scores whose distribution under the null is known, however heavy their own tails are.

    If each value is computed from a row's `terms`, then equal rows may give values that differ by rounding: in another
    batch, on another processor or in another release. Ranks of such values do not jump at a tie of the bank.
    """

    def __init__(self, values: Tensor, *, terms: int = 0) -> None:
        super().__init__(_with_ties_spread(values, terms) if terms else values)
        self._values, self._terms = values, terms
        # The sum of a value's two ranks is odd if it is in the bank, where it is one of n, and even if it falls
        # in one of the n + 1 gaps. Placing each accordingly gives fresh rows the distribution of the bank's own.
        doubled = torch.arange(2 * self.size + 1, dtype=torch.float64, device=values.device)
        position = (doubled // 2 + 0.5) / (self.size + 1 - doubled % 2)
        self._normal, self._neg_log_p = torch.special.ndtri(position).float(), -(-position).log1p().float()

    def rank_outside(self, values: Tensor, blocks: np.ndarray) -> tuple[Tensor, Tensor]:
        """Rank some of the bank's own values as if their block were fresh, and stretch the ranks to the bank's size.

        A run of fresh rows can lie wholly beyond the bank, which a run of the bank's rows cannot. `blocks` numbers
        each value's block, in order.
        """
        below, upto = (ranks.clone() for ranks in self.rank(values))
        for start, count in zip(*np.unique(blocks, return_index=True, return_counts=True)[1:], strict=True):
            block = slice(start, start + count)
            own = values[:, block].contiguous()
            for ranks, inside in zip((below, upto), RankedBank(own, terms=self._terms).rank(own), strict=True):
                ranks[:, block] = ((ranks[:, block] - inside).double() * self.size / (self.size - count)).round()
        return below.clamp_(0, self.size), upto.clamp_(0, self.size)

    def normal_scores(self, below: Tensor, upto: Tensor) -> Tensor:
        """Return the standard normal quantile of each rank. Tied values get the middle of their ranks."""
        return _look_up(self._normal, below, upto)

    def neg_log_p(self, values: Tensor) -> Tensor:
        """Return −log of the share of the bank that is larger, with ties counted by half. Its null is about Exp(1)."""
        return _look_up(self._neg_log_p, *self.rank(values))

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        scores = self.normal_scores(*self.rank(self._values))
        return scores.mean(1, keepdim=True), scores.square().mean(1, keepdim=True)

    def shift(self, scores: Tensor) -> Tensor:
        """Return how far the mean of each window's normal scores has moved, with shape (series, windows)."""
        mean, square = self._moments
        # A heavily tied series has a small variance, but jumps far when it moves at all.
        return (scores.mean(-1) - mean).abs() / (square - mean**2).clamp_min(0.4).sqrt()

    def spread_change(self, mean_square: Tensor) -> Tensor:
        """Return how far the scores' mean square has grown, with shape (series, windows). A fall is negative."""
        square = self._moments[1]
        lacking = (1 - square).clamp_min(0.01)
        ratio = (mean_square + lacking) / (square + lacking)
        return (ratio - 1).sign() * (ratio - 1 - ratio.log()).clamp_min(0).sqrt()


def _with_ties_spread(values: Tensor, terms: int) -> Tensor:
    """Move half of each tie down a little and half of it up, so that any value between them ranks in its middle.

    Each half covers an interval, because another tie may lie just where a single point would be.
    """
    ordered = sort_last(values.contiguous())
    if true_on_cpu((ordered[:, 1:] != ordered[:, :-1]).all()):
        return ordered
    below, upto = SortedBank(ordered).rank(ordered)
    doubled = 2 * torch.arange(values.shape[1], dtype=torch.int32, device=values.device) + 1
    place = (doubled - below - upto) / (upto - below)  # It runs from −1 to 1 along a tie.
    spread = min(max(_SPREAD_PER_TERM * terms, _LEAST_SPREAD), _MOST_SPREAD) + _RELATIVE_SPREAD * ordered.abs()
    return ordered + (place.sign() + place) / 2 * spread


def _look_up(table: Tensor, below: Tensor, upto: Tensor) -> Tensor:
    return table.index_select(0, (below + upto).view(-1)).view(below.shape)


def broad_excess(neg_log_p: Tensor, average: Callable[[Tensor], Tensor]) -> Tensor:
    """Return the effect size of many rows that are somewhat unusual. `average` takes the mean along a window."""
    mean = average(neg_log_p).clamp_min(0.05)
    return (mean - 1).sign() * (2 * (mean - 1 - mean.log())).clamp_min(0).sqrt()


def rare_excess(neg_log_p: Tensor) -> Tensor:
    """Return the effect size of a few rows that are very unusual."""
    beyond = (neg_log_p - _RARE_NATS).clamp_min(0).mean(-1)
    return 2**0.5 * (beyond.sqrt() - math.exp(-_RARE_NATS / 2)).clamp_min(0)
