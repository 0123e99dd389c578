"""Compute GOD1KS (Jiang et al., 2022) and its variants. They compare latents with N(0, I), so the flow must fit."""

from functools import cached_property

from torch import Tensor

from latentwatch.detection.detectors.base import StatisticGroup
from latentwatch.detection.detectors.papers.god2ks import Projected, cvm_effect_size, js_effect_size, ks_effect_size
from latentwatch.stats.distances import normal_cvm, normal_js, normal_ks


class God1ks(Projected):
    """Take the mean Kolmogorov–Smirnov distance to N(0, 1) over random projections."""

    stored_as = "God1ks"

    def effect_size(self, projected: Tensor) -> Tensor:
        """Return each window's effect size, from projections of shape (directions, windows, rows)."""
        return ks_effect_size(normal_ks(projected).mean(0), projected.shape[-1])

    @cached_property
    def _bias(self) -> Tensor:
        """Return the bank's own distance, which comes from the flow's error and does not shrink with more rows."""
        return self.effect_size(self.project(self.latents))

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        return self.single_group(self.effect_size(features[0]) - self._bias)


class God1cvm(God1ks):
    """Take the mean Cramér–von Mises distance to N(0, 1) over random projections."""

    stored_as = "God1cvm"

    def effect_size(self, projected: Tensor) -> Tensor:
        return cvm_effect_size(normal_cvm(projected).mean(0), projected.shape[-1])


class God1js(God1ks):
    """Take the mean Jensen–Shannon divergence from N(0, 1) over random projections."""

    stored_as = "God1js"

    def effect_size(self, projected: Tensor) -> Tensor:
        return js_effect_size(normal_js(projected).mean(0))
