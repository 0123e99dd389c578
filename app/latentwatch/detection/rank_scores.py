"""Ranks as scores, and averages of scores as amplitudes.

An amplitude is the root of twice the log-likelihood ratio per row. For a shift in a Gaussian mean that is the
shift in standard deviations; for any kind of change, amplitude × √rows has a roughly Gaussian tail under the
null, so unlike kinds can be compared.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from latentwatch.stats.ranks import SortedBank

_RARE_NATS = 4.5  # about one row in a hundred


class RankedBank(SortedBank):
    """Turns values into scores whose law under the null is known, however heavy their own tails are."""

    def __init__(self, values: Tensor) -> None:
        super().__init__(values)
        self._values = values
        # The sum of a value's two ranks is odd if it is in the bank, where it is one of n, and even if it falls
        # in one of the n + 1 gaps. Placing each accordingly gives fresh rows the same law as the bank's own.
        doubled = torch.arange(2 * self.size + 1, dtype=torch.float64, device=values.device)
        position = (doubled // 2 + 0.5) / (self.size + 1 - doubled % 2)
        self._normal, self._surprise = torch.special.ndtri(position).float(), -(-position).log1p().float()

    def rank_outside(self, values: Tensor, blocks: np.ndarray) -> tuple[Tensor, Tensor]:
        """Rank some of the bank's own values as if their block were fresh, and stretch the ranks to the bank's size.

        A run of fresh rows can lie wholly beyond the bank, which a run of the bank's rows cannot. `blocks` numbers
        each value's block, in order.
        """
        below, upto = (ranks.clone() for ranks in self.rank(values))
        for start, count in zip(*np.unique(blocks, return_index=True, return_counts=True)[1:], strict=True):
            block = slice(start, start + count)
            own = values[:, block].contiguous()
            for ranks, inside in zip((below, upto), SortedBank(own).rank(own), strict=True):
                ranks[:, block] = ((ranks[:, block] - inside).double() * self.size / (self.size - count)).round()
        return below, upto

    def normal_scores(self, below: Tensor, upto: Tensor) -> Tensor:
        return _look_up(self._normal, below, upto)

    def neg_log_p(self, values: Tensor) -> Tensor:
        """−log of the share of the bank that is larger, counting ties by half: about Exp(1) under the null."""
        return _look_up(self._surprise, *self.rank(values))

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        scores = self.normal_scores(*self.rank(self._values))
        return scores.mean(1, keepdim=True), scores.square().mean(1, keepdim=True)

    def shift(self, scores: Tensor) -> Tensor:
        """(series, windows): how far the mean of each window's normal scores has moved."""
        mean, square = self._moments
        # A heavily tied series has a small variance, but jumps far when it moves at all.
        return (scores.mean(-1) - mean).abs() / (square - mean**2).clamp_min(0.4).sqrt()

    def stretch(self, mean_square: Tensor) -> Tensor:
        """(series, windows): how far the mean square of the scores has grown; negative where it has shrunk."""
        square = self._moments[1]
        lacking = (1 - square).clamp_min(0.01)
        ratio = (mean_square + lacking) / (square + lacking)
        return (ratio - 1).sign() * (ratio - 1 - ratio.log()).clamp_min(0).sqrt()


def _look_up(table: Tensor, below: Tensor, upto: Tensor) -> Tensor:
    return table.index_select(0, (below + upto).view(-1)).view(below.shape)


def broad_excess(neg_log_p: Tensor, average: Callable[[Tensor], Tensor]) -> Tensor:
    """Many rows that are somewhat unusual."""
    mean = average(neg_log_p).clamp_min(0.05)
    return (mean - 1).sign() * (2 * (mean - 1 - mean.log())).clamp_min(0).sqrt()


def rare_excess(neg_log_p: Tensor) -> Tensor:
    """A few rows that are very unusual."""
    beyond = (neg_log_p - _RARE_NATS).clamp_min(0).mean(-1)
    return 2**0.5 * (beyond.sqrt() - math.exp(-_RARE_NATS / 2)).clamp_min(0)
