"""Detect a column that no longer follows from the others.

A column's residual, after regression on all the rest, moves far more than the column does when that column alone is at
fault. It is taken on the values, which keeps exact sums, and on their normal scores.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.matmul import dense
from latentwatch.detection.detectors.base import ColumnAttribution, FitContext, Statistic, StatisticGroup
from latentwatch.detection.detectors.builtin.novelty import Anchors, choose_anchors, novelty_effect_sizes
from latentwatch.detection.detectors.builtin.terms import indicator_widths, indicators
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.rank_scores import RankedBank
from latentwatch.detection.preprocessing.stored import stored
from latentwatch.flows import Whiten

_MAX_COLUMNS = 1024
_MAX_CURVED_COLUMNS = 64

_EXTREME = 30.0  # A training row this many standard deviations out would hide every relation, so it is left out.


@dataclass(frozen=True)
class Residuals(Statistic):
    """Measure the shift and the spread of each column's residual, and each row's distance after whitening.

    The terms are one or more for each numeric column, and then each categorical column's indicators.

    Attributes:
        mean: The mean of the terms, with shape (terms, 1).
        whitening: The matrix that whitens the terms, with shape (terms, terms).
        anchors: Some whitened training rows, with shape (anchors, terms).
        bank_residuals: The bank's residuals, with shape (numeric terms + categorical columns, bank rows).
        bank_distances: The bank's distances to the mean and to the nearest anchor, with shape (2, bank rows).
        usual_rest: The bank's typical distance with each column left out, with shape (columns,).
    """

    stored_as = "Relations"
    mean: Tensor = stored("mean")
    whitening: Tensor = stored("whitening")
    anchors: Tensor = stored("anchors")
    bank_residuals: Tensor = stored("bank_residuals")
    bank_distances: Tensor = stored("bank_distances")
    usual_rest: Tensor = stored("usual_rest")

    @classmethod
    def supports(cls, preprocessor: Preprocessor) -> bool:
        return 1 < len(preprocessor.names) <= _MAX_COLUMNS

    @classmethod
    def numeric_terms(cls, preprocessor: Preprocessor, rows: PreparedRows) -> Tensor:
        """Return the terms of the numeric columns. A missing number is replaced by the median."""
        return rows.values[: preprocessor.numeric].clamp(-1e4, 1e4).masked_fill_(rows.missing, 0)

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        terms = cls._terms(context.preprocessor, context.training).T

        usual = terms.abs().amax(1) < _EXTREME
        usual |= usual.float().mean() < 0.9
        whiten = Whiten.of(terms[usual])
        anchors, _ = whiten(choose_anchors(terms, context.rng))
        blank = cls(context.preprocessor, whiten.mean[:, None], whiten.matrix, anchors, *[torch.empty(0)] * 3)
        residuals, distances = blank._features(context.bank)
        return replace(blank, bank_residuals=residuals, bank_distances=distances, usual_rest=blank._rest(context.bank))

    @classmethod
    def _terms(cls, preprocessor: Preprocessor, rows: PreparedRows) -> Tensor:
        return torch.cat([cls.numeric_terms(preprocessor, rows), indicators(preprocessor, rows)])

    @cached_property
    def _columns(self) -> np.ndarray:
        """Return the column behind each residual."""
        numeric, categories = self.preprocessor.numeric, len(self.preprocessor.category_codes)
        numeric_terms = np.resize(np.arange(numeric), len(self.whitening) - sum(indicator_widths(self.preprocessor)))
        return np.concatenate([numeric_terms, numeric + np.arange(categories)])

    @cached_property
    def _ranked(self) -> tuple[RankedBank, RankedBank]:
        terms = len(self.whitening)
        return RankedBank(self.bank_residuals, terms=terms), RankedBank(self.bank_distances, terms=terms)

    @cached_property
    def _factors(self) -> tuple[Tensor, Tensor]:
        """Return a rotation and a triangular matrix whose product is `whitening`.

        The triangular one whitens as well, and a program multiplies by it in half the time.
        """
        rotation, triangular = torch.linalg.qr(self.whitening.double())
        return rotation.float(), triangular.float().contiguous()

    @cached_property
    def _to_residuals(self) -> Tensor:
        """Return the matrix that turns whitened terms into residuals of unit variance."""
        triangular = self._factors[1]
        return (triangular / torch.linalg.vector_norm(triangular, dim=0)).T.contiguous()

    def _whiten(self, rows: PreparedRows) -> Tensor:
        return dense(self._factors[1], self._terms(self.preprocessor, rows).sub_(self.mean).T)

    def _features(self, rows: PreparedRows) -> tuple[Tensor, Tensor]:
        whitened = self._whiten(rows)
        widths = indicator_widths(self.preprocessor)
        numbers, *categories = dense(self._to_residuals, whitened.T).split([len(whitened) - sum(widths), *widths])
        norms = (terms.square().sum(0, keepdim=True).sqrt() for terms in categories)
        return torch.cat([numbers, *norms]), self._distances(whitened)

    @cached_property
    def _anchors(self) -> Anchors:
        return Anchors(self.anchors @ self._factors[0])

    def _distances(self, whitened: Tensor) -> Tensor:
        return torch.stack([whitened.square().sum(0), self._anchors.nearest(whitened.T)])

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        residuals, distances = self._features(rows)
        by_residual, by_distance = self._ranked
        ranks = by_residual.rank(residuals) if rows.blocks is None else by_residual.rank_outside(residuals, rows.blocks)
        return by_residual.normal_scores(*ranks), by_distance.neg_log_p(distances)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        residuals, neg_log_p = features
        ranked, mean_square = self._ranked[0], self.preprocessor.winsorized_mean(residuals.square())
        return [
            StatisticGroup(ranked.shift(residuals), ColumnAttribution("offset", self._columns)),
            StatisticGroup(ranked.spread_change(mean_square).clamp_min(0), ColumnAttribution("scatter", self._columns)),
            StatisticGroup(novelty_effect_sizes(self.preprocessor, neg_log_p), fusion_offset=-0.5),
        ]

    def column_attribution(self, rows: PreparedRows) -> np.ndarray:
        return (self.usual_rest - self._rest(rows)).cpu().numpy()

    def _rest(self, rows: PreparedRows) -> Tensor:
        """Return, for each column, the typical squared Mahalanobis distance of these rows without that column."""
        whitened = self._whiten(rows).double()
        owners = torch.from_numpy(self._term_columns).to(whitened.device)
        explained = whitened.new_zeros((len(self.preprocessor.names), len(rows)))
        explained.index_add_(0, owners, (self._column_bases @ whitened).square())
        softening = 4 * len(whitened)
        return (softening * ((whitened.square().sum(0) - explained) / softening).log1p()).mean(1)

    @cached_property
    def _term_columns(self) -> np.ndarray:
        widths = indicator_widths(self.preprocessor)
        return np.repeat(self._columns, [1] * (len(self._columns) - len(widths)) + widths)

    @cached_property
    def _column_bases(self) -> Tensor:
        """Return, for each column, an orthonormal basis of the directions in which it can move a whitened row."""
        bases = self._factors[1].T.double()
        for column in range(len(self.preprocessor.names)):
            own = torch.from_numpy(self._term_columns == column)
            bases[own] = torch.linalg.qr(bases[own].T).Q.T
        return bases

    def partner(self, column: int) -> int:
        """Return the column that has the largest partial correlation with this one."""
        return int(self._partners[column])

    @cached_property
    def _partners(self) -> np.ndarray:
        columns = self._term_columns
        partial = (self._to_residuals @ self._to_residuals.T).abs().cpu().numpy()
        partial[columns[:, None] == columns] = -1
        return columns[[partial[columns == own].max(0).argmax() for own in range(len(self.preprocessor.names))]]

    def outlier_score(self, *features: Tensor) -> Tensor:
        return features[-1].mean(0) / 2

    def outlier_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return (self._ranked[1].neg_log_p(self._distances(self._whiten(rows))),)


@dataclass(frozen=True)
class ScoreResiduals(Residuals):
    """Take residuals on normal scores and their sizes, to follow curves and spreads that depend on another column."""

    stored_as = "ScoreRelations"

    @classmethod
    def numeric_terms(cls, preprocessor: Preprocessor, rows: PreparedRows) -> Tensor:
        scores = rows.scores[: preprocessor.numeric].masked_fill(rows.missing, 0)
        if preprocessor.numeric > _MAX_CURVED_COLUMNS:
            return scores
        return torch.cat([scores, 2 * (scores.square() + 0.25).sqrt()])
