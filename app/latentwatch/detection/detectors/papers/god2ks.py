"""GOD2KS on the latents, and its Cramér–von Mises and Jensen–Shannon variants."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from torch import Tensor

from latentwatch.compute.matmul import dense
from latentwatch.detection.detectors.base import FitContext, Statistic, StatisticGroup
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.stored import stored
from latentwatch.stats.distances import cramer_von_mises, jensen_shannon
from latentwatch.stats.projections import random_directions
from latentwatch.stats.ranks import SortedBank


@dataclass(frozen=True)
class Projected(Statistic):
    directions: Tensor = stored("directions")  # (k, width)
    latents: Tensor = stored("latents")  # (bank rows, width)

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        latents = context.bank_latents.values
        directions = random_directions(context.projections, latents.shape[1], context.rng).to(latents)
        return cls(context.preprocessor, directions, latents.float())

    @cached_property
    def bank(self) -> SortedBank:
        return SortedBank(self.project(self.latents))

    def project(self, latents: Tensor) -> Tensor:
        return dense(self.directions, latents.to(self.directions)).float()

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return (self.project(latents.values),)


class God2ks(Projected):
    stored_as = "God2ks"
    detector = "god2ks"

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return self.bank.rank(self.project(latents.values))

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        return self.single_group(ks_effect_size(self.bank.ks(*features).mean(0), features[0].shape[-1]))


class God2cvm(God2ks):
    stored_as = "God2cvm"
    detector = "god2cvm"

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        n, m = self.bank.size, features[0].shape[-1]
        return self.single_group(
            cvm_effect_size(cramer_von_mises(features[0], features[1], n).mean(0) * (n + m) / n, m)
        )


class God2js(Projected):
    stored_as = "God2js"
    detector = "god2js"

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        divergence = jensen_shannon(features[0], lambda edges, _: self.bank.count_below(edges) / self.bank.size)
        return self.single_group(js_effect_size(divergence.mean(0)))


def ks_effect_size(distance: Tensor, rows: int) -> Tensor:
    """The tail of a KS distance is exp(−2·rows·D²); the small term keeps its law the same at every size."""
    return 2 * distance.float() + 1 / (3 * rows)


def cvm_effect_size(statistic: Tensor, rows: int) -> Tensor:
    """A shift of δ gives about rows × δ² / 11."""
    return (11 * statistic.clamp_min(0) / rows).sqrt()


def js_effect_size(divergence: Tensor) -> Tensor:
    """A shift of δ gives about δ² / 8."""
    return (8 * divergence).sqrt()
