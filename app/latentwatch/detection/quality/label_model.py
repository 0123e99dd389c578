"""Model the label of each row, given the model's output and its inputs, and estimate metrics from that."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from latentwatch.core import quality_metrics as metrics
from latentwatch.core.quality import Metric
from latentwatch.core.quality_metrics import Figure
from latentwatch.data.task import Task
from latentwatch.detection.quality.boosting import Booster, Curve, MeanModel, Settings
from latentwatch.detection.quality.inputs import edges_of, to_bins
from latentwatch.detection.quality.outputs import Outputs, on_curve_scale
from latentwatch.detection.quality.trees import BINS

Figures = dict[Metric, Figure | None]

# These were chosen on the tuning pairs of benchmarks/quality.py.
_FOR_CLASSES = Settings(depth=3, most_trees=150, step=0.1, leaf_rows=100)
_FOR_ERRORS = Settings(depth=5, most_trees=150, step=0.15, leaf_rows=30)
_CONFUSION_PRIOR = 2.0  # This many rows pull each pair of classes towards what the scores alone say.
_MOST_SCORES = 200_000  # The curve that all classes share is fitted on at most this many scores.


@dataclass(frozen=True, eq=False)
class LabelModel:
    """Predict what the label of a row will show.

    Its result has a column for each class, which holds the chance of that class. For regression it has two columns,
    which hold the expected absolute error and the expected squared error.

    Attributes:
        edges: The edges of the bins of the model's output, which the trees read as one more input.
        main: The chance of the positive class, the chance that a multiclass decision is right, or the absolute error.
        squares: The squared error, for regression.
        shared: For multiclass scores, the chance of any class given its own score.
        confusion: For each decision of a multiclass model, a factor for the chance of each other class.
        dispersions: For regression, the variance of each of the two errors over the square of its expected value.
    """

    edges: np.ndarray
    main: MeanModel
    squares: MeanModel | None = None
    shared: Curve | None = None
    confusion: np.ndarray | None = None
    dispersions: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def fit(cls, task: Task, outputs: Outputs, labels: np.ndarray, booster: Booster) -> tuple[Self, np.ndarray]:
        """Return the model, and its result for each row from trees that were grown without that row."""
        edges, values = edges_of(outputs.values)[None], on_curve_scale(task, outputs.values)
        booster = booster._replace(
            bins=_with_outputs(booster.bins, outputs, edges), is_category=np.append(booster.is_category, [False, True])
        )
        if task.kind == "binary":
            main, positive = booster.fit_mean("logit", values, labels, _FOR_CLASSES)
            return cls(edges, main), np.column_stack([1 - positive, positive])
        if task.kind == "regression":
            errors = known_outcomes(task, outputs, labels)
            main, absolute = booster.fit_mean("log", values, errors[:, 0], _FOR_ERRORS)
            squares, squared = booster.fit_mean("log", _log(absolute), errors[:, 1], _FOR_ERRORS)
            expected = np.column_stack([absolute, squared])
            first, second = np.square(errors - expected).sum(0) / np.square(expected).sum(0).clip(1e-300)
            return cls(edges, main, squares, dispersions=(float(first), float(second))), expected
        main, right = booster.fit_mean("logit", values, (outputs.decisions == labels) * 1.0, _FOR_CLASSES)
        actual, shared = known_outcomes(task, outputs, labels), None
        if outputs.scores is not None:
            some = booster.rng.permutation(actual.size)[:_MOST_SCORES]
            shared = Curve.fit("logit", on_curve_scale(task, outputs.scores.flat[some]), actual.flat[some])
        plain = cls(edges, main, shared=shared, confusion=np.ones((len(task.classes),) * 2))
        seen, expected = np.zeros((2, len(task.classes), len(task.classes)))
        np.add.at(seen, outputs.decisions, actual)
        np.add.at(expected, outputs.decisions, plain._chances(task, outputs, right))
        model = cls(edges, main, shared=shared, confusion=(seen + _CONFUSION_PRIOR) / (expected + _CONFUSION_PRIOR))
        return model, model._chances(task, outputs, right)

    def __call__(self, task: Task, outputs: Outputs, bins: np.ndarray) -> np.ndarray:
        """Return the result for each row."""
        bins = _with_outputs(bins, outputs, self.edges)
        main = self.main(on_curve_scale(task, outputs.values), bins)
        if self.squares:
            return np.column_stack([main, self.squares(_log(main), bins)])
        return np.column_stack([1 - main, main]) if task.kind == "binary" else self._chances(task, outputs, main)

    def figures(self, task: Task, outputs: Outputs, expected: np.ndarray, windows: int = 1) -> list[Figures]:
        """Return the metrics of successive windows of one size, from this model's result or from `known_outcomes`."""
        expected, decisions = expected.reshape(windows, -1, expected.shape[1]), outputs.decisions.reshape(windows, -1)
        if task.kind == "regression":
            errors, rows = np.ascontiguousarray(expected.swapaxes(1, 2)), expected.shape[1]
            means, variances = errors.sum(2) / rows, np.square(errors).sum(2) * self.dispersions / rows**2
            pairs = (map(Figure, *own) for own in zip(means.tolist(), variances.tolist(), strict=True))
            return [{"mae": absolute, "rmse": metrics.root_of(squared)} for absolute, squared in pairs]
        chances = metrics.Chances(expected)
        found: dict[Metric, list[Figure | None]] = {"accuracy": chances.accuracy(decisions)}
        if outputs.scores is not None:
            found["roc_auc"] = chances.roc_auc(outputs.scores.reshape(expected.shape))
        found["f1"] = chances.f1(decisions)
        return [dict(zip(found, own, strict=True)) for own in zip(*found.values(), strict=True)]

    def _chances(self, task: Task, outputs: Outputs, right: np.ndarray) -> np.ndarray:
        """Give each multiclass decision its chance of being right, and share the rest among the other classes."""
        assert self.confusion is not None
        decided = outputs.decisions[:, None] == np.arange(len(task.classes))
        others = self.confusion.take(outputs.decisions, 0)
        if self.shared and outputs.scores is not None:
            others = others * expit(self.shared(on_curve_scale(task, outputs.scores)))
        others, right = np.where(decided, 0.0, others), right * (outputs.decisions >= 0)
        return np.where(decided, right[:, None], others * ((1 - right) / np.einsum("ij->i", others))[:, None])


def known_outcomes(task: Task, outputs: Outputs, labels: np.ndarray) -> np.ndarray:
    """Return what labels show, in the form of a `LabelModel`'s result."""
    if task.kind == "regression":
        return np.abs(outputs.values - labels)[:, None] ** [1, 2]
    return metrics.one_hot(labels, len(task.classes))


def expected_loss(task: Task, outputs: Outputs, expected: np.ndarray) -> np.ndarray:
    """Return each row's chance of a wrong decision, or its expected absolute error."""
    if task.kind == "regression":
        return expected[:, 0]
    return 1 - (metrics.one_hot(outputs.decisions, len(task.classes)) * expected).sum(1)


def _with_outputs(bins: np.ndarray, outputs: Outputs, edges: np.ndarray) -> np.ndarray:
    decisions = (outputs.decisions % BINS).astype(np.uint8)
    return np.concatenate([bins, to_bins(np.ascontiguousarray(outputs.values[None]), edges), decisions[None]])


def _log(errors: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(errors, 1e-300))
