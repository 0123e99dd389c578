"""Compute TyTest, the typicality test of Nalisnick et al. (2019)."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from latentwatch.detection.detectors.base import FitContext, Statistic, StatisticGroup
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.preprocessing.stored import stored


@dataclass(frozen=True)
class TyTest(Statistic):
    """Measure how far a window's mean loss under the flow lies from the bank's `mean`, in units of its `spread`."""

    stored_as = "TyTest"

    mean: Tensor = stored("mean")
    spread: Tensor = stored("spread")

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        losses = context.bank_latents.loss.double()
        return cls(context.preprocessor, losses.mean(), losses.std().clamp_min(1e-3))

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return (((latents.loss - self.mean) / self.spread)[None],)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        return self.single_group(features[0][0].mean(-1).abs())
