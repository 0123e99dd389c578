"""Detect a feed that is stuck on one row, and a column that is filled with one new value."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.drawn_rows import DrawnRows
from latentwatch.compute.kernels import kernels_for
from latentwatch.detection.detectors.base import ColumnAttribution, FitContext, Statistic, StatisticGroup
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.preprocessing.stored import stored

_FREE_COPIES = 2  # A retry or two is not a fault.


@dataclass(frozen=True)
class Duplicates(Statistic):
    """Count the most frequent row of a window, and the most frequent new value of each numeric column."""

    stored_as = "Repeats"
    usual: Tensor = stored("usual")  # This is the share of the bank's most frequent row.
    against_all_rows = True
    counts_events = True

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        return cls(context.preprocessor, most_repeated(context.bank.hashes) / len(context.bank))

    def _keys(self, rows: PreparedRows, is_new: Tensor) -> tuple[Tensor, ...]:
        """Return each row's hash and its new values. Other values become NaN, which equals nothing."""
        numeric = self.preprocessor.numeric
        new_values = rows.values[:numeric].masked_fill(~is_new[:numeric] | rows.missing, torch.nan)
        return rows.hashes[None], new_values

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return self._keys(rows, rows.below == rows.upto)

    def bank_row_features(self, rows: PreparedRows, latents: Latents, blocks: np.ndarray) -> tuple[Tensor, ...]:
        """Measure the bank's rows. A value counts as new if no other block has it, such as one customer's own value."""
        ranks = self.preprocessor.ranked.rank(self.preprocessor.scaling.values)[0].long()
        numbered = torch.from_numpy(np.abs(blocks)).to(ranks.device).expand_as(ranks)
        first, last = (ranks.scatter_reduce(1, ranks, numbered, end, include_self=False) for end in ("amin", "amax"))
        return self._keys(rows, (first == last).gather(1, self.preprocessor.ranked.rank(rows.values)[0].long()))

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        def effect_sizes(keys: Tensor, usual: Tensor | float) -> Tensor:
            return 2.5 * ((most_repeated(keys) - _FREE_COPIES) / keys.shape[-1] - usual).clamp_min(0)

        rows, values = effect_sizes(features[0], self.usual), effect_sizes(features[1], 0)
        attribution = ColumnAttribution("shape", np.arange(self.preprocessor.numeric))
        return [StatisticGroup(rows, least_spread=1), StatisticGroup(values, attribution, least_spread=1)]


def most_repeated(keys: Tensor) -> Tensor:
    """Return how often the most frequent key occurs along the last axis."""
    return keys.most_repeated() if isinstance(keys, DrawnRows) else kernels_for(keys).most_repeated(keys)
