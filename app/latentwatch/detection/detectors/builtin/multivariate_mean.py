"""Many columns that each move a little, as they do when the mix of customers or sources changes."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from latentwatch.detection.detectors.base import Family, Lesson, Part
from latentwatch.detection.detectors.builtin.residuals import Relations
from latentwatch.detection.detectors.builtin.terms import score_terms
from latentwatch.detection.preprocessing import Encoder, Latents, Rows
from latentwatch.detection.stored import stored

_LEADING = 2


@dataclass(frozen=True)
class Overall(Part):
    stored_as = "Overall"
    axes: Tensor = stored("axes")  # (terms, terms): principal axes over their standard deviations, the largest first
    variances: Tensor = stored("variances")  # (terms, 1)
    bank_mean: Tensor = stored("bank_mean")  # (terms, 1)

    @classmethod
    def suits(cls, encoder: Encoder) -> bool:
        return Relations.suits(encoder)

    @classmethod
    def learn(cls, lesson: Lesson) -> Self:
        variances, axes = torch.linalg.eigh(score_terms(lesson.encoder, lesson.training).double().cov())
        variances = variances.flip(0)[:, None] + 0.01
        bank_mean = score_terms(lesson.encoder, lesson.bank).mean(1, keepdim=True)
        return cls(lesson.encoder, (axes.T.flip(0) / variances.sqrt()).float(), variances.float(), bank_mean)

    def measure(self, rows: Rows, latents: Latents) -> tuple[Tensor, ...]:
        return (score_terms(self.encoder, rows),)

    def compare(self, *measured: Tensor) -> list[Family]:
        moved = (self.axes @ (measured[0].mean(-1) - self.bank_mean)).square()
        weighted = (moved * self.variances).sum(0) / self.variances.sum()
        return [
            Family(
                "overall",
                torch.stack([weighted, moved.mean(0)]).sqrt(),
                least_spread=0.3 / len(moved) ** 0.5,
                head_start=0.5,
            ),
            Family("leading axes", moved[:_LEADING].sqrt()),
        ]
