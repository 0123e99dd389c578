"""Rows that are unlikely under the flow, or far from their nearest neighbours."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.matmul import dense
from latentwatch.detection.detectors.base import FitContext, Statistic, StatisticGroup
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor
from latentwatch.detection.rank_scores import RankedBank, broad_excess, rare_excess
from latentwatch.detection.stored import stored


@dataclass(frozen=True)
class Novelty(Statistic):
    stored_as = "Novelty"
    column_anchors: Tensor = stored("column_anchors")  # training rows, as normal scores
    latent_anchors: Tensor = stored("latent_anchors")
    bank: Tensor = stored("bank")  # (measures, bank rows)

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        training = context.training
        anchors = (
            choose_anchors(points, context.rng) for points in (training.scores.T, context.training_latents.values)
        )
        blank = cls(context.preprocessor, next(anchors), next(anchors), torch.empty(0))
        return replace(blank, bank=blank._distances(context.bank, context.bank_latents))

    @cached_property
    def _ranked(self) -> RankedBank:
        return RankedBank(self.bank)

    def _distances(self, rows: PreparedRows, latents: Latents) -> Tensor:
        neighbours = nearest(rows.scores.T, self.column_anchors), nearest(latents.values, self.latent_anchors)
        return torch.stack([latents.loss, *neighbours]).float()

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return (self._ranked.neg_log_p(self._distances(rows, latents)),)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        fusion_offset = self.preprocessor.kind.novelty_fusion_offset
        return [
            StatisticGroup("novelty", novelty_effect_sizes(self.preprocessor, features[0]), fusion_offset=fusion_offset)
        ]

    def outlier_score(self, *features: Tensor) -> Tensor:
        return features[0].mean(0)


def novelty_effect_sizes(preprocessor: Preprocessor, neg_log_p: Tensor) -> Tensor:
    broad = broad_excess(neg_log_p, preprocessor.winsorized_mean)

    # Where rows come in bursts, a few very unusual ones are one event, and healthy traffic has those.
    return broad if preprocessor.autocorrelated else torch.cat([broad, rare_excess(neg_log_p)])


def choose_anchors(points: Tensor, rng: np.random.Generator) -> Tensor:
    """Fewer for wide rows, where each costs more and adds less."""
    count = min(1024, max(256, 16_384 // points.shape[1]))
    return points[torch.from_numpy(rng.permutation(len(points))[:count])]


def nearest(points: Tensor, anchors: Tensor) -> Tensor:
    """The squared distance from each point to its nearest anchor."""
    lengths, doubled = anchors.square().sum(1), -2 * anchors
    # Filled in place: small results among the large products would keep their memory from being used again.
    closest, step = points.new_empty(len(points)), 512 if points.is_cpu else 1 << 17
    for some, least in zip(points.split(step), closest.split(step), strict=True):
        torch.amin(dense(some, doubled, lengths), 1, out=least)
    return closest + torch.linalg.vecdot(points, points)
