"""Each numeric column's level in a window, for the alarm rule to follow from one window to the next.

One window of dependent rows says little, and its verdict forgets which way each column leaned. A small shift
that lasts shows only as the same lean, again and again.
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
from latentwatch.detection.stored import Stored, stored

_MAX_COLUMNS = 256
_FEWEST_RUNS = 8
_FEWEST_INDEPENDENT_ROWS = 30  # with fewer, the reference has not seen how far a healthy level wanders
_STANDARD_ERRORS = 3.0  # at least
_CHANCE = 0.01  # that the level of any column is further off in the reference than its `error` allows


@dataclass(frozen=True)
class ColumnMeanShift(Stored):
    stored_as = "Leveller"
    preprocessor: Preprocessor
    columns: Tensor = stored("columns")
    variance: Tensor = stored("variance")  # in the long run: the variance of a mean of many rows, times their number
    error: Tensor = stored("error")  # how far the reference's own level may be off

    @classmethod
    def fit(cls, preprocessor: Preprocessor, mean_multiplicity: float) -> Self:
        ranked, followed = preprocessor.ranked, preprocessor.numeric if preprocessor.numeric <= _MAX_COLUMNS else 0
        below, upto = ranked.rank(preprocessor.scaling.values)
        levels, rows = _level((below + upto)[:followed].double(), ranked.size), ranked.size
        variance, run = levels.square().mean(1), 2
        while preprocessor.autocorrelated and run <= rows // _FEWEST_RUNS:
            means = levels[:, : rows // run * run].unflatten(1, (rows // run, run)).mean(2)
            variance, run = variance.maximum(run * means.square().mean(1)), 2 * run
        settled = (variance > 0) & (variance * _FEWEST_INDEPENDENT_ROWS < rows * levels.square().mean(1))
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
        """(windows, columns)"""
        doubled = (rows.below + rows.upto).unflatten(1, (-1, rows.window)).sum(2, dtype=torch.float32)
        return _level(doubled[self.columns] / rows.window, self.preprocessor.ranked.size).T

    def levels(self, shifts: np.ndarray, window: int) -> list[MeanShifts]:
        names, variance, errors = self._constants
        noise = tuple(np.sqrt(variance / window).tolist())
        return [MeanShifts(names, tuple(shift), noise, errors) for shift in shifts.tolist()]


def _level(doubled_ranks: Tensor, size: int) -> Tensor:
    """Ranks with mean 0 and variance 1, whose mean moves by about δ for a small shift of δ standard deviations."""
    return (doubled_ranks / (2 * size) - 0.5) * 12**0.5
