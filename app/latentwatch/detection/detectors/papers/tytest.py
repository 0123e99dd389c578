"""TyTest: the window's mean log-likelihood against the bank's."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from latentwatch.detection.detectors.base import Family, Lesson, Part
from latentwatch.detection.preprocessing import Latents, Rows
from latentwatch.detection.stored import stored


@dataclass(frozen=True)
class TyTest(Part):
    stored_as = "TyTest"
    detector = "tytest"

    mean: Tensor = stored("mean")
    spread: Tensor = stored("spread")

    @classmethod
    def learn(cls, lesson: Lesson) -> Self:
        losses = lesson.bank_latents.loss.double()
        return cls(lesson.encoder, losses.mean(), losses.std().clamp_min(1e-3))

    def measure(self, rows: Rows, latents: Latents) -> tuple[Tensor, ...]:
        return (((latents.loss - self.mean) / self.spread)[None],)

    def compare(self, *measured: Tensor) -> list[Family]:
        return self.family(measured[0][0].mean(-1).abs())
