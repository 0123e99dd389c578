"""Compute KLOD (Zhang et al., 2020): the KL divergence from a Gaussian fitted to a window's latents to N(0, I)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import digamma
from torch import Tensor

from latentwatch.detection.detectors.base import FitContext, Statistic, StatisticGroup
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.preprocessing.stored import stored
from latentwatch.stats.likelihoods import gaussian_divergence, mean_divergence

_RIDGE = 1e-6  # With this, a stuck column gives a large score and not an infinite one.


@dataclass(frozen=True)
class KlodMean(Statistic):
    """Take the part of KLOD that comes from the mean. `bank` holds the bank's divergence, its rows and its width."""

    stored_as = "KlodMean"

    bank: Tensor = stored("bank")

    @classmethod
    def divergence(cls, latents: Tensor) -> Tensor:
        """Return the divergence of each sample, for latents of shape (..., rows, width)."""
        return mean_divergence(latents)

    @classmethod
    def by_chance(cls, rows: int, width: int) -> float:
        """Return the mean divergence of `rows` rows that are drawn from N(0, I)."""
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
        bias, rows, width = self._bank
        # Subtract what healthy windows of this size show, so that the null is much the same at every size.
        usual = bias + self.by_chance(features[0].shape[-1], int(width)) + self.by_chance(int(rows), int(width))
        divergence = self.divergence(features[0].permute(1, 2, 0).double()).clamp(0, 1e30)
        return self.single_group((2 * divergence).sqrt() - (2 * usual) ** 0.5)


class Klod(KlodMean):
    """Take the whole divergence, from the mean and the covariance."""

    stored_as = "Klod"

    @classmethod
    def fewest_rows(cls, width: int) -> int:
        """Ask for three rows for each latent, because the covariance of fewer rows is nearly singular."""
        return 3 * width + 2

    @classmethod
    def divergence(cls, latents: Tensor) -> Tensor:
        return gaussian_divergence(latents, _RIDGE)

    @classmethod
    def by_chance(cls, rows: int, width: int) -> float:
        log_det = (digamma((rows - 1 - np.arange(width)) / 2) + np.log(2 / (rows - 1))).sum()
        return super().by_chance(rows, width) - float(log_det) / 2
