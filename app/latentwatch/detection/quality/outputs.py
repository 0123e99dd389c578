"""Read a model's output columns in one form, whatever its task."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logit

from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.coerce import as_category
from latentwatch.data.task import UNKNOWN_CLASS, Task

_SMALLEST_CHANCE = 1e-6  # Chosen by hand. A score of 0 or 1 counts as this near to it.


@dataclass(frozen=True, eq=False)
class Outputs:
    """Hold what a model said about some rows.

    Attributes:
        known: Whether the row has all of its outputs. If it has not, its other figures are 0.
        values: A binary model's score, the predicted number, or a multiclass model's confidence in its decision.
        decisions: The position of the predicted class. It is 0 for regression.
        scores: A score for each class, with shape (rows, classes), if the model gives scores that rank the rows.
    """

    known: np.ndarray
    values: np.ndarray
    decisions: np.ndarray
    scores: np.ndarray | None = None

    def __getitem__(self, rows: slice | np.ndarray) -> "Outputs":
        scores = None if self.scores is None else self.scores[rows]
        return Outputs(self.known[rows], self.values[rows], self.decisions[rows], scores)


def read_outputs(task: Task, schema: Schema, batch: Batch) -> Outputs:
    """Read the outputs of the rows."""
    scores = read_scores(schema, batch, task.scores)
    known = np.isfinite(scores).all(1)
    if not known.all():
        scores[~known] = 0
    decisions = np.zeros(len(batch), np.int64)
    if task.decision:
        codes, names = read_classes(schema, batch, task.decision)
        known &= codes >= 0
        decisions = np.array([*map(task.position_of, names), UNKNOWN_CLASS])[codes]
    if not task.scores:
        return Outputs(known, decisions * float(task.kind == "binary"), decisions)
    if task.kind == "regression" or (task.kind == "multiclass" and len(task.scores) == 1):
        return Outputs(known, scores[:, 0], decisions)
    if task.kind == "binary":
        values = binary_score(scores, task.probabilities)
        decisions = decisions if task.decision else (values >= task.threshold).astype(np.int64)
        return Outputs(known, values, decisions, np.column_stack([-values, values]))
    decisions = decisions if task.decision else scores.argmax(1)
    if not task.probabilities:  # Such scores mean something only in comparison with the best of the others.
        second, best = np.partition(scores, -2, axis=1)[:, -2:].T[..., None]
        scores = scores - np.where(scores == best, second, best)
    if unscored := len(task.classes) - len(task.scores):
        lowest = np.zeros(len(scores)) if task.probabilities else scores.min(1)
        scores = np.column_stack([scores, *[lowest] * unscored])
    return Outputs(known, scores[np.arange(len(scores)), decisions], decisions, scores)


def binary_score(scores: np.ndarray, probabilities: bool) -> np.ndarray:
    """Return the one score of a binary model that gives either one, or one for each class."""
    if scores.shape[1] == 1:
        return scores[:, 0]
    difference = scores[:, 1] - scores[:, 0]
    return (1 + difference) / 2 if probabilities else difference


def on_curve_scale(task: Task, values: np.ndarray) -> np.ndarray:
    """Put scores on the scale on which calibration is nearly a straight line."""
    return logit(values.clip(_SMALLEST_CHANCE, 1 - _SMALLEST_CHANCE)) if task.probabilities else values


def read_scores(schema: Schema, batch: Batch, names: tuple[str, ...]) -> np.ndarray:
    """Return a copy of some numeric values, with shape (rows, names)."""
    return batch.numbers[:, list(map(schema.numeric.index, names))].astype(np.float64, copy=False)


def read_classes(schema: Schema, batch: Batch, name: str) -> tuple[np.ndarray, list[str]]:
    """Return a code for each row's value in a column of classes, or -1 if it is missing, and the text of each code."""
    if name in schema.categorical:
        codes, values = pd.factorize(batch.categories[:, schema.categorical.index(name)])
        return codes, list(values)
    numbers = batch.numbers[:, schema.numeric.index(name)]
    codes, values = pd.factorize(np.where(np.isfinite(numbers), numbers, np.nan))
    return codes, [as_category(value) or "" for value in values.tolist()]
