"""Predict a mean from one number and many binned columns: a smooth curve, and trees that correct it.

The trees stop growing when they no longer help on held-out rows, so without evidence the curve stands alone.
The constants were chosen on the tuning pairs of benchmarks/quality.py.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.special import expit

from latentwatch.detection.quality.trees import BINS, Trees, grow, sum_of_tables

Link = Literal["logit", "log", "identity"]

_KNOTS = np.array([0, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1])  # These are quantiles.
_CURVE_PENALTY = 4.0  # This weighs the squared changes of the curve's slope.
_TABLE_PENALTY, _WAVES = 300.0, np.arange(1, 5)  # A number's last correction is a sum of these cosines of its rank.
_NEWTON_STEPS = 25
_PATIENCE = 15  # Growing stops after this many trees without a gain.
_MOST_CANDIDATES = 24  # A tree may split at most this many columns.


class Settings(NamedTuple):
    """The size of the trees and of their steps. `leaf_rows` rows are worth as much as the pull of a leaf towards 0."""

    depth: int
    most_trees: int
    step: float
    leaf_rows: float


def mean_of(link: Link, values: np.ndarray) -> np.ndarray:
    """Undo the link."""
    return expit(values) if link == "logit" else np.exp(np.minimum(values, 50)) if link == "log" else values


def _weights(link: Link, means: np.ndarray) -> np.ndarray:
    return means * (1 - means) + 1e-9 if link == "logit" else means if link == "log" else np.ones_like(means)


def _loss(link: Link, values: np.ndarray, targets: np.ndarray) -> float:
    """Return the negative log-likelihood: Bernoulli, Poisson or Gaussian. All three give unbiased means."""
    total = np.logaddexp(0, values) if link == "logit" else mean_of(link, values) if link == "log" else values**2 / 2
    return float(total.sum() - targets @ values)


@dataclass(frozen=True, eq=False)
class Curve:
    """Hold a function that is linear between its knots, and constant beyond them."""

    knots: np.ndarray
    heights: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the function's values, on the scale of the link."""
        return np.interp(values, self.knots, self.heights)

    @classmethod
    def fit(cls, link: Link, values: np.ndarray, targets: np.ndarray) -> Self:
        """Fit the mean of the targets by penalised Newton steps. With little data, the curve is nearly straight."""
        knots = np.unique(np.quantile(values, _KNOTS, method="nearest"))
        knots = knots[np.diff(knots, prepend=-np.inf) > 1e-4 * values.std()]
        basis = np.column_stack([np.interp(values, knots, unit) for unit in np.eye(len(knots))])
        slopes = np.diff(np.eye(len(knots)), axis=0) / np.diff(knots)[:, None] * values.std()
        bends = np.diff(slopes, axis=0)
        # The small ridge keeps the heights finite where the classes are separated.
        penalty = _CURVE_PENALTY * bends.T @ bends + 0.003 * np.eye(len(knots))

        def objective(heights: np.ndarray) -> float:
            return _loss(link, basis @ heights, targets) + float(heights @ penalty @ heights) / 2

        heights = np.zeros(len(knots))
        for _ in range(_NEWTON_STEPS):
            means, before = mean_of(link, basis @ heights), objective(heights)
            curvature = (basis.T * _weights(link, means)) @ basis + penalty
            step = np.linalg.solve(curvature, basis.T @ (targets - means) - penalty @ heights)
            while objective(heights + step) > before and np.abs(step).max() > 1e-6:
                step /= 2
            heights += step
            if np.abs(step).max() < 1e-4:
                break
        return cls(knots, heights)


@dataclass(frozen=True, eq=False)
class MeanModel:
    """Predict the mean of a target that is a chance or a positive amount."""

    link: Link
    scale: float
    curve: Curve
    trees: Trees
    tables: np.ndarray  # A last correction for each bin of each column.

    def __call__(self, values: np.ndarray, bins: np.ndarray) -> np.ndarray:
        """Return the mean for each row, from its value for the curve and its bins for the trees."""
        correction = sum_of_tables(self.tables, bins)
        return self.scale * mean_of(self.link, self.curve(values) + self.trees(bins) + correction)


class Booster(NamedTuple):
    """Hold the rows on which trees are grown. `bins` has shape (columns, rows), and `folds` numbers each row's fold."""

    bins: np.ndarray
    is_category: np.ndarray
    folds: np.ndarray
    rng: np.random.Generator

    def fit_mean(
        self, link: Link, values: np.ndarray, targets: np.ndarray, settings: Settings
    ) -> tuple[MeanModel, np.ndarray]:
        """Return the model, and for each row the mean that trees grown without its fold predict."""
        scale = float(targets.mean()) or 1e-30 if link == "log" else 1.0
        curve = Curve.fit(link, values, targets / scale)
        offsets = curve(values)
        folds = [self.folds == fold for fold in range(self.folds.max() + 1)]
        count, held_out, _ = self.boost(link, offsets, targets / scale, folds, settings)
        trees = self.boost(link, offsets, targets / scale, [], settings._replace(most_trees=count))[2]
        tables = self._main_effects(link, offsets + trees(self.bins), targets / scale)
        return MeanModel(link, scale, curve, trees, tables), scale * mean_of(
            link, held_out + sum_of_tables(tables, self.bins)
        )

    def _main_effects(self, link: Link, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Fit what is left of each column's broad effect, by one sweep of backfitting.

        Trees that stop early leave a part of every effect. It hardly matters for one row, but biases a window's mean.
        """
        tables, means = np.zeros((len(self.bins), BINS)), mean_of(link, values)
        penalty = _TABLE_PENALTY * np.square(targets - means).sum() / _weights(link, means).sum() + 1e-9
        for table, bins, is_category in zip(tables, self.bins, self.is_category, strict=True):
            means = mean_of(link, values)
            counts, slopes, weights = (
                np.bincount(bins, one, BINS) for one in (None, targets - means, _weights(link, means))
            )
            places = (counts.cumsum() - counts / 2) / len(bins)
            basis = np.eye(BINS) if is_category else np.cos(np.pi * places[:, None] * _WAVES) / _WAVES
            curvature = (basis.T * weights) @ basis + penalty * np.eye(basis.shape[1])
            table[:] = basis @ np.linalg.solve(curvature, basis.T @ slopes)
            values = values + table[bins]
        return tables

    def boost(
        self, link: Link, offsets: np.ndarray, targets: np.ndarray, held_out: list[np.ndarray], settings: Settings
    ) -> tuple[int, np.ndarray, Trees]:
        """Grow one series of trees without each set of held-out rows, or a single one on all rows if there is no set.

        Returns:
            The best number of trees, the values that so many give to the held-out rows, and the first series.
        """
        sets = held_out or [np.zeros(len(targets), bool)]
        series = [Trees.empty(settings.most_trees, settings.depth) for _ in sets]
        values, tested = np.tile(offsets, (len(sets), 1)), np.any(sets, axis=0)
        penalty = settings.leaf_rows * float(_weights(link, mean_of(link, offsets)).mean())
        best, latest = offsets, offsets.copy()
        count, least = 0, _loss(link, offsets[tested], targets[tested])
        for index in range(settings.most_trees):
            for trees, own, unseen in zip(series, values, sets, strict=True):
                rows = np.flatnonzero(~unseen & (self.rng.random(len(own)) < 0.5))
                means = mean_of(link, own[rows])
                tree = trees.columns[index], trees.masks[index], trees.leaves[index]
                slopes, weights = targets[rows] - means, _weights(link, means)
                grow(self.bins.take(rows, 1), self.is_category, self._candidates(), slopes, weights, penalty, tree)
                trees.leaves[index] = settings.step * trees.leaves[index].clip(-3, 3)
                own += trees[index : index + 1](self.bins)
                np.copyto(latest, own, where=unseen)
            if (loss := _loss(link, latest[tested], targets[tested])) < least or not held_out:
                count, least, best = index + 1, loss, latest.copy()
            elif index - count >= _PATIENCE:
                break
        return count, best, series[0][:count]

    def _candidates(self) -> np.ndarray:
        """Draw the columns for one tree. Leaving some out gives credit to each of two columns that say the same."""
        width = len(self.bins)
        return self.rng.permutation(width)[: min(_MOST_CANDIDATES, max(1, round(0.7 * width)))]
