"""Imitate the user's model from its inputs, to learn which of them it depends on and when it stops following them.

The constants were chosen by hand, so that a fit takes a few seconds.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from latentwatch.data.schema import Batch, Schema
from latentwatch.detection.quality.boosting import Booster, Settings
from latentwatch.detection.quality.outputs import read_scores
from latentwatch.detection.quality.trees import Trees

_SETTINGS = Settings(depth=4, most_trees=80, step=0.25, leaf_rows=5)
_MOST_COMPONENTS = 4
_MOST_CLASSES = 32
_PERMUTED_ROWS = 2000


@dataclass(frozen=True, eq=False)
class OutputComponents:
    """Turn the model's output columns into their first few principal components, which have a total variance near 1.

    Attributes:
        numbers: The numeric outputs.
        classes: Each categorical output, with each of its common values.
        centre: The mean of the numbers, and of an indicator for each class.
        directions: The components, with shape (outputs, components).
    """

    numbers: tuple[str, ...]
    classes: tuple[tuple[str, str], ...]
    centre: np.ndarray
    directions: np.ndarray

    @classmethod
    def fit(cls, schema: Schema, batch: Batch, outputs: Sequence[str]) -> Self:
        """Find the components. A predicted class is used only if there is no number."""
        numbers = tuple(name for name in schema.numeric if name in outputs)
        classes = tuple(
            (name, value)
            for j, name in enumerate(schema.categorical)
            if name in outputs and not numbers
            for value, _ in Counter(filter(None, batch.categories[:, j])).most_common(_MOST_CLASSES)
        )
        values = _matrix(schema, batch, numbers, classes)
        values = values[np.isfinite(values).all(1)]
        centre = values.sum(0) / max(1, len(values))
        variances, directions = np.linalg.eigh((values - centre).T @ (values - centre) / max(1, len(values)))
        kept = np.flatnonzero(variances > 0.02 * variances.sum())[::-1][:_MOST_COMPONENTS]
        return cls(numbers, classes, centre, directions[:, kept if kept.size else [-1]] / (variances.sum() ** 0.5 or 1))

    def __call__(self, schema: Schema, batch: Batch) -> np.ndarray:
        """Return the components of each row. They are NaN if an output is missing."""
        values = _matrix(schema, batch, self.numbers, self.classes)
        return (np.where(np.isfinite(values), values, np.nan) - self.centre) @ self.directions


def _matrix(schema: Schema, batch: Batch, numbers: tuple[str, ...], classes: Sequence[tuple[str, str]]) -> np.ndarray:
    indicators = [batch.categories[:, schema.categorical.index(name)] == value for name, value in classes]
    scores = read_scores(schema, batch, numbers)
    return np.column_stack([scores, *indicators]) if indicators else scores


@dataclass(frozen=True, eq=False)
class Surrogate:
    """Predict the components of the model's output from the binned inputs.

    Attributes:
        components: The components.
        trees: The trees of each component.
        dependence: For each input, the share of the output's variance that is lost when the input is shuffled.
        explained: The share of the output's variance that the trees predict on held-out rows.
        largest_error: The squared error that 1 in 200 held-out rows exceeds.
    """

    components: OutputComponents
    trees: tuple[Trees, ...]
    dependence: np.ndarray
    explained: float
    largest_error: float

    @classmethod
    def fit(cls, components: OutputComponents, targets: np.ndarray, booster: Booster) -> Self:
        """Fit the trees on four fifths of the rows, which are in random order, and measure them on the rest."""
        if not len(booster.bins):
            return cls(components, (), np.zeros(0), 0.0, np.inf)
        held_out = booster.rng.random(len(targets)) < 0.2
        trees = []
        for target in targets.T:
            spread = float(target.std()) or 1.0
            one = booster.boost("identity", np.zeros(len(target)), target / spread, [held_out], _SETTINGS)[2]
            trees.append(Trees(one.columns, one.masks, one.leaves * np.float32(spread)))
        bins, targets = booster.bins[:, held_out], targets[held_out]
        errors = np.square(targets - _predict(trees, bins)).sum(1)
        dependence = changes_when_shuffled(lambda some: _predict(trees, some), bins).clip(max=1)
        explained = float(np.clip(np.square(targets).sum(1).mean() - errors.mean(), 0, 1))
        return cls(components, tuple(trees), dependence, explained, float(np.quantile(errors, 0.995)))

    def disagrees(self, schema: Schema, batch: Batch, bins: np.ndarray) -> np.ndarray:
        """Mark the rows whose output is far from what their inputs would give."""
        if not self.trees:
            return np.zeros(len(batch), bool)
        errors = self.components(schema, batch) - _predict(self.trees, bins)
        return np.einsum("ij,ij->i", errors, errors) > self.largest_error


def _predict(trees: Sequence[Trees], bins: np.ndarray) -> np.ndarray:
    return np.array([one(bins) for one in trees]).T


def changes_when_shuffled(predict: Callable[[np.ndarray], np.ndarray], bins: np.ndarray) -> np.ndarray:
    """Return, for each column, half the mean squared change of a prediction when that column is shuffled.

    The rows must be in random order.
    """
    bins = bins[:, :_PERMUTED_ROWS].copy()
    usual, changes = predict(bins), []
    for column in bins:
        column[:] = np.roll(column, 1)
        changes.append(np.square(predict(bins) - usual).sum() / (2 * len(column)))
        column[:] = np.roll(column, -1)
    return np.array(changes)
