"""Each numeric column by itself: its distribution, and its range."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from latentwatch.reference.encoding import Latents, Rows
from latentwatch.reference.parts.base import Family, Part
from latentwatch.reference.parts.god2ks import ks_amplitude

_NATS_PER_SPAN = 5.0
_FAR = 0.4  # log(1 + spans beyond the range): about half a span


@dataclass(frozen=True)
class Distributions(Part):
    against_all_rows: ClassVar[bool] = True

    def measure(self, rows: Rows, latents: Latents) -> tuple[Tensor, ...]:
        return rows.below, rows.upto

    def compare(self, *measured: Tensor) -> list[Family]:
        distance = self.encoder.ranked.ks(*measured)[: self.encoder.numeric]
        return [
            Family("distribution", ks_amplitude(distance, measured[0].shape[-1]), np.arange(len(distance)))
        ]


@dataclass(frozen=True)
class Moments(Part):
    """The mean and spread of normal scores, which see a plain shift or stretch in fewer rows than KS."""

    against_all_rows: ClassVar[bool] = True

    def measure(self, rows: Rows, latents: Latents) -> tuple[Tensor, ...]:
        return (self.encoder.ranked.normal_scores(rows.below, rows.upto),)

    def compare(self, *measured: Tensor) -> list[Family]:
        ranked, numeric = self.encoder.ranked, self.encoder.numeric
        return [
            Family("shift", ranked.shift(*measured)[:numeric], np.arange(numeric)),
            Family("spread", ranked.stretch(*measured)[:numeric].abs(), np.arange(numeric)),
        ]


@dataclass(frozen=True)
class Ranges(Part):
    """The distance beyond the reference's range. Unlike a rank it has no upper bound."""

    against_all_rows: ClassVar[bool] = True

    @cached_property
    def _known(self) -> Tensor:
        scaling, numeric = self.encoder.scaling, self.encoder.numeric
        return scaling.values.masked_fill(scaling.values == scaling.stand_in, 0)[:numeric]

    @cached_property
    def limits(self) -> tuple[Tensor, Tensor]:
        return self._known.amin(1, keepdim=True), self._known.amax(1, keepdim=True)

    def _excess(self, rows: Rows, low: Tensor, high: Tensor) -> tuple[Tensor]:
        values = rows.values[: self.encoder.numeric]
        beyond = (values - values.clamp(low, high)).abs_().div_((high - low).clamp_min(1))
        return (beyond.masked_fill_(rows.missing, 0).add_(1).log_(),)

    def measure(self, rows: Rows, latents: Latents) -> tuple[Tensor, ...]:
        return self._excess(rows, *self.limits)

    def measure_bank(self, rows: Rows, latents: Latents, blocks: np.ndarray) -> tuple[Tensor, ...]:
        """Against the range of the other stretches, or no bank row would ever set a record as fresh rows do."""
        numbered = torch.from_numpy(blocks).to(self._known.device)
        everywhere = torch.stack([-self._known, self._known])
        tops = everywhere.new_zeros((*everywhere.shape[:2], int(numbered.abs().max()) + 1))
        tops.scatter_reduce_(2, numbered.abs().expand_as(everywhere), everywhere, "amax")
        best, holder = tops.topk(2)
        low, high = torch.where(holder[..., :1] == numbered[numbered > 0], best[..., 1:], best[..., :1])
        return self._excess(rows, -low, high)

    def compare(self, *measured: Tensor) -> list[Family]:
        amplitudes = (2 * _NATS_PER_SPAN * measured[0].mean(-1)).sqrt()
        return [Family("range", amplitudes, np.arange(len(amplitudes)), least_spread=0.8)]

    def oddness(self, *measured: Tensor) -> Tensor:
        return _NATS_PER_SPAN * measured[0].sum(0)

    def is_gross(self, *measured: Tensor) -> Tensor | None:
        return measured[0].amax(0) > _FAR if len(measured[0]) else None
