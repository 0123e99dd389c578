"""Measure the shift of each numeric column's mean in a window, for the column CUSUM of the alarm rule.

One window of autocorrelated rows says little, and its p-value does not say which way a column moved. A small shift that
lasts shows only when many windows are off in the same direction. The mean is taken of ranks, so outliers hardly move
it. The constants were chosen by hand, and trade the smallest shift that is found against false alarms.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from latentwatch.core.results import MeanShifts
from latentwatch.detection.preprocessing import PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.stored import Stored, stored

_MAX_COLUMNS = 256
_FEWEST_RUNS = 8
_FEWEST_INDEPENDENT_ROWS = 30  # With fewer, the reference has not shown how far a healthy mean wanders.
_STANDARD_ERRORS = 3.0  # The `error` is at least this many standard errors.
_CHANCE = 0.01  # With this chance, some column's mean in the reference is off by more than its `error`.


@dataclass(frozen=True)
class ColumnMeanShift(Stored):
    """Measure the mean rank of each numeric column whose mean is stable in the reference.

    Attributes:
        columns: The positions of those columns.
        variance: Each one's long-run variance: the variance of a mean of many rows, times their number.
        error: How far the reference's own mean of each may be from the true one.
    """

    stored_as = "Leveller"
    preprocessor: Preprocessor
    columns: Tensor = stored("columns")
    variance: Tensor = stored("variance")
    error: Tensor = stored("error")

    @classmethod
    def fit(cls, preprocessor: Preprocessor, mean_multiplicity: float) -> Self:
        """Fit to the reference. `mean_multiplicity` is how often a typical row occurs, which widens the error."""
        ranked, followed = preprocessor.ranked, preprocessor.numeric if preprocessor.numeric <= _MAX_COLUMNS else 0
        below, upto = ranked.rank(preprocessor.scaling.values)
        ranks, rows = _standardised((below + upto)[:followed].double(), ranked.size), ranked.size
        variance, run = ranks.square().mean(1), 2
        while preprocessor.autocorrelated and run <= rows // _FEWEST_RUNS:
            means = ranks[:, : rows // run * run].unflatten(1, (rows // run, run)).mean(2)
            variance, run = variance.maximum(run * means.square().mean(1)), 2 * run
        settled = (variance > 0) & (variance * _FEWEST_INDEPENDENT_ROWS < rows * ranks.square().mean(1))
        variance = variance[settled]
        standard_errors = max(_STANDARD_ERRORS, -float(ndtri(_CHANCE / 2 / max(1, len(variance)))))
        return cls(
            preprocessor,
            settled.nonzero()[:, 0],
            variance,
            standard_errors * (mean_multiplicity * variance / rows).sqrt(),
        )

    @cached_property
    def _constants(self) -> tuple[tuple[str, ...], np.ndarray, tuple[float, ...]]:
        names = tuple(self.preprocessor.names[column] for column in self.columns.tolist())
        return names, self.variance.cpu().numpy(), tuple(self.error.tolist())

    def shifts(self, rows: PreparedRows) -> Tensor:
        """Return the shifts, with shape (windows, columns), on the device."""
        doubled = (rows.below + rows.upto).unflatten(1, (-1, rows.window)).sum(2, dtype=torch.float32)
        return _standardised(doubled.index_select(0, self.columns) / rows.window, self.preprocessor.ranked.size).T

    def levels(self, shifts: np.ndarray, window: int) -> list[MeanShifts]:
        """Return the `Verdict.levels` of each window, from the downloaded `shifts` of windows of this size."""
        names, variance, errors = self._constants
        noise = tuple(np.sqrt(variance / window).tolist())
        return [MeanShifts(names, tuple(shift), noise, errors) for shift in shifts.tolist()]


def _standardised(doubled_ranks: Tensor, size: int) -> Tensor:
    """Scale ranks to mean 0 and variance 1. Their mean moves by about δ for a small shift of δ standard deviations."""
    return (doubled_ranks / (2 * size) - 0.5) * 12**0.5
