"""Compute the symptom statistics of a batch of equal windows. Arrays of rows have shape (columns, windows, rows)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentwatch.core.findings import Subject
from latentwatch.detection.symptoms import of_slices
from latentwatch.detection.symptoms.columns import FIRST_COMMON, NEW
from latentwatch.detection.symptoms.figures import EXPECTED, UNIT
from latentwatch.detection.symptoms.modes import Modes, cells_of
from latentwatch.detection.symptoms.of_categories import measure_categories, measure_marks
from latentwatch.detection.symptoms.of_residuals import measure_order, measure_phases, measure_residuals
from latentwatch.detection.symptoms.of_slices import SLICE_RESIDUAL
from latentwatch.detection.symptoms.of_values import measure_ties, measure_unseen
from latentwatch.detection.symptoms.positions import list_blocks
from latentwatch.detection.symptoms.scales import Scales
from latentwatch.detection.symptoms.terms import ColumnRoles, Encoded, Regression


class Rows(NamedTuple):
    """Hold the encoded rows and their residuals. `Encoded` describes the fields that are not listed here.

    Attributes:
        level: The residuals given the context.
        relation: The residuals given the whole row.
        cycles: The cosines, and then the sines, of the columns that are cycles.
    """

    standard: np.ndarray
    scores: np.ndarray
    level: np.ndarray
    relation: np.ndarray
    codes: np.ndarray
    off_calendar: np.ndarray
    numbers: np.ndarray
    unbounded: np.ndarray
    cycles: np.ndarray

    @classmethod
    def of(cls, encoded: Encoded, regression: Regression, layout: ColumnRoles) -> "Rows":
        """Apply the regressions to encoded rows."""
        standard, terms, codes, off_calendar, numbers, unbounded = encoded
        (level, relation), cycles = regression.residuals(terms, layout), terms[layout.plan.cycle_targets]
        return cls(standard, terms[: layout.watched], level, relation, codes, off_calendar, numbers, unbounded, cycles)

    def take(self, positions: np.ndarray) -> "Rows":
        """Return the rows at these positions, which may have the shape (windows, rows)."""
        return Rows(*(array.take(positions, axis=1) for array in self))


@dataclass(slots=True)
class Group:
    """Hold some statistics for which nulls are fitted. Arrays have shape (statistics, windows).

    Attributes:
        subjects: A function that says what each statistic is about.
        values: The statistics.
        least_noise: A floor on their noise, before it is divided by √rows.
        observed: The figure to report for each.
        expected: The figure to compare that with, or None for what is usual in the reference.
        units: The effect of a change of 1 in a value.
    """

    subjects: Callable[[], list[Subject]]
    values: np.ndarray
    least_noise: np.ndarray | float
    observed: np.ndarray
    expected: np.ndarray | None = None
    units: np.ndarray | float = 1.0


class Statistics:
    """The statistics of one reference, with all that measuring them needs and that does not depend on the window."""

    def __init__(self, layout: ColumnRoles, scales: Scales, modes: Modes) -> None:
        self._layout, self._scales, self._modes = layout, scales.packed, modes
        self._blocks = list_blocks(layout, modes)
        self._lengths = [block.length for block in self._blocks.values()]
        starts = dict(zip(self._blocks, np.cumsum([0, *self._lengths]).tolist(), strict=False))

        def starts_of(*names: str) -> tuple[int, ...]:
            return tuple(starts[name] for name in names)

        self._starts = starts
        self._of_ties = starts_of("missing", "stuck", "median", "absent", "default", "low", "high")
        self._of_residuals, self._of_order = starts_of("level", "relation", "scatter"), starts_of("gaps", "roughness")
        self._of_slices = starts_of("slice missing", "slice unseen", "slice scatter", "slice relation")
        self._of_categories = starts_of("category missing", "category stuck", "new share", "share", "value absent")
        self._common = modes.cells, modes.entries, modes.medians
        self._missing_with = np.array([-1 if n.missing_with is None else n.missing_with for n in layout.numbers], int)
        self._sliced_discrete = modes.discrete[modes.discrete < layout.sliced]
        categories = list(enumerate(layout.categories))
        self._watched_values = np.array([(j, one.watched) for j, one in categories if not one.context], int)
        codes = ((j, [*range(FIRST_COMMON, FIRST_COMMON + one.slices), NEW]) for j, one in categories if one.slices)
        self._slices = np.array([(j, code) for j, some in codes for code in some], np.uint8)

    def subjects(self) -> list[Subject]:
        """Say what each statistic is about."""
        return [subject for block in self._blocks.values() for subject in block.subjects()]

    def least_noise(self) -> np.ndarray:
        """Return a floor on each statistic's noise, before it is divided by √rows."""
        return np.repeat([block.least_noise for block in self._blocks.values()], self._lengths)

    def blank(self, usual: np.ndarray | float = np.nan) -> np.ndarray:
        """Return the table of one window, with the figures that no window changes. `usual` are the expected ones."""
        table = np.full((4, 1, sum(self._lengths)), np.nan, np.float32)
        table[UNIT], table[EXPECTED] = np.repeat([block.unit for block in self._blocks.values()], self._lengths), usual
        return table

    def measure(self, rows: Rows, blank: np.ndarray | None = None) -> np.ndarray:
        """Return the values, the units, and the expected and observed figures, each with shape (windows, statistics).

        A figure is NaN if too few cells are known.
        """
        table = (self.blank() if blank is None else blank).repeat(rows.standard.shape[1], 1)
        if self._layout.watched:
            self._measure_numbers(rows, table)
        if len(self._watched_values):
            measure_categories(rows.codes, self._watched_values, table, self._of_categories)
        if self._layout.calendar_columns:
            measure_marks(rows.off_calendar, table, self._starts["clock"])
        if self._layout.cycles:
            measure_phases(rows.cycles, rows.relation[self._layout.watched :], table, self._starts["phase"])
        return table

    def _measure_numbers(self, rows: Rows, table: np.ndarray) -> None:
        scales, modes, scores = self._scales, self._modes, rows.scores
        cells, entries = cells_of(rows.standard[: len(scores)], scales)
        entries.sort()
        measure_ties(cells, entries, scales, self._common, table, self._of_ties)
        middles = np.empty(scores.shape[:2], np.float32)
        measure_residuals(rows.unbounded, scores, rows.level, rows.relation, scales, middles, table, self._of_residuals)
        if self._layout.ordered:
            measure_order(rows.standard, scores, self._missing_with, table, self._of_order)
        if len(modes.discrete):
            measure_unseen(rows.numbers, modes.discrete, modes.bits, modes.limits, table, self._starts["unseen"])
        if len(self._slices):
            self._measure_slices(rows, middles, table)

    def _measure_slices(self, rows: Rows, middles: np.ndarray, table: np.ndarray) -> None:
        (_, windows, size), slices, discrete = rows.scores.shape, len(self._slices), self._sliced_discrete
        quantities = of_slices.blank_quantities(windows, self._layout.sliced, size, any_discrete=len(discrete) > 0)
        of_slices.put_residuals(rows.unbounded, rows.scores, rows.relation, middles, quantities)
        if len(discrete):
            of_slices.put_unseen(rows.numbers, discrete, self._modes.bits, self._modes.limits, quantities)
        members, counts = np.empty((windows, slices + 1, size), np.float32), np.empty((windows, slices), np.int32)
        of_slices.mark_members(rows.codes, self._slices, members, counts)
        sums = (members @ quantities.reshape(windows, -1, size).mT).reshape(windows, slices + 1, *quantities.shape[1:3])
        of_slices.measure_slices(sums, counts, size, self._scales, table, self._of_slices)


def measure(rows: Rows, layout: ColumnRoles, scales: Scales, modes: Modes) -> list[Group]:
    """Return all the statistics, in the form from which nulls are fitted."""
    statistics = Statistics(layout, scales, modes)
    values, units, expected, observed = statistics.measure(rows).mT
    return [Group(statistics.subjects, values, statistics.least_noise(), observed, expected, units)]


def slice_spreads(rows: Rows, layout: ColumnRoles) -> dict[tuple[str, str], float]:
    """Return the standard deviation of what a slice's statistic averages, by symptom and column."""
    spreads = {}
    for number, standard, residuals in zip(layout.numbers[: layout.sliced], rows.standard, rows.relation, strict=False):
        missing = np.isnan(standard)
        spreads["missing", number.name] = float(missing.std())
        spreads["relation", number.name] = float((residuals.clip(-SLICE_RESIDUAL, SLICE_RESIDUAL) * ~missing).std())
        spreads["scatter", number.name] = spreads["relation", number.name]
    return spreads
