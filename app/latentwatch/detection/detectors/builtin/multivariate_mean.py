"""Detect many columns that each move a little, as they do when the mix of customers or sources changes."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from latentwatch.detection.detectors.base import FitContext, Statistic, StatisticGroup
from latentwatch.detection.detectors.builtin.residuals import Residuals
from latentwatch.detection.detectors.builtin.terms import score_terms
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.stored import stored

_LEADING = 2


@dataclass(frozen=True)
class MultivariateMean(Statistic):
    """Measure how far the mean of all terms has moved: overall, and along each of the leading principal axes.

    Only references of format 1 use it. Later ones use `Clusters`, which sees a change of mix in fewer rows.

    Attributes:
        axes: The principal axes divided by their standard deviations, the largest first, with shape (terms, terms).
        variances: The variance along each axis, with shape (terms, 1).
        bank_mean: The bank's mean, with shape (terms, 1).
    """

    stored_as = "Overall"
    axes: Tensor = stored("axes")
    variances: Tensor = stored("variances")
    bank_mean: Tensor = stored("bank_mean")

    @classmethod
    def supports(cls, preprocessor: Preprocessor) -> bool:
        return Residuals.supports(preprocessor)

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        variances, axes = torch.linalg.eigh(score_terms(context.preprocessor, context.training).double().cov())
        variances = variances.flip(0)[:, None] + 0.01
        bank_mean = score_terms(context.preprocessor, context.bank).mean(1, keepdim=True)
        return cls(context.preprocessor, (axes.T.flip(0) / variances.sqrt()).float(), variances.float(), bank_mean)

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return (score_terms(self.preprocessor, rows),)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        moved = (self.axes @ (features[0].mean(-1) - self.bank_mean)).square()
        weighted = (moved * self.variances).sum(0) / self.variances.sum()
        overall = torch.stack([weighted, moved.mean(0)]).sqrt()
        leading = StatisticGroup(moved[:_LEADING].sqrt())
        return [StatisticGroup(overall, least_spread=0.3 / len(moved) ** 0.5, fusion_offset=0.5), leading]
