"""Map each numeric column to a score with a spread of 1, and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentwatch.compute.kernels.cpu_rows import compiled
from latentwatch.detection.symptoms.figures import clipped, jitable

GRID = 64  # Values count as equal if they agree to 1 / GRID of their spread, so finer rounding adds no ties.
LARGEST_SCORE = 6.0  # Scores are clipped at this many standard deviations, so that no row dominates a window.
ORIGIN, SPREAD, _SOFTNESS, _MEAN, _GAIN, CELLS = range(6)  # These are the columns of `Scales.packed`.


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

    @cached_property
    def packed(self) -> np.ndarray:
        """Return the fields and the grid as the columns of one array, for compiled loops."""
        return np.column_stack([self.origin, self.spread, self.softness, self.mean, self.gain, self.grid]).copy("C")

    def standardise(self, numbers: np.ndarray) -> np.ndarray:
        """Return numbers of shape (columns, rows) in standard deviations, with NaN where they are not finite."""
        _standardise(numbers, self.packed, standard := np.empty(numbers.shape, np.float32))
        return standard

    def scores(self, standard: np.ndarray) -> np.ndarray:
        """Return the scores of the first columns, from an array of shape (columns, rows)."""
        # The logarithm is NumPy's, because numba's is not vectorised.
        _before_logarithm(standard, self.packed, scores := np.empty(standard.shape, np.float32))
        _after_logarithm(standard, self.packed, np.log(scores, scores))
        return scores


@compiled
def _standardise(numbers: np.ndarray, scales: np.ndarray, standard: np.ndarray) -> None:
    for j in range(len(numbers)):
        origin, factor = scales[j, ORIGIN], 1 / scales[j, SPREAD]
        for i in range(numbers.shape[1]):
            value = numbers[j, i]
            standard[j, i] = clipped((value - origin) * factor, 1e6) if abs(value) < np.inf else np.nan


@compiled
def _before_logarithm(standard: np.ndarray, scales: np.ndarray, scores: np.ndarray) -> None:
    for j in range(len(standard)):
        factor = np.float32(1 / scales[j, _SOFTNESS])
        for i in range(standard.shape[1]):
            scores[j, i] = abs(standard[j, i]) * factor + np.float32(1)


@compiled
def _after_logarithm(standard: np.ndarray, scales: np.ndarray, scores: np.ndarray) -> None:
    for j in range(len(standard)):
        mean, gain = np.float32(scales[j, _MEAN]), np.float32(scales[j, _GAIN])
        for i in range(standard.shape[1]):
            scores[j, i] = (np.copysign(scores[j, i], standard[j, i]) - mean) * gain


@jitable
def in_own_units(score: float, scales: np.ndarray, j: int) -> float:
    """Invert `Scales.scores` for one score of column j. `scales` is `Scales.packed`."""
    logarithm = clipped(score / scales[j, _GAIN] + scales[j, _MEAN], 60.0)
    return scales[j, ORIGIN] + signed_exp(logarithm) * (scales[j, _SOFTNESS] * scales[j, SPREAD])


@jitable
def signed_log(values: Any) -> Any:
    """Return log(1 + |x|) with the sign of x."""
    return np.copysign(np.log(np.abs(values) + 1), values)


@jitable
def signed_exp(value: float) -> float:
    """Invert `signed_log`."""
    return np.copysign(np.exp(np.abs(value)) - 1, value)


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
