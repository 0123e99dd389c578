"""Learn how large each statistic's steps are in healthy traffic, from windows of the reference's cross-fitted rows."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from latentwatch.core.findings import Subject
from latentwatch.core.steps import BEFORE, HISTORY, measure_steps, standard_errors
from latentwatch.core.symptoms import NEW_VALUE
from latentwatch.detection.symptoms.statistics import Group
from latentwatch.detection.symptoms.terms import ColumnRoles

FEWEST_ROWS = 8
_LARGEST_SIZE = 1024
_RANDOM_WINDOWS = 256
_MAX_ORDERED_WINDOWS = 1024
_OFFSETS = 2  # A series is cut into windows in this many ways.
# The reference must hold this many windows. The key says whether it is in time order.
_FEWEST_WINDOWS = {True: 16, False: 4}
_RANDOM_EXTREME = 3.5  # No random window may lie more than this many standard deviations out.
_ORDERED_EXTREME = 4.5  # The same holds for any clear step in an ordered reference.
# The noise of "low" and "high" is multiplied by this, because they use few rows and are skewed. Without it,
# heavy-tailed rows exceed the budget. For the same reason, the reference does not count as a steadier baseline.
_TAIL_ALLOWANCE = 1.3
_CLEAR_STEP = 3.0  # A step of this many local standard errors is clear.

Measure = Callable[[np.ndarray], list[Group]]  # It takes the positions of rows, with shape (windows, rows).


@dataclass(frozen=True)
class Nulls:
    """Hold the null of each statistic, on a grid of window sizes.

    Attributes:
        sizes: The window sizes.
        centres: The usual value of each statistic, with shape (sizes, statistics).
        noise: The standard deviation of its steps, with shape (sizes, lengths, statistics).
        reference_noise: The same for the mean of the windows after a step, around the centre.
        usual: The usual observed figure, with shape (sizes, statistics).
        absence_rates: For each watched value, the evidence in nats that one row without it gives.
        first_history: The history that the alarm rule starts from, with shape (windows, statistics).
        first_rows: The number of rows that each of those windows is worth, with shape (1,).
    """

    sizes: np.ndarray
    centres: np.ndarray
    noise: np.ndarray
    reference_noise: np.ndarray
    usual: np.ndarray
    absence_rates: np.ndarray
    first_history: np.ndarray
    first_rows: np.ndarray

    def at(self, size: int) -> tuple[np.ndarray, ...]:
        """Interpolate the centres, both kinds of noise and the usual figures for one size of window."""
        tables = self.centres, self.noise, self.reference_noise, self.usual
        if size >= self.sizes[-1]:
            return tuple(table[-1] for table in tables)
        lower, share = divmod(float(np.interp(np.log(size), np.log(self.sizes), np.arange(len(self.sizes)))), 1)
        return tuple(
            (1 - share) * table[int(lower)] + share * table[int(lower) + 1] if share else table[int(lower)]
            for table in tables
        )


def lengths_for(layout: ColumnRoles) -> tuple[int, ...]:
    """Return the lengths of the steps that are tested. In time order one burst can span two windows."""
    return (3, 4, 6) if layout.ordered else (2, 3, 6)


def stack(groups: list[Group], usual: np.ndarray | float = np.nan) -> np.ndarray:
    """Return the values, the units, and the expected and observed figures, each with shape (windows, statistics)."""
    table = np.empty((4, sum(len(group.values) for group in groups), groups[0].values.shape[1]), np.float32)
    table[2], start = np.reshape(usual, (-1, 1)), 0
    with np.errstate(over="ignore"):
        for group in groups:
            part, start = table[:, start : start + len(group.values)], start + len(group.values)
            part[0], part[1], part[3] = group.values, group.units, group.observed
            if group.expected is not None:
                part[2] = group.expected
    return np.ascontiguousarray(table.swapaxes(1, 2))


def fit_nulls(
    held_out: Measure,
    in_sample: Measure,
    rows: int,
    window: int,
    layout: ColumnRoles,
    spreads: Mapping[tuple[str, str], float],
    rng: np.random.Generator,
) -> Nulls:
    """Fit the nulls.

    Args:
        held_out: A function that measures windows of the reference, with cross-fitted residuals.
        in_sample: The same, with the residuals of the final regression.
        rows: The number of rows that they can measure.
        window: The usual number of rows in a window.
        layout: The roles of the columns.
        spreads: The result of `statistics.slice_spreads` on those rows.
        rng: The source of the random windows.
    """
    largest = max(FEWEST_ROWS, min(window, _LARGEST_SIZE, rows // _FEWEST_WINDOWS[layout.ordered]))
    sizes = sorted({max(FEWEST_ROWS, largest >> halvings) for halvings in range(8)})
    groups = held_out(np.arange(FEWEST_ROWS)[None])
    subjects = [subject for group in groups for subject in group.subjects()]
    least = np.concatenate([np.full(len(group.values), group.least_noise) for group in groups])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # A statistic may be unknown in every window.
        nulls = [_null(held_out, rows, size, least, layout, rng) for size in sizes]
    centres, noise, ratios, usual = (np.stack(tables).astype(np.float32) for tables in zip(*nulls, strict=True))
    is_tail = [subject.symptom in ("low", "high") for subject in subjects]
    noise[..., is_tail] *= _TAIL_ALLOWANCE
    ratios[..., is_tail] = ratios[..., is_tail].clip(1)
    unit_noise = standard_errors(lengths_for(layout)).T / np.sqrt(sizes)[:, None]
    _allow_for_new_values(noise, subjects, spreads, unit_noise)
    history, first_rows = np.zeros((HISTORY, len(subjects)), np.float32), min(largest, rows // BEFORE)
    if layout.ordered:
        # Live means continue from the residuals of the final regression. The other statistics use cross-fitted
        # residuals, because those of the final regression are too small.
        positions = _contiguous(rows, largest, 0)[-HISTORY:]
        is_level = [subject.symptom in ("level", "relation") for subject in subjects]
        latest = np.where(is_level, stack(in_sample(positions))[0], stack(held_out(positions))[0]) - centres[-1]
        history, first_rows = np.pad(_filled(latest), ((HISTORY - len(latest), 0), (0, 0)), "symmetric"), largest
    rates = _absence_rates(held_out, rows, subjects, layout.ordered)
    ratios[..., [one.slice is not None and one.slice[1] == NEW_VALUE for one in subjects]] = 1
    first = history.astype(np.float32), np.array([first_rows])
    return Nulls(np.array(sizes), centres, noise, noise * ratios, usual, rates, *first)


def _contiguous(rows: int, size: int, offset: int) -> np.ndarray:
    """Cut the rows into windows, of which the last ends `offset` rows before the end."""
    count = (rows - offset) // size
    return np.arange(rows - offset - count * size, rows - offset).reshape(count, size)


def _in_chunks(measure: Measure, positions: np.ndarray) -> np.ndarray:
    chunks = np.array_split(positions, min(len(positions), -(-positions.size // 8192)))
    return np.concatenate([stack(measure(chunk)) for chunk in chunks], 1)


def _filled(series: np.ndarray) -> np.ndarray:
    """Replace each unknown value by the one before it."""
    latest = np.maximum.accumulate(np.isfinite(series) * np.arange(len(series))[:, None])
    return np.nan_to_num(np.take_along_axis(series, latest, 0))


def _null(
    measure: Measure, rows: int, size: int, least: np.ndarray, layout: ColumnRoles, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Return, for one size of window, each statistic's centre, noise, `reference_noise` / noise, and usual figure."""
    if layout.ordered:
        cuts = [_contiguous(rows, size, size * i // _OFFSETS)[-_MAX_ORDERED_WINDOWS:] for i in range(_OFFSETS)]
    else:
        cuts = [np.stack([rng.choice(rows, size, replace=False) for _ in range(_RANDOM_WINDOWS)])]
    values, _, _, observed = zip(*(_in_chunks(measure, cut) for cut in cuts), strict=True)
    centre, lengths = np.nan_to_num(np.nanmean(values[0], 0)), lengths_for(layout)
    # For independent windows, the reference is a longer baseline than the recent past, and so a steadier one.
    ratio = np.sqrt(1 / np.array(lengths)[:, None] + size / rows) / standard_errors(lengths) * np.ones_like(centre)
    if layout.ordered:
        series = [_filled(series - centre) for series in values]
        noise = _ordered_noise(series, least / size**0.5, lengths)
        ratio = np.fmax(ratio, _wander(series, lengths) / noise)
    else:
        spread = np.fmax(np.nanstd(values[0], 0), np.nanmax(np.abs(values[0] - centre), 0) / _RANDOM_EXTREME)
        spread = np.fmax(spread / np.sqrt(1 - size / rows), least / size**0.5)  # Rows are drawn without replacement.
        noise = standard_errors(lengths) * spread * _allowance(min(_RANDOM_WINDOWS, rows / 4))
    noise[:, np.isnan(values[0]).mean(0) > 0.5] = np.inf  # A statistic that can seldom be measured has no null.
    return centre, noise, ratio, np.nanmedian(observed[0], 0)


def _ordered_noise(cuts: list[np.ndarray], least: np.ndarray, lengths: tuple[int, ...]) -> np.ndarray:
    """Return the noise of the steps in some series, each of shape (windows, statistics)."""
    padded = (np.pad(series, ((HISTORY - 1, 0), (0, 0)), "reflect") for series in cuts)
    measured = [measure_steps(sliding_window_view(series, HISTORY, 0).swapaxes(1, 2), lengths) for series in padded]
    _, steps, local = (np.abs(np.concatenate(some)) for some in zip(*measured, strict=True))
    # A reference holds few long steps, so their spread may be small by chance. The differences between single windows
    # give a more reliable lower bound.
    jitter = np.sqrt(np.square(np.concatenate([np.diff(series, axis=0) for series in cuts])).mean(0) / 2)
    spread = np.maximum(np.sqrt(np.square(steps).mean(0)), standard_errors(lengths) * np.maximum(jitter, least))
    # Real series have rare events. Only clear steps count, because the rule ignores a step among noisy windows.
    extreme = (steps * (steps > _CLEAR_STEP * local)).max(0)
    return np.maximum(spread * _allowance(len(cuts[0]) / 1.5), extreme / _ORDERED_EXTREME)


def _wander(cuts: list[np.ndarray], lengths: tuple[int, ...]) -> np.ndarray:
    """Return how far the means of a few successive windows stray from the centre, as a standard deviation."""
    spreads = []
    for length in lengths:
        means = np.concatenate([sliding_window_view(one, min(length, len(one)), 0).mean(-1) for one in cuts])
        spread = np.sqrt(np.square(means).mean(0)) * _allowance(len(cuts[0]) / 1.5)
        spreads.append(np.maximum(spread, np.abs(means).max(0) / _ORDERED_EXTREME))
    return np.array(spreads)


def _allowance(windows: float) -> float:
    """Return the factor that widens a spread which was estimated from few windows.

    Student's quantile is about z (1 + z² / 4n), and the rule's threshold z is near 5.5.
    """
    return 1 + 7.5 / windows


def _allow_for_new_values(
    noise: np.ndarray, subjects: list[Subject], spreads: Mapping[tuple[str, str], float], unit_noise: np.ndarray
) -> None:
    """Give the slice of new values, which has no null, the widest null among the slices of its column.

    A column's commonest value shows no noise if there are no other rows to compare it with. A new value adds them.
    So its noise is at least that of independent rows. `unit_noise` is that noise for rows with a spread of 1, with
    shape (sizes, lengths).
    """
    families: dict[tuple, list[int]] = {}
    for position, subject in enumerate(subjects):
        if subject.slice:
            family = families.setdefault((subject.symptom, subject.column, subject.slice[0]), [])
            if not family:
                least = unit_noise * spreads.get((subject.symptom, subject.column), 0.0)
                noise[..., position] = np.maximum(noise[..., position], least)
            family.append(position)
            if subject.slice[1] == NEW_VALUE:
                noise[..., position] = noise[..., family].max(-1)


def _absence_rates(measure: Measure, rows: int, subjects: list[Subject], ordered: bool) -> np.ndarray:
    """Return, for each value, how much evidence of its absence one row without it gives, in nats."""
    absences = [subject.symptom == "absent" for subject in subjects]
    values = _in_chunks(measure, _contiguous(rows, FEWEST_ROWS, 0)[-8192:])[0]
    rates = []
    for absent in values[:, absences].T:
        seen = np.flatnonzero(absent == 0)
        # Take the share of short runs of rows that have the value, less three standard errors of a Poisson count.
        rate = -np.log1p(-max(0, len(seen) - 3 * len(seen) ** 0.5) / len(absent))
        if ordered:  # Values come in bursts, so a gap like the reference's longest must count for little.
            rate = min(rate, 3 / np.diff(seen, prepend=-1, append=len(absent)).max())
        # A common value gets no rate. Its absence shows as a step in its share, or in its column's level.
        rates.append(rate / FEWEST_ROWS if len(seen) < 0.6 * len(absent) else 0.0)
    return np.array(rates, np.float32)
