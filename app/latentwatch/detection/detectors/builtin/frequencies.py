"""Detect a change in how often each category occurs, or a missing value in each column."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate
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
        places = codes + _first_codes(self.preprocessor)[:, None]
        coded = counts[self.preprocessor.numeric :, 0].index_select(0, places.flatten()).view(codes.shape)
        # A common value that the bank lacks was still seen, in training.
        coded = torch.where(codes >= FIRST_COMMON, coded.clamp_min(1), coded)
        blanks = torch.where(missing, counts[: self.preprocessor.numeric], self.size)
        least = (some.amin(0, keepdim=True) for some in (coded, blanks) if len(some))
        return reduce(torch.minimum, least, self.size)

    def outlier_score(self, *features: Tensor) -> Tensor:
        return ((self.size + 1) / (features[2][0] + 1)).log()

    def out_of_support(self, *features: Tensor) -> Tensor:
        return (features[2][0] == 0).float() * (1 + FAR)


def _first_codes(preprocessor: Preprocessor) -> Tensor:
    """Return where each categorical column's codes start among the codes of them all."""
    starts = accumulate((encoding.levels for encoding in preprocessor.category_codes), initial=0)
    return constant(tuple(starts)[:-1], preprocessor.device)


def _count(preprocessor: Preprocessor, missing: Tensor, codes: Tensor) -> Tensor:
    """Count each missing value and each code, and return shape (components, windows)."""
    blanks = missing.view(torch.uint8).sum(-1, dtype=torch.int32).float()
    if not len(codes):
        return blanks
    places = (codes + _first_codes(preprocessor)[:, None, None]).transpose(0, 1).flatten(1)
    coded = blanks.new_zeros((len(places), sum(encoding.levels for encoding in preprocessor.category_codes)))
    return torch.cat([blanks, coded.scatter_add(1, places, coded.new_ones(()).expand(places.shape)).T])
