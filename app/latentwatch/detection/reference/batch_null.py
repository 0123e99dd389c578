"""Measure the symptom statistics of a whole batch, and learn what they are in healthy batches.

A batch's rows are put in random order and cut into windows, and each statistic is averaged over those windows. In
random order, a value equals the one before it only as often as any two rows agree. So sorting cannot look like a stuck
column, and a stuck column still does.

The limits were chosen by hand, to bound the time that `fit` spends here.
"""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, islice
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.core.symptoms import Symptoms
from latentwatch.data.schema import Batch
from latentwatch.detection.reference.symptom_models import SymptomModels
from latentwatch.detection.symptoms.nulls import FEWEST_ROWS

_USUAL_ROWS = 32_768
_FEWEST_STRETCHES, _MOST_STRETCHES = 8, 48
_STRETCH_ROWS = 1024  # A longer stretch is measured on a sample of this size.
_EXTREME = 3.5  # No stretch of the reference may lie more than this many standard deviations out.
_UNKNOWN_SPAN = 1 / 16  # A batch without times is taken to last at most this share of the reference's time.


def measure_batches(models: SymptomModels, batches: Sequence[Batch]) -> list[tuple[Symptoms, int] | None]:
    """Return each batch's mean symptoms and its number of windows, or None if it is too small. Its order is random."""
    size = int(models.main.nulls.sizes[-1])
    counts = [max(1, min(-(-len(batch) // size), len(batch) // FEWEST_ROWS)) for batch in batches]
    windows = (
        [batch[len(batch) * i // count : len(batch) * (i + 1) // count] for i in range(count)]
        for batch, count in zip(batches, counts, strict=True)
    )
    measured = iter(models.measure(list(chain.from_iterable(windows))))
    known = ([one for one in islice(measured, count) if one] for count in counts)
    return [(_mean(some), len(some)) if some else None for some in known]


def _mean(windows: list[Symptoms]) -> Symptoms:
    """Average the symptoms of some windows. The evidence of an absence is added up, if every window has it."""
    table = windows[0].statistics
    stacked = {name: np.stack([getattr(one, name) for one in windows]) for name in ("values", "units", "expected")}
    observed = np.stack([one.observed for one in windows])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A statistic may be unknown in all.
        means = {name: np.nanmean(figures, 0) for name, figures in (stacked | {"observed": observed}).items()}
        defaults = [subject.symptom == "default" for subject in table.subjects]
        means["observed"][defaults] = np.nanmedian(observed[:, defaults], 0)
    absent = stacked["values"][:, table.absences]
    means["values"][table.absences] = absent.sum(0) * (absent > 0).all(0)
    new_values = {column: value for one in reversed(windows) for column, value in one.new_values.items()}
    return replace(windows[0], new_values=new_values, **means)


@dataclass(frozen=True)
class BatchNull:
    """Hold what the symptom statistics are in healthy batches.

    In a reference in time order, one day differs from the next by far more than sampling error. So stretches of it are
    measured as batches. Independent rows need no stretches, and their `lengths` is empty.

    Attributes:
        usual: Each statistic's observed figure in the whole reference.
        medians: The median of each numeric column.
        lengths: The numbers of rows in the stretches, in ascending order.
        centres: Each statistic's mean in the stretches, with shape (2, lengths, statistics). The first axis is
            `Symptoms.without_times`.
        spreads: Its standard deviation, with the same shape.
        extent: The number of rows in the reference, and the seconds that they span, or 0 if they have no times.
    """

    stored_as: ClassVar[str] = "BatchNull"
    usual: np.ndarray
    medians: np.ndarray
    lengths: np.ndarray
    centres: np.ndarray
    spreads: np.ndarray
    extent: np.ndarray

    @classmethod
    def fit(cls, models: SymptomModels, table: Batch, seed: int) -> Self:
        """Fit the null to all rows of a reference, which are in time order if they have one."""
        rng, rows = np.random.default_rng(seed), len(table)
        sample = table[rng.permutation(rows)[:_USUAL_ROWS]]
        (whole,) = measure_batches(models, [sample])
        usual = whole[0].observed if whole else np.full(len(models.main.statistics.subjects), np.nan)
        grid = (int(int(models.main.nulls.sizes[-1]) * 2.0**power) for power in range(-8, 24))
        longest = max(FEWEST_ROWS, rows // _FEWEST_STRETCHES) if models.main.layout.ordered else 0
        lengths = sorted({min(max(length, FEWEST_ROWS), longest) for length in grid} - {0})
        centres, spreads = np.zeros((2, 2, len(lengths), len(usual)), np.float32)
        for k, length in enumerate(lengths):
            starts = np.linspace(0, rows - length, min(_MOST_STRETCHES, rows // length)).astype(int)
            stretches = [table[start + rng.permutation(length)[:_STRETCH_ROWS]] for start in starts]
            centres[:, k], spreads[:, k] = _scales(models, stretches)
            if models.without_times:
                centres[1, k], spreads[1, k] = _scales(models, [replace(one, times=None) for one in stretches])
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            medians = np.nanmedian(sample.numbers.astype(float), 0)
        return cls(usual, medians, np.array(lengths, np.int64), centres, spreads, np.array([rows, _span(table)], float))

    @classmethod
    def restore(cls, groups: dict[str, dict[str, Tensor]]) -> Self | None:
        """Build the null from a reference's groups of tensors. Return None if it has none, as in format 1."""
        stored = groups.get(cls.stored_as)
        return cls(**{name: tensor.numpy() for name, tensor in stored.items()}) if stored else None

    def tensors(self) -> dict[str, Tensor]:
        """Return what is saved. The names are part of the stored format."""
        return {name: torch.from_numpy(array) for name, array in asdict(self).items()}

    def worth(self, sample: Batch) -> float:
        """Return the length of a stretch of the reference that is no more varied than this batch."""
        if not len(self.lengths):
            return len(sample)
        rows, span = self.extent
        return min(len(sample), rows * (_span(sample) / span if span and _span(sample) else _UNKNOWN_SPAN))

    def absence_evidence(self, sample: Batch, symptoms: Symptoms, multiplicity: float) -> np.ndarray:
        """Return, in nats, how unlikely it is that a healthy batch lacks each value that this one lacks.

        If n independent rows have a value c times, m more rows lack it with a chance of at most (n / (n + m))^c.
        `multiplicity` is how often a typical row of the reference occurs.
        """
        positions = symptoms.statistics.absences
        if len(self.lengths):  # Values come in bursts, which the evidence of the windows allows for.
            return symptoms.values[positions] * self.worth(sample) / len(sample)
        rows = min(self.extent[0] / multiplicity, _USUAL_ROWS)
        return (symptoms.observed[positions] == 0) * self.usual[positions] * rows * np.log1p(len(sample) / rows)

    def at(self, sample: Batch, *, without_times: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the centres and spreads of all the lengths that a batch may resemble, with a row for each length."""
        if not len(self.lengths):
            return np.zeros((1, len(self.usual))), np.zeros((1, len(self.usual)))
        # A batch's windows may have half the usual size, so stretches of half its length count too.
        first = max(0, int(np.searchsorted(self.lengths, min(self.worth(sample), len(sample) / 2), "right")) - 1)
        return self.centres[int(without_times), first:], self.spreads[int(without_times), first:]


def _scales(models: SymptomModels, stretches: list[Batch]) -> tuple[np.ndarray, np.ndarray]:
    """Return each statistic's mean and spread in some stretches. The spread is NaN if it is seldom known."""
    unknown = np.full(len(models.main.statistics.subjects), np.nan)
    values = np.stack([one[0].values if one else unknown for one in measure_batches(models, stretches)])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        centre = np.nanmean(values, 0)
        spread = np.maximum(np.nanstd(values, 0, ddof=1), np.nanmax(np.abs(values - centre), 0) / _EXTREME)
    # Student's quantile is about z (1 + z² / 4n), and the threshold z is near 6.
    return centre, np.where(np.isnan(values).mean(0) > 0.5, np.nan, spread * (1 + 9 / len(values)))


def _span(rows: Batch) -> float:
    """Return the seconds that the rows span, or 0 if that is unknown. A few stray times do not count."""
    known = np.empty(0) if rows.times is None else rows.times[np.isfinite(rows.times)]
    return float(np.ptp(np.quantile(known, [0.02, 0.98]))) if len(known) else 0.0
