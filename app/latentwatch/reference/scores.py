"""Ranks as scores, and averages of scores as amplitudes.

An amplitude is the root of twice the log-likelihood ratio per row. For a shift in a Gaussian mean that is the
shift in standard deviations; for any kind of change, amplitude × √rows has a roughly Gaussian tail under the
null, so unlike kinds can be compared.
"""

import math
from functools import cached_property

import torch
from torch import Tensor

from latentwatch.stats.ranks import SortedBank

_RARE_NATS = 4.5  # about one row in a hundred


class RankedBank(SortedBank):
    """Turns values into scores whose law under the null is known, however heavy their own tails are."""

    def __init__(self, values: Tensor) -> None:
        super().__init__(values)
        self._values = values
        doubled_ranks = torch.arange(2 * self.size + 1, dtype=torch.float64, device=values.device)
        self._normal = torch.special.ndtri((doubled_ranks + 1) / (2 * self.size + 2)).float()

    def normal_scores(self, below: Tensor, upto: Tensor) -> Tensor:
        return self._normal.index_select(0, (below + upto).view(-1)).view(below.shape)

    def surprise(self, values: Tensor) -> Tensor:
        """−log of the share of the bank that is at least as large: Exp(1) or less under the null."""
        return math.log(self.size + 1) - (self.size + 1 - self.rank(values)[0]).float().log()

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        scores = self.normal_scores(*self.rank(self._values))
        return scores.mean(1, keepdim=True), scores.square().mean(1, keepdim=True)

    def shift(self, scores: Tensor) -> Tensor:
        """(series, windows): how far the mean of each window's normal scores has moved."""
        mean, square = self._moments
        # A heavily tied series has a small variance, but jumps far when it moves at all.
        return (scores.mean(-1) - mean).abs() / (square - mean**2).clamp_min(0.4).sqrt()

    def stretch(self, scores: Tensor) -> Tensor:
        """(series, windows): how far their mean square has grown; negative where it has shrunk."""
        square = self._moments[1]
        lacking = (1 - square).clamp_min(0.01)
        ratio = (torch.linalg.vector_norm(scores, dim=-1) ** 2 / scores.shape[-1] + lacking) / (
            square + lacking
        )
        return (ratio - 1).sign() * (ratio - 1 - ratio.log()).clamp_min(0).sqrt()


def broad_excess(surprise: Tensor) -> Tensor:
    """Many rows that are somewhat unusual."""
    mean = surprise.mean(-1).clamp_min(0.05)
    return (mean - 1).sign() * (2 * (mean - 1 - mean.log())).clamp_min(0).sqrt()


def rare_excess(surprise: Tensor) -> Tensor:
    """A few rows that are very unusual."""
    beyond = (surprise - _RARE_NATS).clamp_min(0).mean(-1)
    return 2**0.5 * (beyond.sqrt() - math.exp(-_RARE_NATS / 2)).clamp_min(0)
