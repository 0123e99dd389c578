"""How each column follows from the others.

A column's residual, after regression on all the rest, moves far more than the column does when that column
alone is at fault. It is taken on the values, which keeps exact sums, and on their normal scores.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.matmul import dense
from latentwatch.detection.detectors.base import About, Family, Lesson, Part
from latentwatch.detection.detectors.builtin.novelty import choose_anchors, nearest, novelty_amplitudes
from latentwatch.detection.detectors.builtin.terms import indicator_widths, indicators
from latentwatch.detection.preprocessing import Encoder, Latents, Rows
from latentwatch.detection.rank_scores import RankedBank
from latentwatch.detection.stored import stored
from latentwatch.flows import Whiten

_MAX_COLUMNS = 1024
_MAX_CURVED_COLUMNS = 64

_WILD = 30.0  # standard deviations


@dataclass(frozen=True)
class Relations(Part):
    """On the values. Its terms are one or more for each numeric column, then each category's indicators."""

    stored_as = "Relations"
    mean: Tensor = stored("mean")  # (terms, 1)
    whitening: Tensor = stored("whitening")  # (terms, terms)
    anchors: Tensor = stored("anchors")  # (anchors, terms), whitened
    bank_residuals: Tensor = stored("bank_residuals")  # (numeric terms + categories, bank rows)
    bank_distances: Tensor = stored("bank_distances")  # (2, bank rows)
    usual_rest: Tensor = stored("usual_rest")  # (columns,)

    @classmethod
    def suits(cls, encoder: Encoder) -> bool:
        return 1 < len(encoder.names) <= _MAX_COLUMNS

    @classmethod
    def numeric_terms(cls, encoder: Encoder, rows: Rows) -> Tensor:
        """A missing number stands at the median."""
        return rows.values[: encoder.numeric].clamp(-1e4, 1e4).masked_fill_(rows.missing, 0)

    @classmethod
    def learn(cls, lesson: Lesson) -> Self:
        terms = cls._terms(lesson.encoder, lesson.training).T

        usual = terms.abs().amax(1) < _WILD  # one wild row would hide every relation
        usual |= usual.float().mean() < 0.9
        whiten = Whiten.of(terms[usual])
        anchors, _ = whiten(choose_anchors(terms, lesson.rng))
        blank = cls(lesson.encoder, whiten.mean[:, None], whiten.matrix, anchors, *[torch.empty(0)] * 3)
        residuals, distances = blank._features(lesson.bank)
        return replace(blank, bank_residuals=residuals, bank_distances=distances, usual_rest=blank._rest(lesson.bank))

    @classmethod
    def _terms(cls, encoder: Encoder, rows: Rows) -> Tensor:
        return torch.cat([cls.numeric_terms(encoder, rows), indicators(encoder, rows)])

    @cached_property
    def _columns(self) -> np.ndarray:
        """The column behind each residual."""
        numeric, categories = self.encoder.numeric, len(self.encoder.coders)
        numeric_terms = np.resize(np.arange(numeric), len(self.whitening) - sum(indicator_widths(self.encoder)))
        return np.concatenate([numeric_terms, numeric + np.arange(categories)])

    @cached_property
    def _ranked(self) -> tuple[RankedBank, RankedBank]:
        return RankedBank(self.bank_residuals), RankedBank(self.bank_distances)

    @cached_property
    def _to_residuals(self) -> Tensor:
        """Rows of the precision matrix, scaled so that each residual has unit variance."""
        return self.whitening / torch.linalg.vector_norm(self.whitening, dim=1, keepdim=True)

    def _whiten(self, rows: Rows) -> Tensor:
        return dense(self.whitening, self._terms(self.encoder, rows).sub_(self.mean).T)

    def _features(self, rows: Rows) -> tuple[Tensor, Tensor]:
        whitened = self._whiten(rows)
        widths = indicator_widths(self.encoder)
        numbers, *categories = dense(self._to_residuals, whitened.T).split([len(whitened) - sum(widths), *widths])
        misfits = (levels.square().sum(0, keepdim=True).sqrt() for levels in categories)
        distances = whitened.square().sum(0), nearest(whitened.T, self.anchors)
        return torch.cat([numbers, *misfits]), torch.stack(distances)

    def measure(self, rows: Rows, latents: Latents) -> tuple[Tensor, ...]:
        residuals, distances = self._features(rows)
        by_residual, by_distance = self._ranked
        ranks = by_residual.rank(residuals) if rows.blocks is None else by_residual.rank_outside(residuals, rows.blocks)
        return by_residual.normal_scores(*ranks), by_distance.surprise(distances)

    def compare(self, *measured: Tensor) -> list[Family]:
        residuals, surprise = measured
        steady = self.encoder.steady_mean
        return [
            Family("relation shift", self._ranked[0].shift(residuals), About("offset", self._columns)),
            Family(
                "relation spread",
                self._ranked[0].stretch(steady(residuals.square())).clamp_min(0),
                About("scatter", self._columns),
            ),
            Family("distance", novelty_amplitudes(self.encoder, surprise), head_start=-0.5),
        ]

    def blame(self, rows: Rows) -> np.ndarray:
        return (self.usual_rest - self._rest(rows)).cpu().numpy()

    def _rest(self, rows: Rows) -> Tensor:
        """(columns,): the typical squared Mahalanobis distance of these rows with each column left out."""
        whitened = self._whiten(rows).double()
        owners = torch.from_numpy(self._term_columns).to(whitened.device)
        explained = whitened.new_zeros((len(self.encoder.names), len(rows)))
        explained.index_add_(0, owners, (self._column_spans @ whitened).square())
        softening = 4 * len(whitened)
        return (softening * ((whitened.square().sum(0) - explained) / softening).log1p()).mean(1)

    @cached_property
    def _term_columns(self) -> np.ndarray:
        widths = indicator_widths(self.encoder)
        return np.repeat(self._columns, [1] * (len(self._columns) - len(widths)) + widths)

    @cached_property
    def _column_spans(self) -> Tensor:
        """For each column, an orthonormal basis of where its own terms can move a whitened row."""
        spans = self.whitening.double()
        for column in range(len(self.encoder.names)):
            own = torch.from_numpy(self._term_columns == column)
            spans[own] = torch.linalg.qr(spans[own].T).Q.T
        return spans

    def partner(self, column: int) -> int:
        """The column that says the most about this one."""
        return int(self._partners[column])

    @cached_property
    def _partners(self) -> np.ndarray:
        columns = self._term_columns
        partial = (self._to_residuals @ self._to_residuals.T).abs().cpu().numpy()
        partial[columns[:, None] == columns] = -1
        return np.array([columns[partial[columns == own].max(0).argmax()] for own in range(len(self.encoder.names))])

    def oddness(self, *measured: Tensor) -> Tensor:
        return measured[1].mean(0) / 2


@dataclass(frozen=True)
class ScoreRelations(Relations):
    """On normal scores and their sizes, which follows curves and spreads that depend on another column."""

    stored_as = "ScoreRelations"

    @classmethod
    def numeric_terms(cls, encoder: Encoder, rows: Rows) -> Tensor:
        scores = rows.scores[: encoder.numeric].masked_fill(rows.missing, 0)
        if encoder.numeric > _MAX_CURVED_COLUMNS:
            return scores
        return torch.cat([scores, 2 * (scores.square() + 0.25).sqrt()])
