"""Detect a change in the mix of customers or sources, by the shares of the reference's clusters.

The constants were chosen by trial on the tuning sets of benchmarks/power.py. Clusters that overlap needed far fewer
rows than clusters with hard borders, because a group of customers seldom fills exactly one cluster.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from scipy.cluster.vq import kmeans
from torch import Tensor

from latentwatch.detection.detectors.base import FitContext, Statistic, StatisticGroup
from latentwatch.detection.detectors.builtin.terms import score_terms
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.stored import stored

_CLUSTERS, _ROWS_PER_CLUSTER, _MOST_FITTED_ROWS = 32, 8, 8192
_SOFTNESS = 0.3  # The temperature of the memberships, as a share of how much nearer a row's nearest centre is.
_LEAST_VARIANCE = 1e-3

# A change of mix cannot be seen in a few rows, whereas most other faults are plain in many. So the group's fusion
# offset grows by this much each time that the window doubles, between these two sizes.
_OFFSET_PER_DOUBLING, _SMALL_WINDOW, _LARGE_WINDOW = 0.4, 8, 512
_OFFSET_WHEN_SMALL = -0.8


@dataclass(frozen=True)
class Clusters(Statistic):
    """Measure the distance between the shares of the clusters in a window and in the bank.

    Attributes:
        weight: The matrix that turns a row's position into the logits of its memberships, with shape (clusters, terms).
        bias: The constant of those logits, with shape (clusters, 1).
        shares: The mean memberships of the bank's rows, with shape (clusters, 1).
        spread: A scalar: the root mean square distance of those rows' memberships from `shares`.
    """

    stored_as = "Clusters"
    weight: Tensor = stored("weight")
    bias: Tensor = stored("bias")
    shares: Tensor = stored("shares")
    spread: Tensor = stored("spread")

    @classmethod
    def supports(cls, preprocessor: Preprocessor) -> bool:
        return len(preprocessor.names) > 1

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        chosen = torch.from_numpy(context.rng.permutation(len(context.training))[:_MOST_FITTED_ROWS])
        points = _positions(context.preprocessor, context.training).T[chosen]
        on_host = points.cpu().numpy()
        count = max(2, min(_CLUSTERS, len(points) // _ROWS_PER_CLUSTER))
        centres = torch.from_numpy(kmeans(on_host, on_host[:count], thresh=1e-3)[0]).to(points)
        squared = torch.cdist(points, centres).square()
        temperature = (_SOFTNESS * (squared.mean(1) - squared.amin(1)).mean()).clamp_min(_LEAST_VARIANCE)
        weight, bias = 2 * centres / temperature, -centres.square().sum(1, keepdim=True) / temperature
        blank = cls(context.preprocessor, weight, bias, torch.empty(0), torch.empty(0))
        (bank,) = blank.row_features(context.bank, context.bank_latents)
        spread = bank.var(1).sum().clamp_min(_LEAST_VARIANCE).sqrt()
        return replace(blank, shares=bank.mean(1, keepdim=True), spread=spread)

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return (torch.addmm(self.bias, self.weight, _positions(self.preprocessor, rows)).softmax(0),)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        distance = (features[0].mean(-1) - self.shares).square().sum(0, keepdim=True).sqrt() / self.spread
        return [StatisticGroup(distance, least_spread=0.1, fusion_offset=self._fusion_offset(features[0].shape[-1]))]

    def _fusion_offset(self, rows: int) -> float:
        if self.preprocessor.autocorrelated:  # The mix of healthy windows varies with the hour and the weather.
            return 0.0
        doublings = math.log2(min(max(rows, _SMALL_WINDOW), _LARGE_WINDOW) / _SMALL_WINDOW)
        return _OFFSET_WHEN_SMALL + _OFFSET_PER_DOUBLING * doublings


def _positions(preprocessor: Preprocessor, rows: PreparedRows) -> Tensor:
    """Return the terms, squeezed to between −1 and 1 so that the clusters divide the usual rows and not the tails."""
    return score_terms(preprocessor, rows).mul_(1.5).tanh_()
