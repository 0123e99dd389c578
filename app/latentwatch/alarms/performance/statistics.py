"""Compute, for each labelled row, the statistics that the rule adds up. A higher value is worse in each."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from latentwatch.alarms.performance.records import losses_of
from latentwatch.data.task import Task

# LOSS is the row's loss. SURPRISE is its excess over the expected loss, which counts most where little was expected.
# EXPECTED is the expected loss, which rises without the labels' noise when the rows get harder. RANKING is the row's
# influence on 1 − AUROC, for a binary model with a score.
LOSS, SURPRISE, EXPECTED, RANKING = range(4)
STATISTICS = 4

# These were chosen by hand.
_LARGEST_ERROR = 0.995  # An error counts at most as much as this quantile of the reference's, so that outliers do not.
_SURPRISE_FLOOR = 0.3  # This share of the mean loss is added to the expected loss before dividing by it.
_MOST_CLASSES = 15  # Rarer classes form one more group.
_GROUP_EDGES = 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.99  # These quantiles group numeric labels.
_PLACES = 257


@dataclass(frozen=True, eq=False)
class RowStatistics:
    """Hold what the statistics need from the labelled reference.

    Attributes:
        task: The model's task.
        largest_loss: The cap on a row's loss.
        mean_loss: The mean of the capped losses.
        groups: The edges between the groups of numeric labels, or the group of each class and of an unknown one.
        scores: Some scores of a binary model, in order. It is empty for any other model.
        influences: The RANKING of a row with each of those scores, for each of the two labels.
    """

    task: Task
    largest_loss: float
    mean_loss: float
    groups: np.ndarray
    scores: np.ndarray
    influences: np.ndarray

    @classmethod
    def fit(cls, task: Task, rows: np.ndarray) -> Self:
        """Describe the labelled rows of a reference."""
        losses, labels, largest = losses_of(task, rows), rows["label"], 1.0
        if task.kind == "regression":
            largest = float(np.quantile(losses, _LARGEST_ERROR)) or float(losses.max()) or 1e-6 * float(labels.std())
            groups = np.unique(np.quantile(labels, _GROUP_EDGES))
        else:
            counts = np.bincount(labels.astype(np.int64), minlength=len(task.classes) + 1)
            groups = np.argsort(np.argsort(-counts, kind="stable")).clip(max=_MOST_CLASSES)
        scores, influences = np.zeros(0), np.zeros((2, 0))
        if task.kind == "binary" and task.scores:
            scores = np.unique(np.quantile(rows["value"], np.linspace(0, 1, _PLACES), method="nearest"))
            influences = np.array([_influences(scores, rows["value"], labels == own, own) for own in (0, 1)])
        mean = max(float(losses.clip(max=largest).mean()), largest / len(rows))
        return cls(task, largest, mean, groups, scores, influences)

    @property
    def group_count(self) -> int:
        """Return the number of groups of labels."""
        return len(self.groups) + 1 if self.task.kind == "regression" else int(self.groups.max()) + 1

    def groups_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the group of each row's label."""
        if self.task.kind == "regression":
            return np.searchsorted(self.groups, rows["label"])
        return self.groups[rows["label"].astype(np.int64)]

    def losses(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's capped loss."""
        return losses_of(self.task, rows).clip(max=self.largest_loss)

    def surprise_weights(self, rows: np.ndarray) -> np.ndarray:
        """Return the weight of each row's excess loss."""
        return self.mean_loss / (rows["expected"] + _SURPRISE_FLOOR * self.mean_loss)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return the statistics, with shape (rows, statistics)."""
        values = np.zeros((len(rows), STATISTICS))
        values[:, LOSS], values[:, EXPECTED] = self.losses(rows), rows["expected"].clip(max=self.largest_loss)
        values[:, SURPRISE] = (values[:, LOSS] - values[:, EXPECTED]) * self.surprise_weights(rows)
        if self.scores.size:
            negative, positive = (np.interp(rows["value"], self.scores, one) for one in self.influences)
            values[:, RANKING] = np.where(rows["label"] == 1, positive, negative)
        return values


def _influences(scores: np.ndarray, values: np.ndarray, is_own: np.ndarray, own: int) -> np.ndarray:
    """Return how much a row of one class, with each of these scores, adds to the share of pairs in the wrong order."""
    others = np.sort(values[~is_own])
    below = (np.searchsorted(others, scores) + np.searchsorted(others, scores, "right")) / (2 * len(others))
    wrong = 1 - below if own else below
    return (wrong - np.interp(values[is_own], scores, wrong).mean()) / is_own.mean()
