"""Detect rows that are unlikely under the flow, or far from their nearest neighbours."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.matmul import dense
from latentwatch.compute.programs import is_recording
from latentwatch.detection.detectors.base import FitContext, Statistic, StatisticGroup
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.rank_scores import RankedBank, broad_excess, rare_excess
from latentwatch.detection.preprocessing.stored import stored


@dataclass(frozen=True)
class Novelty(Statistic):
    """Rank each row's loss under the flow, and its distances to the nearest anchors, in the bank.

    Attributes:
        column_anchors: Some training rows, as normal scores.
        latent_anchors: Some training rows, as latents.
        bank: The loss and the two distances of the bank's rows, with shape (3, bank rows).
    """

    stored_as = "Novelty"
    column_anchors: Tensor = stored("column_anchors")
    latent_anchors: Tensor = stored("latent_anchors")
    bank: Tensor = stored("bank")

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        column_anchors = choose_anchors(context.training.scores.T, context.rng)
        latent_anchors = choose_anchors(context.training_latents.values, context.rng)
        blank = cls(context.preprocessor, column_anchors, latent_anchors, torch.empty(0))
        return replace(blank, bank=blank._distances(context.bank, context.bank_latents))

    @cached_property
    def _ranked(self) -> RankedBank:
        return RankedBank(self.bank, terms=self.column_anchors.shape[1])

    @cached_property
    def _anchors(self) -> tuple["Anchors", "Anchors"]:
        return Anchors(self.column_anchors), Anchors(self.latent_anchors)

    def _distances(self, rows: PreparedRows, latents: Latents) -> Tensor:
        by_column, by_latent = self._anchors
        neighbours = by_column.nearest(rows.scores.T), by_latent.nearest(latents.values)
        return torch.stack([latents.loss, *neighbours]).float()

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return (self._ranked.neg_log_p(self._distances(rows, latents)),)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        fusion_offset = self.preprocessor.kind.novelty_fusion_offset
        return [StatisticGroup(novelty_effect_sizes(self.preprocessor, features[0]), fusion_offset=fusion_offset)]

    def outlier_score(self, *features: Tensor) -> Tensor:
        return features[0].mean(0)


def novelty_effect_sizes(preprocessor: Preprocessor, neg_log_p: Tensor) -> Tensor:
    """Return effect sizes for many rows that are somewhat unusual, and for a few that are very unusual.

    Autocorrelated rows get only the first: there a few very unusual rows are one burst, and healthy traffic has those.
    """
    broad = broad_excess(neg_log_p, preprocessor.winsorized_mean)

    return broad if preprocessor.autocorrelated else torch.cat([broad, rare_excess(neg_log_p)])


def choose_anchors(points: Tensor, rng: np.random.Generator) -> Tensor:
    """Draw the points to measure distances from. Wide rows get fewer, since each costs more and adds less."""
    count = min(1024, max(256, 16_384 // points.shape[1]))
    return points[torch.from_numpy(rng.permutation(len(points))[:count])]


class Anchors:
    """Points that are prepared for measuring distances to them. For one row, preparing costs more than measuring."""

    def __init__(self, anchors: Tensor) -> None:
        self._doubled, self._lengths = -2 * anchors, anchors.square().sum(1)
        self._step = 512 if anchors.is_cpu else 1 << 17

    def nearest(self, points: Tensor) -> Tensor:
        """Return the squared distance from each point to its nearest anchor."""
        if points.shape[0] <= self._step or is_recording():  # A program never stores the whole product.
            closest = dense(points, self._doubled, self._lengths).amin(1)
        else:  # Fill the result in place, since small results between the large products would fragment the heap.
            closest = points.new_empty(len(points))
            for some, least in zip(points.split(self._step), closest.split(self._step), strict=True):
                torch.amin(dense(some, self._doubled, self._lengths), 1, out=least)
        return closest + torch.linalg.vecdot(points, points)
