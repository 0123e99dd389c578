"""How each column follows from the others.

A column's residual, after regression on all the rest, moves far more than the column does when that column
alone is at fault. It is taken twice: on the values, which keeps exact sums, and on their normal scores.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.flows import Whiten
from latentwatch.reference.encoding import Encoder, Latents, Rows
from latentwatch.reference.parts.base import Family, Lesson, Part
from latentwatch.reference.parts.novelty import nearest
from latentwatch.reference.scores import RankedBank, broad_excess, rare_excess
from latentwatch.reference.vocabulary import FIRST_COMMON

MAX_COLUMNS = 1024
_LEVELS = 20  # of a category, each with an indicator of its own
_ANCHORS = 1024


@dataclass(frozen=True)
class Relations(Part):
    mean: Tensor  # (2, terms, 1)
    whitening: Tensor  # (2, terms, terms)
    anchors: Tensor  # (2, anchors, terms), whitened
    bank_mean: Tensor  # (terms, 1), of the view in normal scores
    bank_residuals: Tensor  # (2 × columns, bank rows)
    bank_distances: Tensor  # (4, bank rows)

    @classmethod
    def learn(cls, lesson: Lesson) -> Self:
        views = _views(lesson.encoder, lesson.training)
        aside = torch.arange(views.shape[2], device=views.device) * 40 // views.shape[2] % 8 == 2
        fitted = [Whiten(views.shape[1]) for _ in views]
        for whiten, view in zip(fitted, views, strict=True):
            usual = view.abs().amax(0) < 30  # one wild row would hide every relation
            usual |= usual.float().mean() < 0.9
            whiten.learn(view.T[usual & ~aside], view.T[usual & aside], torch.Generator(), lambda done: None)
        mean = torch.stack([whiten.mean for whiten in fitted])[:, :, None]
        whitening = torch.stack([whiten.matrix for whiten in fitted])
        chosen = torch.from_numpy(lesson.rng.permutation(views.shape[2])[:_ANCHORS])
        anchors = (whitening @ (views[:, :, chosen] - mean)).transpose(1, 2)
        blank = cls(lesson.encoder, mean, whitening, anchors, *[torch.empty(0)] * 3)
        scores, residuals, distances = blank._features(lesson.bank)
        return replace(
            blank, bank_mean=scores.mean(1, keepdim=True), bank_residuals=residuals, bank_distances=distances
        )

    @cached_property
    def _terms(self) -> np.ndarray:
        """The column behind each term."""
        widths = [1] * self.encoder.numeric + _widths(self.encoder)
        return np.repeat(np.arange(len(widths)), widths)

    @cached_property
    def _ranked(self) -> tuple[RankedBank, RankedBank]:
        return RankedBank(self.bank_residuals), RankedBank(self.bank_distances)

    def _features(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        views = _views(self.encoder, rows) - self.mean
        whitened = self.whitening @ views
        residuals = self.whitening @ whitened
        if self.encoder.coders:
            numeric = self.encoder.numeric
            scaled = (
                residuals[:, numeric:].square() / self.whitening.square().sum(2, keepdim=True)[:, numeric:]
            )
            misfit = [levels.sum(1, keepdim=True) for levels in scaled.split(_widths(self.encoder), 1)]
            residuals = torch.cat([residuals[:, :numeric], *misfit], 1)
        neighbours = torch.stack(
            [nearest(view.T, anchors) for view, anchors in zip(whitened, self.anchors, strict=True)]
        )
        distances = torch.cat([whitened.square().sum(1), neighbours])
        return views[1], _coarse(residuals.flatten(0, 1)), _coarse(distances)

    def measure(self, rows: Rows, latents: Latents) -> tuple[Tensor, ...]:
        scores, residuals, distances = self._features(rows)
        by_residual, by_distance = self._ranked
        return (
            scores,
            by_residual.normal_scores(*by_residual.rank(residuals)),
            by_distance.surprise(distances),
        )

    def compare(self, *measured: Tensor) -> list[Family]:
        scores, residuals, surprise = measured
        moved = scores.mean(-1) - self.bank_mean
        overall = torch.stack([moved, self.whitening[1] @ moved]).square().mean(1).sqrt()
        columns = np.tile(np.arange(len(self.encoder.names)), 2)
        return [
            Family("overall", overall, least_spread=0.3 / len(moved) ** 0.5),
            Family("relation shift", self._ranked[0].shift(residuals), columns),
            Family("relation spread", self._ranked[0].stretch(residuals).clamp_min(0), columns),
            Family("distance", torch.cat([broad_excess(surprise), rare_excess(surprise)])),
        ]

    def oddness(self, *measured: Tensor) -> Tensor:
        return measured[2].mean(0)

    def partner(self, column: int) -> int:
        """The column that says the most about this one."""
        return int(self._partners[column])

    @cached_property
    def _partners(self) -> np.ndarray:
        precision = (self.whitening[1] @ self.whitening[1]).cpu().numpy()
        partial = np.abs(precision) / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
        partial[self._terms[:, None] == self._terms] = -1
        starts = np.searchsorted(self._terms, np.arange(len(self.encoder.names)))
        return self._terms[np.maximum.reduceat(partial, starts).argmax(1)]


def _widths(encoder: Encoder) -> list[int]:
    return [1 + min(_LEVELS, coder.levels - FIRST_COMMON) for coder in encoder.coders]


def _views(encoder: Encoder, rows: Rows) -> Tensor:
    """(2, terms, rows). A missing number stands at the median; a category is a set of indicators."""
    numeric = encoder.numeric
    views = rows.values.new_zeros((2, numeric + sum(_widths(encoder)), len(rows)))
    views[0, :numeric] = rows.values[:numeric].clamp(-1e4, 1e4)
    views[1, :numeric] = encoder.ranked.normal_scores(rows.below[:numeric], rows.upto[:numeric])
    views[:, :numeric].masked_fill_(rows.missing, 0)
    for codes, indicators in zip(rows.codes, views[:, numeric:].split(_widths(encoder), 1), strict=False):
        level = codes - FIRST_COMMON + 1
        indicators.scatter_(1, (level * ((level > 0) & (level <= _LEVELS))).expand(2, 1, -1), 2.0)
    return views


def _coarse(values: Tensor) -> Tensor:
    return values
