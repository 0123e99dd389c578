"""Compute the symptom statistics of a batch of equal windows.

Arrays of rows have shape (columns, windows, rows). Each statistic is on a scale where its noise is about Gaussian
and hardly depends on its level: means of bounded scores, logarithms of sizes, and arcsines of shares.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from latentwatch.core.findings import Subject, Symptom
from latentwatch.core.symptoms import NEW_VALUE
from latentwatch.detection.symptoms.columns import FIRST_COMMON, MISSING, NEW, RARE
from latentwatch.detection.symptoms.modes import Modes, cells_of
from latentwatch.detection.symptoms.terms import LARGEST_SCORE, ColumnRoles, Encoded, Regression, Scales, signed_log

_LEAST_SIZE = 0.1  # These standard deviations are added to the size of errors, to give an exact relation some slack.
_LARGEST_RESIDUAL = 2.0  # A residual is clipped at this many standard deviations from its window's mean.
_SLICE_RESIDUAL = 1.5  # Within a slice it is clipped here, where Huber's mean keeps 96% of its efficiency.
_NEAR = 0.2  # A common value that has moved by fewer standard deviations is still that value.
_TAIL = 12  # "low" and "high" each measure 1 / _TAIL of a window's rows.
_TAIL_SOFTNESS = 3.0  # They are linear in the values up to about this many standard deviations.
# With these two, one row in a small slice is worth at most about 1 / √5 / 0.2 = 2.2 standard deviations. The
# reference has no unseen values to show their noise, so they get that of a share of 20%.
_PRIOR_ROWS, _LEAST_SLICE_NOISE = 4, {"missing": 0.2, "unseen": 0.4, "scatter": 0.25, "relation": 0.3}
_SPREAD_PER_SIZE = 1.25  # A Gaussian's standard deviation is this many times its mean absolute value.
# A statistic that never moved in the reference is given at least this noise, times 1 / √rows.
_LEAST_SHARE_NOISE, _LEAST_NOISE = 0.55, 0.15
_LOOKED_UP = 24  # The share of unseen values is estimated from this many rows of a window.
_MIX_UNIT = 0.3  # In time order, the effect of a change in a known value's share is multiplied by this.
_PHASE_UNIT = 0.35  # With this, summer time, which moves the day by 0.26 radians, is too small to report.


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
        (level, relation), cycles = regression.residuals(terms, layout), terms[layout.targets[layout.watched :]]
        return cls(standard, terms[: layout.watched], level, relation, codes, off_calendar, numbers, unbounded, cycles)

    def take(self, positions: np.ndarray) -> "Rows":
        """Return the rows at these positions, which may have the shape (windows, rows)."""
        return Rows(*(array.take(positions, axis=1) for array in self))


@dataclass(slots=True)
class Group:
    """Hold the statistics of one symptom. Arrays have shape (statistics, windows).

    Attributes:
        subjects: A function that says what each statistic is about. Scoring does not call it.
        values: The statistics.
        least_noise: A floor on their noise, before it is divided by √rows.
        observed: The figure to report for each.
        expected: The figure to compare that with, or None for what is usual in the reference.
        units: The effect of a change of 1 in a value.
    """

    subjects: Callable[[], list[Subject]]
    values: np.ndarray
    least_noise: float
    observed: np.ndarray
    expected: np.ndarray | None = None
    units: np.ndarray | float = 1.0


def measure(rows: Rows, layout: ColumnRoles, scales: Scales, modes: Modes) -> list[Group]:
    """Return every group of statistics, always in the same order."""
    with np.errstate(invalid="ignore", divide="ignore"):  # Too few known cells give NaN, which means unknown.
        return [*_of_numbers(rows, layout, scales, modes), *_of_categories(rows, layout), *_of_clocks(rows, layout)]


def _about(symptom: Symptom, names: list[str], value: str | None = None) -> Callable[[], list[Subject]]:
    """Return a function that lists one subject for each of the named columns."""
    return lambda: [Subject(symptom, name, value) for name in names]


def _count(marks: np.ndarray) -> np.ndarray:
    """Count the true values along the last axis."""
    return marks.view(np.uint8).sum(-1, dtype=np.uint16)


def _arcsine(counts: np.ndarray, size: int | np.ndarray) -> np.ndarray:
    """Apply Anscombe's transform, after which a binomial share has a variance of about 1 / size."""
    return 2 * np.arcsin(np.sqrt((counts + 0.375) / (size + 0.75)))


def _shares(subjects: Callable[[], list[Subject]], counts: np.ndarray, size: int) -> Group:
    """Return the group for counts of rows, each as a share of a window of `size` rows."""
    return Group(subjects, _arcsine(counts, size), _LEAST_SHARE_NOISE, counts / size)


def _ties(subjects: Callable[[], list[Subject]], counts: np.ndarray, size: int) -> Group:
    """Measure a share of equal values. Coarser rounding makes a few, so ties in 4% of rows count for little."""
    return replace(_shares(subjects, counts, size), units=1.3 * np.sqrt(counts / size))


def _sizes(subjects: Callable[[], list[Subject]], sizes: np.ndarray) -> Group:
    """Return the group for mean absolute errors or changes, which are compared on a logarithmic scale."""
    return Group(subjects, np.log(sizes + _LEAST_SIZE), 2 * _LEAST_NOISE, sizes, units=sizes + _LEAST_SIZE)


def _of_numbers(rows: Rows, layout: ColumnRoles, scales: Scales, modes: Modes) -> Iterator[Group]:
    """Yield the statistics of the watched numeric columns."""
    count, size = layout.watched, rows.standard.shape[-1]
    names, standard, scores = [n.name for n in layout.numbers[:count]], rows.standard[:count], rows.scores
    missing = np.isnan(standard)
    lacking = _count(missing)
    any_missing, known = lacking.any(), np.where(lacking <= 0.75 * size, size - lacking, np.nan)
    ones = np.ones(size, np.float32)

    def mean(values: np.ndarray) -> np.ndarray:
        return ((np.where(missing, 0, values) if any_missing else values) @ ones) / known

    yield _shares(_about("missing", names), lacking, size)
    if layout.ordered:  # An outage is one long gap, and a fault is many short ones.
        alone = missing.copy()
        for j, number in enumerate(layout.numbers[:count]):
            if number.missing_with is not None:
                alone[j] &= ~np.isnan(rows.standard[number.missing_with])
        yield _shares(_about("gaps", names), _count(alone[..., 1:] > missing[..., :-1]), size)

    cells, repeats = cells_of(standard, scales.grid[:count, None])
    yield _ties(_about("stuck", names), _count(repeats), size)
    yield _ties(_about("median", names), _count((cells == modes.medians) > repeats), size)
    if len(modes.discrete):
        some = rows.numbers[modes.discrete, :, :: -(-size // _LOOKED_UP)]
        is_unseen, within = modes.look_up(some, modes.discrete)
        tried = _count(within)
        counts = _count(is_unseen) / np.where(tried < 3, np.nan, tried) * some.shape[-1]
        unseen = _shares(_about("unseen", [names[j] for j in modes.discrete]), counts, some.shape[-1])
        # The reference has no unseen values to show this noise.
        unseen.least_noise = 1.2 * (size / some.shape[-1]) ** 0.5
        yield unseen
    in_mode = _count(cells == modes.cells[:, :1, None])
    yield Group(_about("absent", names), (in_mode == size).astype(float), np.inf, 1 - in_mode / size)
    default, *tails = _of_sorted(np.where(repeats | missing, np.inf, cells), names, scales, modes, in_mode)
    yield default

    mean_score, level, error = mean(scores), mean(rows.level), mean(rows.relation[:count])
    # Clip around the mean, so that a drift does not hide a step.
    middle = np.nan_to_num(error).astype(np.float32)
    deviations = rows.relation[:count] - middle[..., None]
    np.minimum(np.maximum(deviations, -_LARGEST_RESIDUAL, out=deviations), _LARGEST_RESIDUAL, out=deviations)
    observed, *expected = scales.in_own_units(
        np.stack([mean(rows.unbounded[:count]), mean_score - level, mean_score - error])
    )
    yield Group(_about("level", names), level, _LEAST_NOISE, observed, expected[0])
    yield Group(_about("relation", names), middle + mean(deviations), _LEAST_NOISE, observed, expected[1])
    yield from tails
    yield _sizes(_about("scatter", names), mean(np.abs(deviations)))
    if layout.ordered:
        pairs = ~(missing[..., 1:] | missing[..., :-1])
        changes = (np.abs(np.diff(scores)) * pairs) @ ones[1:]
        yield _sizes(_about("roughness", names), changes / np.where(np.isnan(known), np.nan, _count(pairs)))
    if any(category.slices for category in layout.categories):
        yield from _of_slices(rows, layout, scales, modes, missing[: layout.sliced], deviations[: layout.sliced])


def _of_sorted(
    entries: np.ndarray, names: list[str], scales: Scales, modes: Modes, in_mode: np.ndarray
) -> Iterator[Group]:
    """Yield the statistics "default", "low" and "high".

    `entries` holds the grid cell of each value that starts a run of equal values, and infinity elsewhere. It is sorted
    in place.
    """
    size = entries.shape[-1]
    entries.sort()
    finite = entries < np.inf
    positions, ends = np.arange(size, dtype=np.int16), _count(finite).astype(int)[..., None]
    starts = ~finite
    starts[..., 1:] |= entries[..., 1:] != entries[..., :-1]
    lengths = positions - np.maximum.accumulate(starts * positions, -1)
    longest = lengths.argmax(-1)[..., None]
    cell, times = np.take_along_axis(entries, longest, -1), np.take_along_axis(lengths, longest, -1)[..., 0] + 1
    is_near = np.abs(cell - modes.cells[:, None]) <= _NEAR * scales.grid[: len(names), None]
    usual = (is_near * modes.entries[:, None]).max(-1) * size
    usual = np.maximum(usual, modes.entries[:, :1] * size - in_mode)  # The commonest value may have moved further.
    default = _ties(_about("default", names), times, size)
    value = scales.origin[: len(names)] + cell[..., 0] * (scales.spread / scales.grid)[: len(names)]
    yield replace(default, values=default.values - _arcsine(usual, size), observed=value)

    # Each tail is a fixed share of the entries, read at evenly spaced ranks.
    ranks = ((np.arange(8) + 0.5) / 8 / _TAIL * ends).astype(int)
    tails = (
        np.take_along_axis(entries, np.concatenate([ranks, ends - 1 - ranks], -1), -1) / scales.grid[: len(names), None]
    )
    # The scores' map is steepest at the short tail of a skewed column, where it would turn a creep into a jump.
    tails = signed_log(tails / _TAIL_SOFTNESS).reshape(*in_mode.shape, 2, 8).mean(-1)
    tails[ends[..., 0] < min(_TAIL, size / 2)] = np.nan
    sides: dict[Symptom, np.ndarray] = {"low": tails[..., 0], "high": tails[..., 1]}
    for symptom, tail in sides.items():
        standard = np.copysign(np.expm1(np.abs(tail)), tail) * _TAIL_SOFTNESS
        observed = scales.origin[: len(names)] + standard * scales.spread[: len(names)]
        values = (tail * _TAIL_SOFTNESS).clip(-LARGEST_SCORE, LARGEST_SCORE)
        yield Group(_about(symptom, names), values, 2 * _LEAST_NOISE, observed, units=0.75)


def _of_slices(
    rows: Rows, layout: ColumnRoles, scales: Scales, modes: Modes, missing: np.ndarray, deviations: np.ndarray
) -> Iterator[Group]:
    """Compare each slice with the rest of its window, so that what all rows share cancels out.

    `deviations` are the residuals given the row, less their mean in the window.
    """
    slices, members = [], []
    for category, codes in zip(layout.categories, rows.codes, strict=True):
        if category.slices:
            slices += [(category.name, value) for value in (*category.common[: category.slices], NEW_VALUE)]
            members.append(codes[..., None] == np.append(FIRST_COMMON + np.arange(category.slices), NEW))
    member = np.concatenate(members, -1).astype(np.float32)  # Its shape is (windows, rows, slices).
    known, size = (~missing).astype(np.float32), missing.shape[-1]

    def about(symptom: Symptom) -> Callable[[], list[Subject]]:
        return lambda: [Subject(symptom, n.name, slice=one) for one in slices for n in layout.numbers[: layout.sliced]]

    def sums(values: np.ndarray) -> np.ndarray:
        """Return the sum in each slice, with shape (slices, columns, windows)."""
        return (values.swapaxes(0, 1) @ member).T

    def contrasts(values: dict[Symptom, np.ndarray], weights: np.ndarray) -> tuple[list[Group], np.ndarray]:
        """Scale each difference of two means so that its noise does not depend on the rows in the slice."""
        stacked = np.concatenate([weights, *values.values()])
        in_slices, in_window = sums(stacked), stacked @ np.ones(size, np.float32)
        in_slices = in_slices.reshape(len(slices), 1 + len(values), *weights.shape[:2]).swapaxes(0, 1)
        in_window = in_window.reshape(1 + len(values), 1, *weights.shape[:2])
        inside, everyone, total, overall = in_slices[0], in_window[0], in_slices[1:], in_window[1:]
        balance = inside * (1 - inside / everyone)
        root = np.sqrt((balance + _PRIOR_ROWS) * size)
        scaled = np.nan_to_num((total - inside * overall / everyone) / root)
        means, rest = total / inside, (overall - total) / (everyone - inside)
        # A large slice also differs from the rest when it is the rest that has changed.
        units = root / np.maximum(balance, 1) * ((3 * inside < everyone) | (np.abs(means) >= np.abs(rest)))
        flat = (array.reshape(len(values), -1, array.shape[-1]) for array in (scaled, means, rest, units))
        figures = zip(values, *flat, strict=True)
        return [Group(about(one), value, _LEAST_SLICE_NOISE[one], *others) for one, value, *others in figures], inside

    if missing.any():
        yield from contrasts({"missing": 1 - known}, np.ones_like(known))[0]
    else:  # This is the usual case, so it is made quick.
        zeros = np.zeros((len(slices) * len(known), known.shape[1]), np.float32)
        yield Group(about("missing"), zeros, _LEAST_SLICE_NOISE["missing"], zeros, zeros, zeros)
    if len(discrete := modes.discrete[modes.discrete < layout.sliced]):
        is_unseen, within = np.zeros((2, *known.shape), np.float32)
        is_unseen[discrete], within[discrete] = modes.look_up(rows.numbers[discrete], discrete)
        yield from contrasts({"unseen": is_unseen}, within)[0]
    bounded = deviations.clip(-_SLICE_RESIDUAL, _SLICE_RESIDUAL) * known
    (scatter, relation), inside = contrasts({"scatter": np.abs(bounded), "relation": bounded}, known)
    yield replace(scatter, units=scatter.units * _SPREAD_PER_SIZE)
    kinds = rows.unbounded[: layout.sliced], rows.scores[: layout.sliced] - rows.relation[: layout.sliced]
    relation.observed, relation.expected = (
        scales.in_own_units(sums(np.where(missing, 0, some)) / inside).reshape(relation.values.shape) for some in kinds
    )
    yield relation


def slice_spreads(rows: Rows, layout: ColumnRoles) -> dict[tuple[str, str], float]:
    """Return the standard deviation of what a slice's statistic averages, by symptom and column."""
    spreads = {}
    for number, standard, residuals in zip(layout.numbers[: layout.sliced], rows.standard, rows.relation, strict=False):
        missing = np.isnan(standard)
        spreads["missing", number.name] = float(missing.std())
        spreads["relation", number.name] = float((residuals.clip(-_SLICE_RESIDUAL, _SLICE_RESIDUAL) * ~missing).std())
        spreads["scatter", number.name] = spreads["relation", number.name]
    return spreads


def _of_categories(rows: Rows, layout: ColumnRoles) -> Iterator[Group]:
    """Yield the statistics of the watched categorical columns."""
    watched = [j for j, category in enumerate(layout.categories) if not category.context]
    if not watched:
        return
    categories, codes, size = [layout.categories[j] for j in watched], rows.codes[watched], rows.codes.shape[-1]
    names = [category.name for category in categories]
    yield _shares(_about("missing", names), _count(codes == MISSING), size)
    repeats = (codes[..., 1:] == codes[..., :-1]) & (codes[..., 1:] >= FIRST_COMMON)
    yield _ties(_about("stuck", names), _count(repeats), size)
    yield _shares(_about("share", names, NEW_VALUE), _count(codes == NEW), size)
    levels = [FIRST_COMMON + np.arange(category.watched)[:, None, None] for category in categories]
    counts = np.concatenate([_count(column == some) for column, some in zip(codes, levels, strict=True)])

    def about(symptom: Symptom) -> Callable[[], list[Subject]]:
        return lambda: [Subject(symptom, c.name, value) for c in categories for value in c.common[: c.watched]]

    # Shares are taken among the rows with a known value, so that new values and missing cells do not move them.
    known = np.repeat(_count(codes >= RARE), [category.watched for category in categories], 0)
    values, units = _arcsine(counts, np.where(4 * known < size, np.nan, known)), _MIX_UNIT if layout.ordered else 1.0
    yield Group(about("share"), values, _LEAST_SHARE_NOISE, counts / size, units=units)
    yield Group(about("absent"), (counts == 0).astype(float), np.inf, counts / size)


def _of_clocks(rows: Rows, layout: ColumnRoles) -> Iterator[Group]:
    """Yield the "clock" statistics: rows that contradict their time, and the phase error of each cyclic column."""
    names = [column.name for column in layout.calendar_columns]
    yield _shares(_about("clock", names), _count(rows.off_calendar), rows.off_calendar.shape[-1])
    if layout.cycles:
        (x, y), (a, b) = np.split(rows.cycles, 2), np.split(rows.cycles - rows.relation[layout.watched :], 2)
        phase = np.abs(np.arctan2((a * y - b * x).sum(-1), (a * x + b * y).sum(-1)))
        names = [layout.numbers[j].name for j in layout.cycles]
        yield Group(_about("clock", names), phase, 4 * _LEAST_NOISE, np.full_like(phase, np.nan), units=_PHASE_UNIT)
