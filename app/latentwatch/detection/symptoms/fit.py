"""Fit the symptom statistics: choose the columns' roles, cross-fit the regressions, and learn the nulls."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from latentwatch.core.steps import BEFORE
from latentwatch.data.schema import Batch
from latentwatch.detection.symptoms.calendar import CalendarColumn, find_calendar_columns, hourly_rows, usable_periods
from latentwatch.detection.symptoms.columns import Category, Number, rank_values
from latentwatch.detection.symptoms.model import FittedMoments, SymptomModel
from latentwatch.detection.symptoms.modes import find_modes
from latentwatch.detection.symptoms.nulls import fit_nulls
from latentwatch.detection.symptoms.scales import Scales
from latentwatch.detection.symptoms.statistics import Rows, measure, slice_spreads
from latentwatch.detection.symptoms.terms import ColumnRoles, Regression, encode_rows

# These limits bound the time of scoring and the size of the rule's state. Columns beyond them get only the whole-row
# test.
MAX_NUMBERS, MAX_CATEGORIES = 256, 64
_MAX_INDICATORS, _MAX_WATCHED_VALUES, _MAX_SLICE_STATISTICS = 512, 256, 512
_MAX_SLICES = 24  # A column with at most this many values is sliced by default.
_LEAST_SHARE = 0.002  # A rarer value is not watched, and is not a slice.
_MAX_CELLS, _MAX_ROWS = 1 << 23, 100_000  # These limit the table of terms that the regressions see.
_FOLDS = 8  # The regressions are cross-fitted in this many blocks of rows.
_LEAST_EXPLAINED = 0.005  # A context that explains less of a column's variance hardly moves it by 0.1 s.d.


def fit_symptoms(
    table: Batch,
    numeric: Sequence[str],
    categorical: Sequence[str],
    *,
    window: int,
    ordered: bool,
    context: Collection[str] = (),
    slices: Collection[str] = (),
    skip: Collection[str] = (),
    elements: Collection[str] = (),
    seed: int = 0,
) -> SymptomModel:
    """Fit the symptom statistics of a table of at least 40 rows.

    Args:
        table: The reference's rows, in time order if they have one.
        numeric: The names of its numeric columns.
        categorical: The names of its categorical columns.
        window: The usual number of rows in a window.
        ordered: Whether neighbouring rows depend on each other.
        context: Columns that explain the others, and are not watched themselves.
        slices: Categorical columns to slice by, besides those with few values.
        skip: Columns to leave to the whole-row test, such as the elements of an embedding.
        elements: The elements of vectors. They stay in the whole-row test, so they are never calendar columns.
        seed: The seed for the random windows of the null.
    """
    rng = np.random.default_rng(seed)
    sample = table[np.sort(rng.permutation(len(table))[: min(_MAX_ROWS, _MAX_CELLS // (len(numeric) + 1) + 2000)])]
    of_time = find_calendar_columns(sample, numeric[:MAX_NUMBERS], categorical[:MAX_CATEGORIES])
    calendar = [column for column in of_time if column.name not in skip and column.name not in elements]
    roles = set(context), set(slices), {*skip, *(column.name for column in calendar)}
    layout = _choose_layout(table, sample, numeric, categorical, ordered, *roles, calendar)
    scales = Scales.fit(sample.numbers[:, layout.positions])

    # The regressions see the whole span of the reference. A null in time order needs rows that follow each other.
    most = min(_MAX_ROWS, _MAX_CELLS // max(1, len(layout.owners)))
    training = np.sort(rng.permutation(len(table))[:most])
    tested = np.arange(len(table))[-most:] if ordered else training
    fold_of = np.arange(len(table)) * _FOLDS // len(table) if ordered else rng.permutation(len(table)) % _FOLDS
    terms = encode_rows(table[training], layout, scales, None).terms
    means = (np.nansum(terms, 1) / np.isfinite(terms).sum(1).clip(1)).astype(np.float32)[:, None]
    means[: len(layout.numbers)] = 0  # Scores are centred already, and `Scales` must be able to invert them.
    terms = np.nan_to_num(terms - means, copy=False)
    grams = [(some := terms[:, fold_of[training] == fold].astype(float)) @ some.T for fold in range(_FOLDS)]
    gram = np.sum(grams, 0)
    regression = Regression.solve(gram, len(training), layout)

    encoded = encode_rows(table[tested], layout, scales, means)
    in_sample = Rows.of(encoded, regression, layout)
    held_out = in_sample._replace(level=in_sample.level.copy(), relation=in_sample.relation.copy())
    for fold, left_out in enumerate(grams):
        rows, others = fold_of[tested] == fold, Regression.solve(gram - left_out, len(training), layout)
        held_out.level[:, rows], held_out.relation[:, rows] = others.residuals(encoded.terms[:, rows], layout)

    in_order = in_sample.take(np.arange(len(tested)) if ordered else rng.permutation(len(tested)))
    modes = find_modes(in_order.standard[: layout.watched], in_order.numbers, scales)
    nulls = fit_nulls(
        lambda positions: measure(held_out.take(positions), layout, scales, modes),
        lambda positions: measure(in_sample.take(positions), layout, scales, modes),
        len(tested),
        window,
        layout,
        slice_spreads(held_out, layout),
        rng,
    )
    times = table.times if ordered else None
    learned = FittedMoments(
        means,
        np.sqrt(np.diag(gram) / len(training)),
        hourly_rows(times),
        _recent_times(times, window),
        _depend_on_context(terms, layout),
    )
    return SymptomModel(layout, scales, learned, regression, modes, nulls)


def _recent_times(times: np.ndarray | None, window: int) -> np.ndarray:
    """Return the first and the last time at which a window has the reference's end as its recent past."""
    known = np.empty(0) if times is None else np.sort(times[np.isfinite(times)])[-BEFORE * window :]
    return np.array([known[0], known[-1] + np.ptp(known)] if len(known) else [np.inf, -np.inf])


def _depend_on_context(terms: np.ndarray, layout: ColumnRoles) -> np.ndarray:
    """List the columns of which the user's context explains the mean, the spread, the gaps or a value's share."""
    named, count = layout.named_context_terms, len(layout.numbers)
    if not len(named):
        return np.empty(0, np.int64)
    targets = np.concatenate([terms, np.abs(terms[:count])]).T
    targets -= targets.mean(0)
    fitted = terms[named].T @ np.linalg.lstsq(terms[named].T, targets, rcond=1e-4)[0]
    by_chance = (len(named) + 4 * (2 * len(named)) ** 0.5) / len(targets)  # This is 4 s.d. out in a chi-squared.
    depends = np.square(fitted).sum(0) > (_LEAST_EXPLAINED + by_chance) * np.square(targets).sum(0)
    return np.setdiff1d(np.append(layout.owners, np.arange(count))[depends], [-1])


def _choose_layout(
    table: Batch,
    sample: Batch,
    numeric: Sequence[str],
    categorical: Sequence[str],
    ordered: bool,
    context: set[str],
    slices: set[str],
    skip: set[str],
    calendar: list[CalendarColumn],
) -> ColumnRoles:
    """Choose each column's role. Within the limits, the columns that the user has named come first."""

    def chosen(names: Sequence[str], most: int) -> list[int]:
        eligible = [j for j, name in enumerate(names) if name not in skip]
        return sorted(sorted(eligible, key=lambda j: names[j] not in context | slices)[:most])

    numbers = [
        Number(
            numeric[j],
            j,
            context=numeric[j] in context,
            period=_period(table.numbers[-5000:, j]) if ordered else 0.0,
            has_gaps=not np.isfinite(sample.numbers[:, j]).all(),
        )
        for j in chosen(numeric, MAX_NUMBERS)
    ]
    numbers.sort(key=lambda number: number.context)
    missing = (~np.isfinite(sample.numbers[-20_000:, [number.position for number in numbers]])).astype(np.float32)
    for j, together in enumerate(missing.T @ missing):
        alone, together[j] = together[j], 0
        if together.max() > 0.9 * alone:
            numbers[j] = replace(numbers[j], missing_with=int(together.argmax()))
    sliced = min(32, sum(not number.context for number in numbers))
    categories, positions = [], chosen(categorical, MAX_CATEGORIES)
    room = _MAX_SLICE_STATISTICS // sliced if sliced else 0
    ranked = {j: rank_values(sample.categories[:, j], _MAX_INDICATORS // len(positions)) for j in positions}
    for j in sorted(positions, key=lambda j: (categorical[j] not in slices, len(ranked[j][0]))):
        common, rare, shares = ranked[j]
        frequent = int((shares >= _LEAST_SHARE).sum())
        watched = min(frequent, 32, _MAX_WATCHED_VALUES // len(positions))
        is_label = categorical[j] in slices or len(common) + len(rare) == 1
        category = Category(categorical[j], j, common, rare, categorical[j] in context, watched, is_label=is_label)
        if (category.name in slices or len(common) + len(rare) <= _MAX_SLICES) and room > 1:
            category = replace(category, slices=min(frequent, room - 1))
            room -= category.slices + 1
        categories.append(category)
    return ColumnRoles(
        numbers=tuple(numbers),
        categories=tuple(categories),
        calendar_columns=tuple(calendar),
        periods=usable_periods(sample.times),
        ordered=ordered,
        sliced=sliced,
    )


def _period(column: np.ndarray) -> float:
    """Return the period of a column that counts up and starts again, as an hour does, or 0 for any other."""
    steps = np.diff(known := column[np.isfinite(column)].astype(float).clip(-1e100, 1e100))
    steps = steps[steps != 0]
    falls = steps[steps < 0]
    if not 3 <= len(falls) <= len(steps) / 6:
        return 0.0
    step = np.median(steps)
    is_regular = np.isclose(steps, step, rtol=0.01).mean() > 0.8 and np.median(falls) < -0.7 * np.ptp(known)
    return float(np.ptp(known) + step) if is_regular else 0.0
