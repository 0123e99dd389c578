"""Turn rows into regression terms, and predict each numeric column from the others and from the context."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentwatch.data.schema import Batch
from latentwatch.detection.symptoms.calendar import CalendarColumn, calendar_terms, harmonics
from latentwatch.detection.symptoms.columns import FIRST_COMMON, Category, Number, encode

GRID = 64  # Values count as equal if they agree to 1 / GRID of their spread, so finer rounding adds no ties.
LARGEST_SCORE = 6.0  # Scores are clipped at this many standard deviations, so that no row dominates a window.
# Up to this many numbers have two terms each: the score and the standardised value. In a wider table each has only its
# score, to keep scoring quick.
_MAX_TWO_TERMS = 32
_CYCLE_HARMONICS = 4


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
    def codes_by_value(self) -> list[dict[str | None, int]]:
        """Return the code of each known value, for each categorical column."""
        return [category.codes() for category in self.categories]

    @cached_property
    def owners(self) -> np.ndarray:
        """Return the column behind each term, counting numbers and then categories. The calendar's is −1."""
        count = len(self.numbers)
        owners = [*range(count)] * (2 if count <= _MAX_TWO_TERMS else 1) + self.gappy
        owners += [j for j in self.cycles for _ in range(2 * _CYCLE_HARMONICS)]
        owners += [count + j for j, category in enumerate(self.categories) for _ in category.common]
        calendar = calendar_terms(Batch(np.empty((1, 0)), np.empty((1, 0))), self.periods)
        return np.array(owners + [-1] * len(calendar), int)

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


class Encoded(NamedTuple):
    """Hold encoded rows. The last axis of each array follows the rows.

    Attributes:
        standard: The numbers in standard deviations, with NaN where missing.
        terms: The centred terms. The first are the numbers' scores, which are 0 where missing.
        codes: The codes of the categorical columns.
        off_calendar: For each calendar column, a mask of the rows that contradict their time.
        numbers: The numbers as they came.
        unbounded: The numbers' scores before they were clipped, with NaN where missing.
    """

    standard: np.ndarray
    terms: np.ndarray
    codes: np.ndarray
    off_calendar: np.ndarray
    numbers: np.ndarray
    unbounded: np.ndarray


@dataclass(frozen=True)
class Scales:
    """Map each numeric column to a score with a spread of 1, by a signed logarithm that evens out a long tail.

    Unlike ranks, the map is smooth, so that rounding a value hardly moves its score. Arrays have shape (numbers, 1).
    """

    origin: np.ndarray
    spread: np.ndarray
    softness: np.ndarray  # The map is linear within about this many standard deviations of the origin.
    mean: np.ndarray
    gain: np.ndarray

    @classmethod
    def fit(cls, numbers: np.ndarray) -> "Scales":
        """Fit the map of each column of `numbers`, which have shape (rows, columns)."""
        fitted = np.array([_fit_scale(column[np.isfinite(column)]) for column in numbers.T.astype(float)])
        origin, spread, *rest = fitted.reshape(-1, 5).T[:, :, None]
        return cls(origin, spread, *(array.astype(np.float32) for array in rest))

    @cached_property
    def grid(self) -> np.ndarray:
        """Return the number of grid cells in one standard deviation.

        A column with a long tail gets more, because most of its values lie close together.
        """
        return GRID / self.softness.clip(max=1)

    def scores(self, standard: np.ndarray) -> np.ndarray:
        """Return the scores of the first columns, from an array of shape (columns, rows)."""
        count = len(standard)
        scores = signed_log(standard / self.softness[:count])
        scores -= self.mean[:count]
        scores *= self.gain[:count]
        return scores

    def in_own_units(self, scores: np.ndarray) -> np.ndarray:
        """Invert `scores`, for an array whose second axis from the end follows the first columns."""
        count = scores.shape[-2]
        logs = (scores / self.gain[:count] + self.mean[:count]).clip(-60, 60)
        return self.origin[:count] + np.copysign(np.expm1(np.abs(logs)), logs) * (self.softness * self.spread)[:count]


def signed_log(values: np.ndarray) -> np.ndarray:
    """Return log(1 + |x|) with the sign of x."""
    return np.copysign(np.log(np.abs(values) + 1), values)


def _fit_scale(known: np.ndarray) -> tuple[float, ...]:
    """Choose the map under which the column is most nearly Gaussian, by its likelihood."""
    known = known.clip(-1e100, 1e100) if len(known) else np.zeros(1)
    low, middle, high = np.quantile(known, [0.002, 0.5, 0.998])
    known = known.clip(low, high) if high > low else known
    # The variance of numbers below about 1e-160 is 0, so such a column counts as a constant.
    spread = (known.std() if np.ptp(known) else 0.1 * abs(middle)) or 0.1
    sample = known[:: -(-len(known) // 2000)]
    # A column with many ties gets a nearly linear map. Its likelihood would put the steepest part at the ties.
    is_tied = np.unique(np.rint((sample - low) / spread * GRID), return_counts=True)[1].max() > 0.3 * len(sample)
    options = [(middle, 30.0), *((origin, soft) for origin in (low, middle) for soft in (1.0, 0.3, 0.1))]

    def loss(option: tuple[float, float]) -> float:
        scaled = (sample - option[0]) / spread / option[1]
        return np.log(signed_log(scaled).std() * option[1]) + np.log1p(np.abs(scaled)).mean()

    origin, softness = options[0] if is_tied else min(options, key=loss)
    logs = signed_log((known - origin) / spread / softness)
    return origin, spread, softness, logs.mean(), 1 / logs.std() if np.ptp(logs) else softness


def encode_rows(table: Batch, layout: ColumnRoles, scales: Scales, term_means: np.ndarray | None) -> Encoded:
    """Encode rows. An unknown term is set to its mean, or is NaN if `term_means` is None."""
    count, terms = len(layout.numbers), np.empty((len(layout.owners), len(table)), np.float32)
    numbers = table.numbers.T[layout.positions]
    with np.errstate(over="ignore", invalid="ignore"):
        standard = ((numbers - scales.origin) * (1 / scales.spread)).clip(-1e6, 1e6).astype(np.float32, order="C")
    if not (finite := np.isfinite(numbers)).all():
        standard[~finite] = np.nan
    scores = scales.scores(standard)
    blocks = [scores.clip(-LARGEST_SCORE, LARGEST_SCORE)]
    if count <= _MAX_TWO_TERMS:
        blocks.append(standard.clip(-2 * LARGEST_SCORE, 2 * LARGEST_SCORE))
    blocks.append(~finite[layout.gappy])
    for j in layout.cycles:
        blocks.append(harmonics(standard[j] * scales.spread[j] / layout.numbers[j].period, _CYCLE_HARMONICS))
    codes = np.empty((len(layout.categories), len(table)), np.int64)
    for row, category, mapping in zip(codes, layout.categories, layout.codes_by_value, strict=True):
        row[:] = encode(table.categories[:, category.position], mapping)
        indicators = (row == FIRST_COMMON + np.arange(len(category.common))[:, None]).astype(np.float32)
        indicators[:, row < FIRST_COMMON] = np.nan
        blocks.append(indicators)
    np.concatenate([*blocks, calendar_terms(table, layout.periods)], out=terms)
    if term_means is not None:
        terms -= term_means
        np.copyto(terms, 0, where=np.isnan(terms))
    off_calendar = np.array([column.disagrees(table) for column in layout.calendar_columns], bool)
    return Encoded(standard, terms, codes, off_calendar.reshape(-1, len(table)), numbers, scores)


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
            level = level - self.on_context @ terms[layout.context_terms]
        return level, terms[layout.targets] - self.on_row @ terms
