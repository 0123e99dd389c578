"""Define what the symptom statistics of a window hand to the alarm rule."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentwatch.core.findings import DIRECT, Subject

NEW_VALUE = "(new value)"  # This stands for every value of a categorical column that the reference lacks.


@dataclass(frozen=True, eq=False)
class Statistics:
    """Describe a reference's statistics. All of its windows share one such record."""

    subjects: tuple[Subject, ...]
    predictors: dict[
        str, dict[str, float]
    ]  # for each column, how far a change of 1 s.d. in another moves its prediction
    lengths: tuple[int, ...]  # the numbers of windows over which a step is tested
    first_history: np.ndarray  # (windows, statistics): the recent past of a stream that has just begun
    first_rows: int  # the rows that each of those windows is worth

    @cached_property
    def rising(self) -> np.ndarray:
        """Mark the statistics for which only a rise is a fault."""
        return np.array([subject.symptom in DIRECT for subject in self.subjects], bool)

    @cached_property
    def local_weights(self) -> np.ndarray:
        """Return how far each statistic's local standard error counts.

        A fault that touches few rows makes its own windows noisy, so counts and slices are allowed a third more.
        """
        return np.where(self.rising | [subject.slice is not None for subject in self.subjects], 0.75, 1)

    @cached_property
    def absences(self) -> np.ndarray:
        return np.flatnonzero([subject.symptom == "absent" for subject in self.subjects])

    @cached_property
    def by_column(self) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for position, subject in enumerate(self.subjects):
            groups.setdefault(subject.column, []).append(position)
        return groups

    def means(self, column: str, within: tuple[str, str] | None = None) -> list[int]:
        """Return the positions of a numeric column's level and relation, in that order. A slice has only the latter."""
        subjects = ((i, self.subjects[i]) for i in self.by_column.get(column, ()))
        return [i for i, subject in subjects if subject.symptom in ("level", "relation") and subject.slice == within]


@dataclass(frozen=True, slots=True, eq=False)
class Symptoms:
    """Hold the statistics of one window. The last axis of each array follows `statistics.subjects`."""

    statistics: Statistics
    rows: int
    noise: np.ndarray  # (lengths, statistics): the standard deviation of a step in healthy windows of this size
    values: np.ndarray  # 0 is usual in the reference, and NaN is unknown; for `absent`, the evidence in nats
    units: np.ndarray  # the effect of a change of 1 in the value
    expected: np.ndarray
    observed: np.ndarray
    new_values: dict[str, str]  # for each categorical column, its commonest value that the reference lacks
