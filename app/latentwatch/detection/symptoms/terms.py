"""Turn rows into regression terms, and predict each numeric column from the others and from the context."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentwatch.compute.kernels.cpu_rows import compiled
from latentwatch.data.schema import Batch
from latentwatch.detection.symptoms.calendar import CalendarColumn
from latentwatch.detection.symptoms.calendar_terms import count_calendar_terms, put_calendar_terms, put_harmonics
from latentwatch.detection.symptoms.columns import FIRST_COMMON, Category, Number, encode
from latentwatch.detection.symptoms.figures import clipped
from latentwatch.detection.symptoms.scales import LARGEST_SCORE, Scales

# Up to this many numbers have two terms each: the score and the standardised value. In a wider table each has only its
# score, to keep scoring quick.
_MAX_TWO_TERMS = 32
_CYCLE_HARMONICS = 4


class _Plan(NamedTuple):
    """Hold the lists of `ColumnRoles` in the forms that are quickest to use. A slice selects rows without a copy."""

    numbers: np.ndarray | slice
    context_terms: np.ndarray | slice
    targets: np.ndarray | slice
    cycle_targets: np.ndarray | slice
    gappy: np.ndarray
    indicators: np.ndarray  # This is the number of each category's terms.


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """Hold the names and roles of the columns, and the other settings that are not arrays. It is stored as JSON."""

    numbers: tuple[Number, ...]  # The watched ones come first.
    categories: tuple[Category, ...]
    calendar_columns: tuple[CalendarColumn, ...]
    periods: tuple[str, ...]
    ordered: bool
    sliced: int  # This many numeric columns are compared between slices.

    @cached_property
    def watched(self) -> int:
        """Return how many numeric columns are watched."""
        return sum(not number.context for number in self.numbers)

    @cached_property
    def named_context_terms(self) -> np.ndarray:
        """List the terms of the columns that the user has named as context."""
        named = [number.context for number in self.numbers] + [category.context for category in self.categories]
        return np.flatnonzero(np.array([*named, False])[self.owners])

    @cached_property
    def names(self) -> list[str]:
        """Return the names of the numbers, and then of the categories."""
        return [number.name for number in self.numbers] + [category.name for category in self.categories]

    @cached_property
    def cycles(self) -> list[int]:
        """List the numbers that run in a cycle."""
        return [j for j, number in enumerate(self.numbers) if number.period]

    @cached_property
    def gappy(self) -> list[int]:
        """List the numbers that have missing values in the reference."""
        return [j for j, number in enumerate(self.numbers) if number.has_gaps]

    @cached_property
    def positions(self) -> np.ndarray:
        """Return the position of each number in a batch."""
        return np.array([number.position for number in self.numbers], int)

    @cached_property
    def owners(self) -> np.ndarray:
        """Return the column behind each term, counting numbers and then categories. The calendar's is −1."""
        count = len(self.numbers)
        owners = [*range(count)] * (2 if count <= _MAX_TWO_TERMS else 1) + self.gappy
        owners += [j for j in self.cycles for _ in range(2 * _CYCLE_HARMONICS)]
        owners += [count + j for j, category in enumerate(self.categories) for _ in category.common]
        return np.array(owners + [-1] * count_calendar_terms(self.periods), int)

    @cached_property
    def context_terms(self) -> np.ndarray:
        """List the terms of what is known about a row: the calendar, cycles, and the columns named as context."""
        known = [n.context or n.period > 0 for n in self.numbers] + [c.context for c in self.categories] + [True]
        return np.flatnonzero(np.array(known)[self.owners])

    @cached_property
    def targets(self) -> np.ndarray:
        """List the terms that are predicted: each watched column's score, and each cycle's cosine and sine."""
        cosines = [np.flatnonzero(self.owners == j)[-2 * _CYCLE_HARMONICS] for j in self.cycles]
        return np.array([*range(self.watched), *cosines, *(term + _CYCLE_HARMONICS for term in cosines)], int)

    @cached_property
    def plan(self) -> _Plan:
        """Return what each window needs to be encoded."""
        selections = self.positions, self.context_terms, self.targets, self.targets[self.watched :]
        numbers, context, targets, cycles = map(_as_slice, selections)
        indicators = np.array([len(category.common) for category in self.categories], int)
        return _Plan(numbers, context, targets, cycles, np.array(self.gappy, int), indicators)


def _as_slice(positions: np.ndarray) -> np.ndarray | slice:
    """Return positions as a slice, if they follow each other."""
    first = int(positions[0]) if len(positions) else 0
    return slice(first, first + len(positions)) if (np.diff(positions) == 1).all() else positions


class Encoded(NamedTuple):
    """Hold encoded rows. The last axis of each array follows the rows.

    Attributes:
        standard: The numbers in standard deviations, with NaN where missing.
        terms: The centred terms. The first are the numbers' scores, which are 0 where missing.
        codes: The codes of the categorical columns.
        off_calendar: For each calendar column, a mask of the rows that contradict their time.
        numbers: The numbers as they came, in double precision.
        unbounded: The numbers' scores before they were clipped, with NaN where missing.
    """

    standard: np.ndarray
    terms: np.ndarray
    codes: np.ndarray
    off_calendar: np.ndarray
    numbers: np.ndarray
    unbounded: np.ndarray


def encode_rows(table: Batch, layout: ColumnRoles, scales: Scales, term_means: np.ndarray | None) -> Encoded:
    """Encode rows. An unknown term is set to its mean, or is NaN if `term_means` is None."""
    rows, plan = len(table), layout.plan
    terms = np.empty((len(layout.owners), rows), np.float32)
    numbers = table.numbers.T[plan.numbers].astype(np.float64, order="C")
    standard = scales.standardise(numbers)
    scores = scales.scores(standard)
    start = _put_numbers(standard, scores, plan.gappy, terms)
    for j in layout.cycles:
        turns = standard[j] * (scales.spread[j] / layout.numbers[j].period)
        start = put_harmonics(turns, _CYCLE_HARMONICS, terms, start)
    codes = encode(table.categories, layout.categories)
    if layout.categories:
        start = _put_indicators(codes, plan.indicators, terms, start)
    if layout.periods:
        put_calendar_terms(table, layout.periods, terms[start:])
    if term_means is not None:
        _centre(terms, term_means)
    off_calendar = np.empty((len(layout.calendar_columns), rows), bool)
    for j, column in enumerate(layout.calendar_columns):
        off_calendar[j] = column.disagrees(table)
    return Encoded(standard, terms, codes, off_calendar, numbers, scores)


@compiled
def _put_numbers(standard: np.ndarray, scores: np.ndarray, gappy: np.ndarray, terms: np.ndarray) -> int:
    """Write the first terms, which are those of the numbers and their gaps, and return how many they are."""
    count, rows = standard.shape
    start = 2 * count if count <= _MAX_TWO_TERMS else count
    for j in range(count):
        for i in range(rows):
            terms[j, i] = clipped(scores[j, i], np.float32(LARGEST_SCORE))
    for j in range(start - count):
        for i in range(rows):
            terms[count + j, i] = clipped(standard[j, i], np.float32(2 * LARGEST_SCORE))
    for k in range(len(gappy)):
        j = gappy[k]
        for i in range(rows):
            terms[start + k, i] = np.float32(np.isnan(standard[j, i]))
    return start + len(gappy)


@compiled
def _put_indicators(codes: np.ndarray, counts: np.ndarray, terms: np.ndarray, start: int) -> int:
    """Write a term for each common value, which is unknown for other values. Return the position of the next term."""
    for j in range(len(codes)):
        for code in range(FIRST_COMMON, FIRST_COMMON + counts[j]):
            for i in range(codes.shape[1]):
                own = codes[j, i]
                terms[start, i] = np.float32(np.nan) if own < FIRST_COMMON else np.float32(own == np.uint8(code))
            start += 1
    return start


@compiled
def _centre(terms: np.ndarray, means: np.ndarray) -> None:
    for j in range(len(terms)):
        mean = means[j, 0]
        for i in range(terms.shape[1]):
            centred = terms[j, i] - mean
            terms[j, i] = np.float32(0) if np.isnan(centred) else centred


@dataclass(frozen=True)
class Regression:
    """Hold the weights of ridge regressions, one for each target.

    `on_context` has shape (watched numbers, context terms), and `on_row` has shape (targets, terms). A column's own
    terms have no weight.
    """

    on_context: np.ndarray
    on_row: np.ndarray

    @classmethod
    def solve(cls, gram: np.ndarray, rows: int, layout: ColumnRoles) -> "Regression":
        """Solve every regression from one inverse of the terms' Gram matrix."""
        owners, context, watched = layout.owners, layout.context_terms, layout.watched
        # The penalty on a term of variance 1 grows with the number of terms, so that a short, wide table is safe.
        gram = gram + np.diag(0.1 + np.diag(gram) * (1e-4 + (len(gram) / rows) ** 2))
        on_context = np.linalg.solve(gram[np.ix_(context, context)], gram[context, :watched]).T
        on_context[owners[context] == np.arange(watched)[:, None]] = 0
        precision, on_row = np.linalg.inv(gram), np.zeros((len(layout.targets), len(gram)))
        for weights, target in zip(on_row, layout.targets, strict=True):
            own = np.flatnonzero(owners == owners[target])
            weights[:] = -np.linalg.solve(precision[np.ix_(own, own)], precision[own])[own == target][0]
            weights[own] = 0
        return cls(on_context.astype(np.float32, order="C"), on_row.astype(np.float32))

    def residuals(self, terms: np.ndarray, layout: ColumnRoles) -> tuple[np.ndarray, np.ndarray]:
        """Return the residuals given the context, and those given the whole row."""
        level = terms[: layout.watched]
        if len(layout.context_terms):
            level = level - self.on_context @ terms[layout.plan.context_terms]
        return level, terms[layout.plan.targets] - self.on_row @ terms
