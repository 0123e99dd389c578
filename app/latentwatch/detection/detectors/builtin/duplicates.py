"""A feed that is stuck on one row, and a column that is filled with one new value."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.kernels import kernels_for
from latentwatch.detection.detectors.base import ColumnAttribution, FitContext, Statistic, StatisticGroup
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.stored import stored

_FREE_COPIES = 2  # a retry or two is no fault


@dataclass(frozen=True)
class Duplicates(Statistic):
    stored_as = "Repeats"
    usual: Tensor = stored("usual")  # the share of the bank's most frequent row
    against_all_rows: ClassVar[bool] = True
    counts_events: ClassVar[bool] = True

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        return cls(context.preprocessor, most_repeated(context.bank.hashes) / len(context.bank))

    def _keys(self, rows: PreparedRows, is_new: Tensor) -> tuple[Tensor, ...]:
        """NaN equals nothing, so it stands for the values that do not count."""
        numeric = self.preprocessor.numeric
        new_values = rows.values[:numeric].masked_fill(~is_new[:numeric] | rows.missing, torch.nan)
        return rows.hashes[None], new_values

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return self._keys(rows, rows.below == rows.upto)

    def bank_row_features(self, rows: PreparedRows, latents: Latents, blocks: np.ndarray) -> tuple[Tensor, ...]:
        """A value is as good as new if no other stretch has it: so is a customer's own, during their burst."""
        ranks = self.preprocessor.ranked.rank(self.preprocessor.scaling.values)[0].long()
        numbered = torch.from_numpy(np.abs(blocks)).to(ranks.device).expand_as(ranks)
        first, last = (ranks.scatter_reduce(1, ranks, numbered, end, include_self=False) for end in ("amin", "amax"))
        return self._keys(rows, (first == last).gather(1, self.preprocessor.ranked.rank(rows.values)[0].long()))

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        def effect_sizes(keys: Tensor, usual: Tensor | float) -> Tensor:
            return 2.5 * ((most_repeated(keys) - _FREE_COPIES) / keys.shape[-1] - usual).clamp_min(0)

        return [
            StatisticGroup("repeats", effect_sizes(features[0], self.usual), least_spread=1),
            StatisticGroup(
                "filled",
                effect_sizes(features[1], 0),
                ColumnAttribution("shape", np.arange(self.preprocessor.numeric)),
                least_spread=1,
            ),
        ]


def most_repeated(keys: Tensor) -> Tensor:
    return kernels_for(keys).most_repeated(keys)
