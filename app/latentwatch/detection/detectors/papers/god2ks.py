"""Compute GOD2KS (Jiang et al., 2022) on the latents, and its Cramér–von Mises and Jensen–Shannon variants."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from torch import Tensor

from latentwatch.compute.matmul import dense
from latentwatch.detection.detectors.base import FitContext, Statistic, StatisticGroup
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.preprocessing.stored import stored
from latentwatch.stats.distances import cramer_von_mises, jensen_shannon
from latentwatch.stats.projections import random_directions
from latentwatch.stats.ranks import SortedBank


@dataclass(frozen=True)
class Projected(Statistic):
    """Project latents on random `directions`, of shape (k, width). The bank's `latents` are (bank rows, width)."""

    directions: Tensor = stored("directions")
    latents: Tensor = stored("latents")

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        latents = context.bank_latents.values
        directions = random_directions(context.projections, latents.shape[1], context.rng).to(latents)
        return cls(context.preprocessor, directions, latents.float())

    @cached_property
    def bank(self) -> SortedBank:
        """Return the bank's projections, sorted."""
        return SortedBank(self.project(self.latents))

    def project(self, latents: Tensor) -> Tensor:
        """Return the projections of some latents, with shape (k, rows)."""
        return dense(self.directions, latents.to(self.directions)).float()

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return (self.project(latents.values),)


class God2ks(Projected):
    """Take the mean Kolmogorov–Smirnov distance to the bank over random projections."""

    stored_as = "God2ks"

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        return self.single_group(ks_effect_size(self.bank.ks_of_values(*features).mean(0), features[0].shape[-1]))


class God2cvm(Projected):
    """Take the mean Cramér–von Mises distance to the bank over random projections."""

    stored_as = "God2cvm"

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return self.bank.rank(self.project(latents.values))

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        n, m = self.bank.size, features[0].shape[-1]
        distance = cramer_von_mises(features[0], features[1], n).mean(0)
        return self.single_group(cvm_effect_size(distance * (n + m) / n, m))


class God2js(Projected):
    """Take the mean Jensen–Shannon divergence from the bank over random projections."""

    stored_as = "God2js"

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        divergence = jensen_shannon(features[0], lambda edges, _: self.bank.count_below(edges) / self.bank.size)
        return self.single_group(js_effect_size(divergence.mean(0)))


def ks_effect_size(distance: Tensor, rows: int) -> Tensor:
    """Convert a KS distance D, whose tail is exp(−2·rows·D²). The small term keeps its null alike at all sizes."""
    return 2 * distance.float() + 1 / (3 * rows)


def cvm_effect_size(statistic: Tensor, rows: int) -> Tensor:
    """Convert a Cramér–von Mises statistic, which is about rows × δ² / 11 for a shift of δ."""
    return (11 * statistic.clamp_min(0) / rows).sqrt()


def js_effect_size(divergence: Tensor) -> Tensor:
    """Convert a Jensen–Shannon divergence, which is about δ² / 8 for a shift of δ."""
    return (8 * divergence).sqrt()
