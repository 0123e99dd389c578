"""Measure the metrics of labelled rows."""

import math

import numpy as np

from latentwatch.alarms.performance.records import losses_of
from latentwatch.core import quality_metrics as metrics
from latentwatch.core.quality import ERRORS, Estimate, Metric, Performance
from latentwatch.data.task import Task

UNREPRESENTATIVE = "the rows that have a label so far are not typical of the traffic"

_PARTS, _STUDENT = 10, 1.833  # The jackknife has this many parts, and this is Student's 95% quantile for them.
_FEWEST_ROWS = 2 * _PARTS
_SELECTION_ERRORS = 4.0  # Chosen by hand, so that labels that arrive at random never seem selected.


def measured_quality(task: Task, rows: np.ndarray) -> Performance:
    """Return the metrics of labelled rows, such as `PerformanceState.rows`, with 90% intervals.

    The result is empty for fewer than 20 rows. It has no AUROC for more than two classes, as only one score is kept.
    """
    if len(rows) < _FEWEST_ROWS:
        return {}
    rows = rows[np.argsort(rows["row"])]
    part, note = np.arange(len(rows)) * _PARTS // len(rows), "" if are_representative(rows) else UNREPRESENTATIVE
    # Leaving out runs of neighbouring rows widens the interval where they depend on each other.
    without = [metrics_of(task, rows[part != one]) for one in range(_PARTS)]
    result = {}
    for metric, value in metrics_of(task, rows).items():
        error = float(np.std([one.get(metric, value) for one in without])) * math.sqrt(_PARTS - 1)
        margin = _STUDENT * error if metric in ERRORS else max(_STUDENT * error, 1 / len(rows))
        high = value + margin if metric in ERRORS else min(1.0, value + margin)
        result[metric] = Estimate(value, max(0.0, value - margin), high, task.reference[metric], note)
    return result


def metrics_of(task: Task, rows: np.ndarray) -> dict[Metric, float]:
    """Return the metrics that these labelled rows define."""
    losses = losses_of(task, rows)
    if task.kind == "regression":
        return {"mae": float(losses.mean()), "rmse": math.sqrt(np.square(losses).mean())}
    labels, decisions, count = rows["label"], rows["decision"], 2
    if task.kind == "multiclass":  # Numbering only the classes that occur keeps the arrays small.
        present, positions = np.unique([labels, np.where(decisions < 0, -2, decisions)], return_inverse=True)
        (labels, decisions), count = positions.reshape(2, -1), max(3, len(present))
    actual, has_score = metrics.Chances(metrics.one_hot(labels, count)[None]), task.kind == "binary" and task.scores
    area = actual.roc_auc(np.column_stack([rows["value"]] * 2)[None])[0] if has_score else None
    others: dict[Metric, metrics.Figure | None] = {"roc_auc": area, "f1": actual.f1(decisions[None])[0]}
    return {"accuracy": 1 - float(losses.mean()), **{name: one.value for name, one in others.items() if one}}


def are_representative(rows: np.ndarray) -> bool:
    """Say whether the predictions of the labelled rows are like those of the windows that they came from."""
    leans = rows["lean"].astype(np.float64)
    return bool(abs(leans.sum()) <= _SELECTION_ERRORS * np.linalg.norm(leans))
