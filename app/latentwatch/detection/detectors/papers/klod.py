"""KLOD: the KL divergence from a Gaussian fitted to the window's latents to N(0, I), whole or by its mean alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import digamma
from torch import Tensor

from latentwatch.detection.detectors.base import FitContext, Statistic, StatisticGroup
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.stored import stored
from latentwatch.stats.likelihoods import gaussian_divergence, mean_divergence

_RIDGE = 1e-6  # so that a stuck column gives a large score, and not an infinite one


@dataclass(frozen=True)
class KlodMean(Statistic):
    stored_as = "KlodMean"
    detector = "klod-mean"

    bank: Tensor = stored("bank")  # its own divergence, its rows and its width

    @classmethod
    def divergence(cls, latents: Tensor) -> Tensor:
        return mean_divergence(latents)

    @classmethod
    def by_chance(cls, rows: int, width: int) -> float:
        """The mean divergence of so many rows of N(0, I)."""
        return width / rows / 2

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        latents = context.bank_latents.values.double()
        return cls(context.preprocessor, latents.new_tensor([float(cls.divergence(latents)), *latents.shape]))

    @cached_property
    def _bank(self) -> list[float]:
        return self.bank.tolist()

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return (latents.values.T,)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        misfit, rows, width = self._bank
        # Less what healthy windows of this size show, so that the null is much the same at every size.
        usual = misfit + self.by_chance(features[0].shape[-1], int(width)) + self.by_chance(int(rows), int(width))
        divergence = self.divergence(features[0].permute(1, 2, 0).double()).clamp(0, 1e30)
        return self.single_group((2 * divergence).sqrt() - (2 * usual) ** 0.5)


class Klod(KlodMean):
    stored_as = "Klod"
    detector = "klod"

    @classmethod
    def fewest_rows(cls, width: int) -> int:
        """With no more rows than columns the covariance is singular, and with few more it is nearly so."""
        return 3 * width + 2

    @classmethod
    def divergence(cls, latents: Tensor) -> Tensor:
        return gaussian_divergence(latents, _RIDGE)

    @classmethod
    def by_chance(cls, rows: int, width: int) -> float:
        log_det = (digamma((rows - 1 - np.arange(width)) / 2) + np.log(2 / (rows - 1))).sum()
        return super().by_chance(rows, width) - float(log_det) / 2
