"""GOD2KS on the latents."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from torch import Tensor

from latentwatch.reference.encoding import Latents, Rows
from latentwatch.reference.parts.base import Family, Lesson, Part
from latentwatch.stats.projections import random_directions
from latentwatch.stats.ranks import SortedBank


@dataclass(frozen=True)
class God2ks(Part):
    directions: Tensor  # (k, width)
    latents: Tensor  # (bank rows, width)

    @classmethod
    def learn(cls, lesson: Lesson) -> Self:
        latents = lesson.bank_latents.values
        directions = random_directions(lesson.projections, latents.shape[1], lesson.rng).to(latents)
        return cls(lesson.encoder, directions, latents.float())

    @cached_property
    def _bank(self) -> SortedBank:
        return SortedBank(self._project(self.latents.to(self.directions)))

    def _project(self, latents: Tensor) -> Tensor:
        return (self.directions @ latents.T).float()

    def measure(self, rows: Rows, latents: Latents) -> tuple[Tensor, ...]:
        return self._bank.rank(self._project(latents.values))

    def compare(self, *measured: Tensor) -> list[Family]:
        distance = self._bank.ks(*measured).mean(0, keepdim=True)
        return [Family("god2ks", ks_amplitude(distance, measured[0].shape[-1]), least_spread=0.02)]


def ks_amplitude(distance: Tensor, rows: int) -> Tensor:
    """The tail of a KS distance is exp(−2·rows·D²); the small term keeps its law the same at every size."""
    return 2 * distance.float() + 1 / (3 * rows)
