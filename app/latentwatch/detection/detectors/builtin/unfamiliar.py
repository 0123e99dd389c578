"""Detect texts or photos that lie further from the reference than its own do, and groups of them that grow."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.detection.content.kind import ContentInput
from latentwatch.detection.detectors.base import ColumnAttribution, FitContext, Statistic, StatisticGroup
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.rank_scores import rare_excess
from latentwatch.detection.preprocessing.stored import stored

# The `fusion_offset` of the mean distance, of a few large distances, and of a group's growth, if nothing but encoded
# columns is monitored. They were chosen by trial on CIFAR-10 and Banking77. Beside other columns they are halved.
_OFFSETS = 2.0, 1.0, 1.5


@dataclass(frozen=True)
class Unfamiliar(Statistic):
    """Test the distance and the group of each encoded column, in the one direction in which a fault moves them.

    Attributes:
        shares: The reference's share of each code of each column of groups, with shape (columns, codes).
    """

    stored_as = "Unfamiliar"
    against_all_rows = True
    shares: Tensor = stored("shares")

    @classmethod
    def supports(cls, preprocessor: Preprocessor) -> bool:
        return isinstance(preprocessor.kind, ContentInput) and bool(preprocessor.kind.distance_columns)

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        blank = cls(context.preprocessor, torch.empty(0))
        codes = torch.cat([context.training.codes, context.bank.codes], 1)[blank._groups]
        levels = max(context.preprocessor.category_codes[j].levels for j in blank._groups)
        counts = torch.stack([torch.bincount(column, minlength=levels) for column in codes])
        return cls(context.preprocessor, (counts + 1) / (codes.shape[1] + levels))

    @cached_property
    def _kind(self) -> ContentInput:
        assert isinstance(self.preprocessor.kind, ContentInput)
        return self.preprocessor.kind

    @cached_property
    def _groups(self) -> list[int]:
        return [position - self.preprocessor.numeric for position in self._kind.group_columns]

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return rows.scores[self._kind.distance_columns], rows.codes[self._groups]

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        scores, codes = features
        broad, rare, growth = (offset if self._kind.is_only_encoded else offset / 2 for offset in _OFFSETS)
        of_distance = ColumnAttribution("shape", np.array(self._kind.distance_columns))
        groups = [StatisticGroup(self.preprocessor.winsorized_mean(scores), of_distance, fusion_offset=broad)]
        if self.preprocessor.autocorrelated:  # Healthy traffic then has bursts of unusual rows, and of one topic.
            return groups
        observed = scores.new_zeros((*codes.shape[:2], self.shares.shape[1]))
        observed.scatter_add_(2, codes, torch.full_like(scores, 1 / codes.shape[2]))
        expected = self.shares[:, None]
        nats = torch.xlogy(observed, observed / expected) + torch.xlogy(
            (1 - observed).clamp_min(0), (1 - observed).clamp_min(0) / (1 - expected)
        )
        grown = (2 * (nats * (observed > expected)).amax(2)).clamp_min(0).sqrt()
        return [
            *groups,
            StatisticGroup(rare_excess(-torch.special.log_ndtr(-scores)), of_distance, fusion_offset=rare),
            StatisticGroup(grown, ColumnAttribution("share", np.array(self._kind.group_columns)), fusion_offset=growth),
        ]
