"""Detect a change in how often each category occurs, or a missing value in each column."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.transfers import constant
from latentwatch.detection.detectors.base import ColumnAttribution, FitContext, Statistic, StatisticGroup
from latentwatch.detection.detectors.gross_faults import FAR
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.category_codes import FIRST_COMMON
from latentwatch.detection.preprocessing.stored import stored


@dataclass(frozen=True)
class CategoryFrequencies(Statistic):
    """Compare each share with the bank's, and each categorical column's whole mix, by likelihood ratios.

    There is one component for each numeric column's missing values, and then one for each category code. `counts` holds
    the bank's count of each, and `size` is its number of rows.
    """

    stored_as = "Shares"
    counts: Tensor = stored("counts")
    size: Tensor = stored("size")

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        preprocessor, bank, scaling = context.preprocessor, context.bank, context.preprocessor.scaling
        counts, numeric = _count(preprocessor, bank.missing[:, None], bank.codes[:, None]), slice(preprocessor.numeric)
        # Missing values that all fell outside the bank still belong to the reference.
        anywhere = (scaling.values[numeric] == scaling.missing_sentinel[numeric]).sum(1, keepdim=True)
        in_proportion = anywhere * len(bank) / preprocessor.ranked.size
        counts[numeric] = torch.where(counts[numeric] > 0, counts[numeric], in_proportion)
        return cls(preprocessor, counts, counts.new_tensor(len(bank)))

    @cached_property
    def columns(self) -> np.ndarray:
        """Return the column behind each component."""
        levels = [1] * self.preprocessor.numeric + [encoding.levels for encoding in self.preprocessor.category_codes]
        return np.repeat(np.arange(len(levels)), levels)

    @cached_property
    def _expected(self) -> Tensor:
        return (self.counts + 1) / (self.size + 2)

    @cached_property
    def _unseen(self) -> Tensor:
        return self.counts[:, 0] == 0

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return rows.missing, rows.codes, self._rarest(rows)

    def bank_row_features(self, rows: PreparedRows, latents: Latents, blocks: np.ndarray) -> tuple[Tensor, ...]:
        return self.for_null().row_features(rows, latents)

    def for_null(self) -> Self:
        """Subtract one from every count, so that a row of the bank does not count itself.

        Values that the bank has once then stand for those that it lacks, which are as frequent (Good, 1953).
        """
        return replace(self, counts=(self.counts - 1).clamp_min(0), size=self.size - 1)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        rows = features[0].shape[-1]
        counts = _count(self.preprocessor, *features[:2])
        share = counts / rows
        # A value that never occurs, or always does, in both the bank and the window has not changed.
        expected = torch.where(share == self.counts / self.size, share, self._expected)
        present = torch.xlogy(share, share) - torch.xlogy(share, expected)
        absent = torch.xlogy(1 - share, 1 - share) - torch.xlogy(1 - share, 1 - expected)
        each, attribution = (2 * (present + absent)).clamp_min(0).sqrt(), ColumnAttribution("share", self.columns)
        groups = [StatisticGroup(each, attribution, least_spread=0.6, unseen=self._unseen)]
        if sizes := [encoding.levels for encoding in self.preprocessor.category_codes]:
            numeric = self.preprocessor.numeric
            per_column = (present - share + expected)[numeric:].split(sizes)
            mix = (2 * torch.stack([terms.sum(0) for terms in per_column])).clamp_min(0).sqrt()
            groups.append(StatisticGroup(mix, ColumnAttribution("share", numeric + np.arange(len(mix)))))
        return groups

    def _rarest(self, rows: PreparedRows) -> Tensor:
        """Return, with shape (1, rows), the bank's count of each row's rarest code or missing value."""
        missing, codes, counts = rows.missing, rows.codes, self.counts
        starts = np.searchsorted(self.columns, np.arange(self.preprocessor.numeric, len(self.preprocessor.names)))
        coded = counts[:, 0][codes + constant(tuple(starts.tolist()), codes.device)[:, None]]
        # A common value that the bank lacks was still seen, in training.
        coded = torch.where(codes >= FIRST_COMMON, coded.clamp_min(1), coded)
        gaps = missing.any(1) if missing.is_cpu else slice(None)  # Picking columns would make a GPU wait.
        blanks = torch.where(missing[gaps], counts[: self.preprocessor.numeric][gaps], self.size)
        return torch.cat([coded, blanks, self.size.expand(1, len(rows))]).amin(0, keepdim=True)

    def outlier_score(self, *features: Tensor) -> Tensor:
        return ((self.size + 1) / (features[2][0] + 1)).log()

    def out_of_support(self, *features: Tensor) -> Tensor:
        return (features[2][0] == 0).float() * (1 + FAR)


def _count(preprocessor: Preprocessor, missing: Tensor, codes: Tensor) -> Tensor:
    """Count each missing value and each code, and return shape (components, windows)."""
    counts = [missing.view(torch.uint8).sum(-1, dtype=torch.int32).float()]
    for encoding, column in zip(preprocessor.category_codes, codes, strict=True):
        empty = counts[0].new_zeros((len(column), encoding.levels))
        counts.append(empty.scatter_add_(1, column, empty.new_ones(()).expand(column.shape)).T)
    return torch.cat(counts)
