"""GOD1KS and its variants: the latents against N(0, I), which needs a well-fitted flow."""

from functools import cached_property

from torch import Tensor

from latentwatch.detection.detectors.base import StatisticGroup
from latentwatch.detection.detectors.papers.god2ks import Projected, cvm_effect_size, js_effect_size, ks_effect_size
from latentwatch.stats.distances import normal_cvm, normal_js, normal_ks


class God1ks(Projected):
    stored_as = "God1ks"
    detector = "god1ks"

    def effect_size(self, projected: Tensor) -> Tensor:
        return ks_effect_size(normal_ks(projected).mean(0), projected.shape[-1])

    @cached_property
    def _misfit(self) -> Tensor:
        """The flow's own, which no number of rows averages away. Without it the null would grow with the window."""
        return self.effect_size(self.project(self.latents))

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        return self.single_group(self.effect_size(features[0]) - self._misfit)


class God1cvm(God1ks):
    stored_as = "God1cvm"
    detector = "god1cvm"

    def effect_size(self, projected: Tensor) -> Tensor:
        return cvm_effect_size(normal_cvm(projected).mean(0), projected.shape[-1])


class God1js(God1ks):
    stored_as = "God1js"
    detector = "god1js"

    def effect_size(self, projected: Tensor) -> Tensor:
        return js_effect_size(normal_js(projected).mean(0))
