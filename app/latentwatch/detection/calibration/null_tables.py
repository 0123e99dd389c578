"""Turn raw statistics into one p-value, by comparing them with healthy windows of the same size.

Each component is standardised by its own null. The largest component of each group is standardised again, and the
groups are fused into one score. The null of that score is tabulated, with a fitted tail.
"""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri, ndtri_exp

from latentwatch.compute.kernels.cpu_rows import compiled
from latentwatch.detection.calibration.split import Split
from latentwatch.detection.detectors.ensemble import PlacedGroup, RawStatistics, components_of
from latentwatch.detection.detectors.gross_faults import support_threshold

# The null is tabulated at these values of −log p.
_LOG_GRID = np.concatenate([[0, 0.001, 0.01, 0.03], np.arange(0.1, 1, 0.1), np.arange(1, 8, 0.25), np.arange(8, 31)])
_TOP_TENTH = 1.755  # This is the mean of the top tenth of a standard normal distribution.
_FOLDS = 6
_CACHED_VALUES = 1 << 17  # A copy of this many stays in the processor's cache.
_FEW_WINDOWS = 64  # With more windows than this, a call for each group is quicker than one call for all groups.
_LEAST_GROUP_SPREAD = 0.6
_SHARPNESS = 1.5
_LEAST_TAIL_SCALE = 0.25
_SIZE_FOR_A_SLOPE = 16  # A grid that ends below this size is too short to show how the raw statistics grow.
_NULL_KEYS = "centre", "spread", "family_centre", "family_spread", "thresholds", "weight"


class Null(NamedTuple):
    """Describe the healthy windows of one size. The fields are saved under `_NULL_KEYS`, in order.

    Attributes:
        centre: The mean of each component.
        spread: The standard deviation of each component, as its upper tail shows it.
        group_centre: The mean of each deciding group's largest standardised component.
        group_spread: The standard deviation of the same.
        thresholds: The fused score at each −log p of `_LOG_GRID`.
        weight: A scalar: 1 / the number of successive windows that are worth one independent window.
    """

    centre: np.ndarray
    spread: np.ndarray
    group_centre: np.ndarray
    group_spread: np.ndarray
    thresholds: np.ndarray
    weight: np.ndarray

    @classmethod
    def fit(
        cls, raw: RawStatistics, size: int, starts: np.ndarray | None, bank_rows: int, of_all_rows: RawStatistics | None
    ) -> Self:
        """Fit the null to the raw statistics of windows of the bank.

        Args:
            raw: The raw statistics of those windows.
            size: The number of rows in each.
            starts: Their positions in the bank if they are contiguous, or None if their rows were drawn at random.
            bank_rows: The number of rows in the bank.
            of_all_rows: Some of the same groups, from windows of the whole reference. They set those groups' scales.
        """
        values, placed_groups = _raised_to_zero(raw.values), raw.placed_groups
        centre, spread = _component_scales(values, placed_groups, few=starts is not None)
        if of_all_rows is not None:
            statistics = {placed.statistic for placed in of_all_rows.placed_groups}
            chosen = components_of(placed_groups, lambda statistic: statistic in statistics)
            centre[chosen], spread[chosen] = _component_scales(of_all_rows.values, of_all_rows.placed_groups, few=False)
        scaled = values - centre
        scaled /= spread
        if starts is not None:
            # In-sample scales are too optimistic for so few independent windows, so use blocked cross-validation.
            for fold in np.array_split(np.arange(len(starts)), _FOLDS):
                others = (starts < starts[fold[0]] - size // 2) | (starts > starts[fold[-1]] + size // 2)
                fold_centre, fold_spread = _component_scales(values[others], placed_groups, few=True)
                scaled[fold] = (values[fold] - fold_centre) / fold_spread
        for placed in placed_groups:
            # An event that the bank lacks is scaled in traffic like a component that never moved, so do the same here.
            if placed.group.unseen is not None:
                unseen = placed.components.start + np.flatnonzero(placed.group.unseen.cpu().numpy())
                scaled[:, unseen] = values[:, unseen] / spread[placed.components].min()
        peaks = _peaks(scaled, placed_groups)
        group_centre, group_spread = _scales(peaks)
        floors = [max(_LEAST_GROUP_SPREAD, placed.group.least_spread) for placed in placed_groups if placed.decides]
        group_spread = group_spread.clip(floors)
        fused = _fuse((peaks - group_centre) / group_spread, placed_groups)
        if starts is None:
            thresholds, weight = _tabulate(fused, len(fused), trust=1), 1.0
        else:
            # Real series have rare events, such as holidays and outages, that a short bank does not contain.
            thresholds = _tabulate(fused, min(len(fused), 2 * bank_rows / size), trust=0.5)
            weight = _weight(fused, starts, size)
        return cls(centre, spread, group_centre, group_spread, thresholds, np.array(weight))


@dataclass(frozen=True, slots=True)
class CalibratedScores:
    """Hold the calibrated scores of some windows of one size. Each array has one entry for each window.

    `components` are in standard deviations of the null, with shape (windows, components). `neg_log_p` is −log of the
    p-value. The other fields are those of `Verdict`.
    """

    components: np.ndarray
    neg_log_p: np.ndarray
    evidence: np.ndarray
    effect: np.ndarray
    weight: float
    approximate: bool


class Calibration:
    """Hold the nulls of a grid of window sizes. `arrays` is all that is saved, and its keys never change."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = arrays
        self.sizes = arrays["sizes"]
        self._bank_rows, self._mean_multiplicity, self._growth = arrays["bank"].tolist()
        self._at = lru_cache(maxsize=16)(self._interpolate)
        # Format 1 lacks these two, and the defaults keep its scores.
        out_of_support, self._centre_growth = arrays.get("strangeness", np.empty(0)), arrays.get("centre_growth", 0.0)
        self.support_threshold = lru_cache(maxsize=256)(
            partial(support_threshold, out_of_support, int(self._bank_rows))
        )

    @classmethod
    def of(cls, nulls: dict[int, Null], groups: list[PlacedGroup], out_of_support: np.ndarray, split: Split) -> Self:
        """Join the nulls of all sizes. `out_of_support` holds that distance for each row of the bank."""
        sizes = np.array(sorted(nulls))
        stacked = {key: np.stack([nulls[size][i] for size in sizes]) for i, key in enumerate(_NULL_KEYS)}
        growth = 0.0
        if split.dependent:
            # If dependence outlasts the largest window, raw statistics go on growing, at worst as √size.
            half = max(0, int(np.searchsorted(sizes, sizes[-1] / 2, side="right")) - 1)
            upper = stacked["centre"].clip(0) + 2 * stacked["spread"]
            slopes = np.log(upper[-1] / upper[half]) / max(0.1, math.log(sizes[-1] / sizes[half]))
            growth = float(np.clip(slopes.max(), 0.1, 0.5)) if sizes[-1] >= _SIZE_FOR_A_SLOPE else 0.5
        bank = np.array([len(out_of_support), split.mean_multiplicity, growth])
        distances = -np.sort(-out_of_support[out_of_support > 0])
        # Healthy events keep their rate in windows beyond the grid, so their raw statistics grow as √size.
        centre_growth = 0.5 * components_of(groups, lambda statistic: statistic.counts_events and not split.dependent)
        return cls({"sizes": sizes, "bank": bank, "strangeness": distances, "centre_growth": centre_growth, **stacked})

    def _interpolate(self, size: int) -> Null:
        position = float(np.interp(math.log(size), np.log(self.sizes), np.arange(len(self.sizes))))
        lower, upper, share = math.floor(position), math.ceil(position), position % 1
        return Null(*((1 - share) * self.arrays[key][lower] + share * self.arrays[key][upper] for key in _NULL_KEYS))

    def calibrate(self, raw: RawStatistics, size: int) -> CalibratedScores:
        """Return the calibrated scores of windows of `size` rows."""
        null, n = self._at(size), self._bank_rows
        # Repeated rows make the bank's error larger than windows drawn from it can show.
        inflation = math.sqrt((n + self._mean_multiplicity * size) / (n + size))
        beyond_grid = max(1.0, size / self.sizes[-1])
        inflation *= beyond_grid**self._growth
        centre = null.centre if beyond_grid == 1 else null.centre * beyond_grid**self._centre_growth
        excess = raw.values / inflation - centre.astype(null.centre.dtype, copy=False)
        components = excess / null.spread
        group_scores = (_peaks(components, raw.placed_groups) - null.group_centre) / null.group_spread
        neg_log_p = _look_up(_fuse(group_scores, raw.placed_groups), null.thresholds)
        # The bank's error is the same in every window, so it must not count as evidence.
        allowance = 1.5 + 2 * math.sqrt(self._mean_multiplicity * size / (self._mean_multiplicity * size + n))
        evidence = -ndtri_exp(-np.maximum(neg_log_p, 0.01)) - allowance
        effect = excess.max(1, initial=0) * (inflation * math.sqrt(1 / size + 1 / n))
        return CalibratedScores(components, neg_log_p, evidence, effect, float(null.weight), size > self.sizes[-1])


def _scales(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean, and a standard deviation that is estimated from its upper tail."""
    centre, top = values.mean(0), max(1, len(values) // 10)
    parts = np.array_split(values, 1 + values.size // _CACHED_VALUES, axis=1)
    tails = np.concatenate([np.partition(some, -top, axis=0)[-top:].mean(0) for some in parts])
    return centre, (tails - centre) / _TOP_TENTH


def _raised_to_zero(values: np.ndarray) -> np.ndarray:
    """Raise the components whose null lies far below 0, as it does for tied scores, until 0 is an ordinary value.

    Every allowance for a larger error shrinks a raw statistic towards 0, and that must never make it look unusual.
    """
    negative = np.flatnonzero(values.mean(0) < 0)
    centre, spread = _scales(values[:, negative])
    raises = np.zeros(values.shape[1], values.dtype)
    raises[negative] = (-centre - spread).clip(0)
    return values + raises if raises.any() else values


def _component_scales(values: np.ndarray, groups: list[PlacedGroup], *, few: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and the spread of each component.

    With `few` independent windows a spread may be small by chance, so none is below the median of its group.
    """
    centre, spread = _scales(values)
    for placed in groups:
        own = placed.components
        if placed.statistic.counts_events and not few:
            # One event is too little to give a column a scale of its own, since the next may come in any other.
            centre[own], spread[own] = centre[own].mean(), spread[own].mean()
        typical = float(np.median(spread[own])) if few else 0.0
        spread[own] = spread[own].clip(max(typical, placed.group.least_spread))
    return centre, spread


def _peaks(components: np.ndarray, groups: list[PlacedGroup]) -> np.ndarray:
    """Return the largest component of each deciding group, with shape (windows, groups)."""
    if len(components) > _FEW_WINDOWS:
        return np.stack([components[:, one.components].max(1) for one in groups if one.decides], 1, dtype=np.float64)
    peaks = np.maximum.reduceat(components, [one.components.start for one in groups], 1)
    return peaks.compress([one.decides for one in groups], 1).astype(np.float64)


def _fuse(groups: np.ndarray, placed_groups: list[PlacedGroup]) -> np.ndarray:
    """Combine the groups by a soft maximum, so that groups that agree count for a little more than the largest."""
    fusion_offsets = [placed.group.fusion_offset for placed in placed_groups if placed.decides]
    return np.logaddexp.reduce(_SHARPNESS * (groups + fusion_offsets), axis=1) / _SHARPNESS


def _tabulate(fused: np.ndarray, independent: float, trust: float) -> np.ndarray:
    """Return thresholds: quantiles where the sample has them, and then an exponential tail with an uncertain scale."""
    tail = float(np.clip(12 / independent, 0.025, 0.25))
    exceedances = max(4.0, trust * tail * independent)
    start = np.quantile(fused, 1 - tail)
    scale = max(_LEAST_TAIL_SCALE, float((fused - start).clip(0).mean()) / tail)
    beyond = _LOG_GRID + math.log(tail)
    fitted = start + exceedances * scale * np.expm1(beyond / exceedances)
    return np.where(beyond > 0, fitted, np.quantile(fused, -np.expm1(-_LOG_GRID), method="higher"))


@compiled
def _look_up(fused: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return −log p of each fused score. A score that many healthy windows share gets the largest of their p-values."""
    neg_log_p = np.empty(len(fused))
    for window in range(len(fused)):
        score, upper = fused[window] - 1e-4, 1
        while upper < len(thresholds) - 1 and thresholds[upper] < score:
            upper += 1
        steps = (score - thresholds[upper - 1]) / max(thresholds[upper] - thresholds[upper - 1], 1e-12)
        steps = 1 + 20 * math.log1p((steps - 1) / 20) if steps > 1 else 0.0 if steps < 0 else steps
        neg_log_p[window] = _LOG_GRID[upper - 1] + steps * (_LOG_GRID[upper] - _LOG_GRID[upper - 1])
    return neg_log_p


def _weight(fused: np.ndarray, starts: np.ndarray, size: int) -> float:
    """Return (1 − r) / (1 + r), where r is the correlation between the scores of successive windows."""
    scores = ndtri(pd.Series(fused).rank().to_numpy() / (len(fused) + 1))
    following = np.searchsorted(starts, starts + size)
    paired = following < len(starts)
    correlation = float(np.clip((scores[paired] * scores[following[paired]]).mean(), 0.1, 0.9))
    return (1 - correlation) / (1 + correlation)
