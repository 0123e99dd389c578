"""From readings to one p-value, by way of what healthy windows of the same size show.

Each channel is scaled by its own null, each family's largest channel is scaled again, and the families are
fused into one statistic whose null is tabulated, with a fitted tail.
"""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Self

import numpy as np
from scipy.special import ndtri, ndtri_exp
from scipy.stats import rankdata

from latentwatch.detection.detectors.ensemble import PlacedGroup, RawStatistics, components_of
from latentwatch.detection.detectors.severe_faults import support_threshold

# −log p at which the null is tabulated
_SURPRISES = np.concatenate([[0, 0.001, 0.01, 0.03], np.arange(0.1, 1, 0.1), np.arange(1, 8, 0.25), np.arange(8, 31)])
_TOP_TENTH = 1.755  # the mean of the top tenth of a standard normal
_FOLDS = 6
_LEAST_FAMILY_SPREAD = 0.6
_SHARPNESS = 1.5
_LEAST_TAIL_SCALE = 0.25
_SIZE_FOR_A_SLOPE = 16  # a grid that ends below this is too short to show how readings grow


@dataclass(frozen=True)
class Null:
    """Healthy windows of one size."""

    centre: np.ndarray  # per channel
    spread: np.ndarray
    family_centre: np.ndarray  # per deciding family
    family_spread: np.ndarray
    thresholds: np.ndarray  # of the fused statistic, at each of _SURPRISES
    weight: np.ndarray  # scalar: 1 / the number of successive windows that are worth one independent window

    @classmethod
    def fit(
        cls,
        raw: RawStatistics,
        size: int,
        starts: np.ndarray | None,
        bank_rows: int,
        of_all_rows: RawStatistics | None,
    ) -> Self:
        """Learn the null from the readings of windows of the bank.

        `starts` are the positions of contiguous windows in the bank; None for windows of random rows. `of_all_rows`
        has some of the same families, read from windows of the whole reference, and sets their channels' scales.
        """
        values, placed_groups = _lifted(raw.values), raw.placed_groups
        centre, spread = _channel_scales(values, placed_groups, few=starts is not None)
        if of_all_rows is not None:
            statistics = {placed.statistic for placed in of_all_rows.placed_groups}
            chosen = components_of(placed_groups, lambda statistic: statistic in statistics)
            centre[chosen], spread[chosen] = _channel_scales(of_all_rows.values, of_all_rows.placed_groups, few=False)
        scaled = (values - centre) / spread
        if starts is not None:
            # Few of these windows are independent, so scales fitted to them flatter them. Fresh windows get
            # no such favour: scale each stretch by the others.
            for fold in np.array_split(np.arange(len(starts)), _FOLDS):
                others = (starts < starts[fold[0]] - size // 2) | (starts > starts[fold[-1]] + size // 2)
                fold_centre, fold_spread = _channel_scales(values[others], placed_groups, few=True)
                scaled[fold] = (values[fold] - fold_centre) / fold_spread
        for placed in placed_groups:
            if placed.group.unseen is not None:  # in traffic, such a channel has the scale of one that never moved
                unseen = placed.components.start + np.flatnonzero(placed.group.unseen.cpu().numpy())
                scaled[:, unseen] = values[:, unseen] / spread[placed.components].min()
        peaks = _peaks(scaled, placed_groups)
        family_centre, family_spread = _scales(peaks)
        family_spread = family_spread.clip(
            [max(_LEAST_FAMILY_SPREAD, s.group.least_spread) for s in placed_groups if s.decides]
        )
        fused = _fuse((peaks - family_centre) / family_spread, placed_groups)
        if starts is None:
            thresholds, weight = _tabulate(fused, len(fused), trust=1), 1.0
        else:
            # Real series have rare events of their own kind, holidays and outages, that a short null has not met.
            thresholds = _tabulate(fused, min(len(fused), 2 * bank_rows / size), trust=0.5)
            weight = _weight(fused, starts, size)
        return cls(centre, spread, family_centre, family_spread, thresholds, np.array(weight))


@dataclass(frozen=True, slots=True)
class CalibratedScores:
    """For each window."""

    components: np.ndarray  # (windows, channels), in standard deviations of the null
    neg_log_p: np.ndarray  # −log p
    evidence: np.ndarray
    effect: np.ndarray
    weight: float
    approximate: bool


class Calibration:
    """Nulls on a grid of window sizes. `arrays` is all that is saved."""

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
    def of(
        cls,
        nulls: dict[int, Null],
        placed_groups: list[PlacedGroup],
        out_of_support: np.ndarray,
        mean_multiplicity: float,
        *,
        dependent: bool,
    ) -> Self:
        """`out_of_support` is given for each bank row."""
        sizes = np.array(sorted(nulls))
        stacked = {name: np.stack([vars(nulls[size])[name] for size in sizes]) for name in vars(nulls[sizes[0]])}
        growth = 0.0
        if dependent:
            # Where dependence outlasts the largest window, readings go on growing with the size: as its
            # root at worst.
            half = max(0, int(np.searchsorted(sizes, sizes[-1] / 2, side="right")) - 1)
            level = stacked["centre"].clip(0) + 2 * stacked["spread"]
            slopes = np.log(level[-1] / level[half]) / max(0.1, math.log(sizes[-1] / sizes[half]))
            growth = float(np.clip(slopes.max(), 0.1, 0.5)) if sizes[-1] >= _SIZE_FOR_A_SLOPE else 0.5
        bank, largest_first = (
            np.array([len(out_of_support), mean_multiplicity, growth]),
            -np.sort(-out_of_support[out_of_support > 0]),
        )
        # Healthy events keep their rate in windows beyond the grid, so their readings grow as the root of the size.
        centre_growth = 0.5 * components_of(placed_groups, lambda statistic: statistic.counts_events and not dependent)
        return cls(
            {"sizes": sizes, "bank": bank, "strangeness": largest_first, "centre_growth": centre_growth, **stacked}
        )

    def _interpolate(self, size: int) -> Null:
        position = float(np.interp(math.log(size), np.log(self.sizes), np.arange(len(self.sizes))))
        lower, upper, share = math.floor(position), math.ceil(position), position % 1
        tables = {name: self.arrays[name] for name in Null.__dataclass_fields__}
        return Null(**{name: (1 - share) * table[lower] + share * table[upper] for name, table in tables.items()})

    def calibrate(self, raw: RawStatistics, size: int) -> CalibratedScores:
        null, n = self._at(size), self._bank_rows
        # Repeated rows make the bank's error larger than windows drawn from it can show.
        inflation = math.sqrt((n + self._mean_multiplicity * size) / (n + size))
        beyond_grid = max(1.0, size / self.sizes[-1])
        inflation *= beyond_grid**self._growth
        centre = null.centre if beyond_grid == 1 else null.centre * beyond_grid**self._centre_growth
        excess = raw.values / inflation - centre.astype(null.centre.dtype, copy=False)
        components = excess / null.spread
        fused = _fuse(
            (_peaks(components, raw.placed_groups) - null.family_centre) / null.family_spread, raw.placed_groups
        )
        neg_log_p = _look_up(fused, null.thresholds)
        # The bank's error is the same in every window, so it must not count as evidence.
        allowance = 1.5 + 2 * math.sqrt(self._mean_multiplicity * size / (self._mean_multiplicity * size + n))
        evidence = -ndtri_exp(-neg_log_p.clip(0.01)) - allowance
        effect = excess.max(1).clip(0) * inflation * math.sqrt(1 / size + 1 / n)
        return CalibratedScores(components, neg_log_p, evidence, effect, float(null.weight), size > self.sizes[-1])


def _scales(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centre, and a spread taken from the upper tail, which is where it matters."""
    centre, top = values.mean(0), max(1, len(values) // 10)
    return centre, (np.partition(values, -top, axis=0)[-top:].mean(0) - centre) / _TOP_TENTH


def _lifted(values: np.ndarray) -> np.ndarray:
    """Raise the channels whose null lies far below 0, as it does for tied scores, until 0 is an ordinary reading.

    Every allowance for a larger error shrinks a reading towards 0, and that must never make it look unusual.
    """
    centre, spread = _scales(values)
    return values + (-centre - spread).clip(0)


def _channel_scales(
    values: np.ndarray, placed_groups: list[PlacedGroup], *, few: bool
) -> tuple[np.ndarray, np.ndarray]:
    """With few independent windows a calm channel may only have been lucky, so none is calmer than its family."""
    centre, spread = _scales(values)
    for placed in placed_groups:
        if placed.statistic.counts_events and not few:
            # One record is too little to give a column a scale of its own: the next may come in any other.
            centre[placed.components], spread[placed.components] = (
                centre[placed.components].mean(),
                spread[placed.components].mean(),
            )
        typical = float(np.median(spread[placed.components])) if few else 0.0
        spread[placed.components] = spread[placed.components].clip(max(typical, placed.group.least_spread))
    return centre, spread


def _peaks(components: np.ndarray, placed_groups: list[PlacedGroup]) -> np.ndarray:
    return np.stack([components[:, placed.components].max(1) for placed in placed_groups if placed.decides], 1).astype(
        np.float64
    )


def _fuse(groups: np.ndarray, placed_groups: list[PlacedGroup]) -> np.ndarray:
    """A soft maximum: families that agree count for a little more than the best of them."""
    fusion_offsets = [placed.group.fusion_offset for placed in placed_groups if placed.decides]
    return np.logaddexp.reduce(_SHARPNESS * (groups + fusion_offsets), axis=1) / _SHARPNESS


def _tabulate(fused: np.ndarray, independent: float, trust: float) -> np.ndarray:
    """Quantiles where the sample has them, and beyond that an exponential tail whose scale is itself uncertain."""
    tail = float(np.clip(12 / independent, 0.025, 0.25))
    exceedances = max(4.0, trust * tail * independent)
    start = np.quantile(fused, 1 - tail)
    scale = max(_LEAST_TAIL_SCALE, float((fused - start).clip(0).mean()) / tail)
    beyond = _SURPRISES + math.log(tail)
    fitted = start + exceedances * scale * np.expm1(beyond / exceedances)
    return np.where(beyond > 0, fitted, np.quantile(fused, -np.expm1(-_SURPRISES), method="higher"))


def _look_up(fused: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """−log p. A value that many healthy windows share gets the largest of their p-values."""
    fused = fused - 1e-4
    upper = np.searchsorted(thresholds, fused).clip(1, len(thresholds) - 1)
    steps = (fused - thresholds[upper - 1]) / (thresholds[upper] - thresholds[upper - 1]).clip(1e-12)
    steps = np.where(steps > 1, 1 + 20 * np.log1p((steps - 1).clip(0) / 20), steps.clip(0))
    return _SURPRISES[upper - 1] + steps * (_SURPRISES[upper] - _SURPRISES[upper - 1])


def _weight(fused: np.ndarray, starts: np.ndarray, size: int) -> float:
    scores = ndtri(rankdata(fused) / (len(fused) + 1))
    following = np.searchsorted(starts, starts + size)
    paired = following < len(starts)
    correlation = float(np.clip((scores[paired] * scores[following[paired]]).mean(), 0.1, 0.9))
    return (1 - correlation) / (1 + correlation)
