"""GOD1KS and its variants: the latents against N(0, I), which needs a well-fitted flow."""

from functools import cached_property

from torch import Tensor

from latentwatch.detection.detectors.base import StatisticGroup
from latentwatch.detection.detectors.papers.god2ks import Projected, cvm_amplitude, js_amplitude, ks_amplitude
from latentwatch.stats.distances import normal_cvm, normal_js, normal_ks


class God1ks(Projected):
    stored_as = "God1ks"
    detector = "god1ks"

    def amplitude(self, projected: Tensor) -> Tensor:
        return ks_amplitude(normal_ks(projected).mean(0), projected.shape[-1])

    @cached_property
    def _misfit(self) -> Tensor:
        """The flow's own, which no number of rows averages away. Without it the null would grow with the window."""
        return self.amplitude(self.project(self.latents))

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        return self.family(self.amplitude(features[0]) - self._misfit)


class God1cvm(God1ks):
    stored_as = "God1cvm"
    detector = "god1cvm"

    def amplitude(self, projected: Tensor) -> Tensor:
        return cvm_amplitude(normal_cvm(projected).mean(0), projected.shape[-1])


class God1js(God1ks):
    stored_as = "God1js"
    detector = "god1js"

    def amplitude(self, projected: Tensor) -> Tensor:
        return js_amplitude(normal_js(projected).mean(0))
