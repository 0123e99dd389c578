"""Define what the symptom statistics of a window hand to the alarm rule."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from latentwatch.core.findings import DIRECT, Subject, Symptom

NEW_VALUE = "(new value)"  # This stands for every value of a categorical column that the reference lacks.


@dataclass(frozen=True, eq=False)
class SymptomTable:
    """Describe a reference's symptom statistics. All of its windows share one such record.

    Attributes:
        subjects: What each statistic is about.
        predictors: For each column, how far a change of one standard deviation in another moves its prediction.
        lengths: The numbers of windows over which a step is tested.
        first_history: The history that the alarm rule starts from, with shape (windows, statistics).
        first_rows: The number of rows that each of those windows is worth.
        critical_effects: The least effect that is critical, for the statistics that healthy changes move a long way.
    """

    subjects: tuple[Subject, ...]
    predictors: dict[str, dict[str, float]]
    lengths: tuple[int, ...]
    first_history: np.ndarray
    first_rows: int
    critical_effects: dict[int, float] = field(default_factory=dict)

    @cached_property
    def rising(self) -> np.ndarray:
        """Mark the statistics for which only a rise is a fault."""
        return np.array([subject.symptom in DIRECT for subject in self.subjects], bool)

    @cached_property
    def local_weights(self) -> np.ndarray:
        """Return the weight of each statistic's local standard error, which is measured in its recent windows.

        A fault that touches few rows makes its own windows noisy, so direct symptoms and slices get less weight.
        """
        return np.where(self.rising | [subject.slice is not None for subject in self.subjects], 0.75, 1)

    @cached_property
    def absences(self) -> np.ndarray:
        """Return the positions of the statistics for absent values."""
        return np.flatnonzero([subject.symptom == "absent" for subject in self.subjects])

    @cached_property
    def levels(self) -> np.ndarray:
        """Return the positions of the numeric columns' levels."""
        return np.flatnonzero([subject.symptom == "level" for subject in self.subjects])

    @cached_property
    def mix(self) -> list[int]:
        """Return the positions of the known values' shares, if healthy changes move them, as they do in time order."""
        subjects = ((position, self.subjects[position]) for position in self.critical_effects)
        return [position for position, one in subjects if one.symptom == "share" and one.value != NEW_VALUE]

    @cached_property
    def by_column(self) -> dict[str, list[int]]:
        """Return the positions of each column's statistics."""
        groups: dict[str, list[int]] = {}
        for position, subject in enumerate(self.subjects):
            groups.setdefault(subject.column, []).append(position)
        return groups

    def moved_by_context(self, columns: Iterable[str]) -> list[int]:
        """Return the positions of the statistics of these columns that do not allow for the context."""
        positions = []
        for column in columns:
            positions += self._positions(column, ("low", "high", "scatter", "roughness", "share"))
            positions += [] if self.means(column) else self._positions(column, ("stuck",))
        return [i for i in positions if self.subjects[i].value != NEW_VALUE]

    def means(self, column: str, within: tuple[str, str] | None = None) -> list[int]:
        """Return the positions of a numeric column's level and relation, in that order. A slice has only the latter."""
        return self._positions(column, ("level", "relation"), within)

    def scatter(self, column: str, within: tuple[str, str] | None = None) -> list[int]:
        """Return the position of a numeric column's scatter, as a list."""
        return self._positions(column, ("scatter",), within)

    def locations(self, column: str) -> list[int]:
        """Return the positions of the statistics that move when a numeric column is shifted."""
        return self._positions(column, ("level", "relation", "low", "high"))

    def _positions(
        self, column: str, symptoms: tuple[Symptom, ...], within: tuple[str, str] | None = None
    ) -> list[int]:
        subjects = ((i, self.subjects[i]) for i in self.by_column.get(column, ()))
        return [i for i, subject in subjects if subject.symptom in symptoms and subject.slice == within]


@dataclass(frozen=True, slots=True, eq=False)
class Symptoms:
    """Hold the symptom statistics of one window. The last axis of each array follows `statistics.subjects`.

    Attributes:
        statistics: The description of the statistics.
        rows: The number of rows that they were measured on.
        noise: The standard deviation of a step in healthy windows of this size, with shape (lengths, statistics).
        reference_noise: The same for the mean of the windows after a step, around its value in the reference.
        values: The statistics, where 0 is usual and NaN is unknown. For "absent" it is the evidence in nats.
        units: The effect of a change of 1 in each value.
        expected: The figure that a finding would report for the reference.
        observed: The figure that it would report for this window.
        new_values: For each categorical column, its commonest value that the reference lacks.
        follows_reference: Whether the reference's end is the recent past of these rows. In time order, that takes
            times which show it.
        confounded: The columns that depend on the user's context columns, if the mix of those has changed.
        without_times: Whether the reference has times but these rows lack them, so that the calendar was not used.
    """

    statistics: SymptomTable
    rows: int
    noise: np.ndarray
    reference_noise: np.ndarray
    values: np.ndarray
    units: np.ndarray
    expected: np.ndarray
    observed: np.ndarray
    new_values: dict[str, str]
    follows_reference: bool = True
    confounded: tuple[str, ...] = ()
    without_times: bool = False


_Array = np.ndarray
# These are the types of the fields of `Symptoms` that follow `statistics`, in order.
MeasuredFields = tuple[int, _Array, _Array, _Array, _Array, _Array, _Array, dict[str, str], bool, tuple[str, ...], bool]
