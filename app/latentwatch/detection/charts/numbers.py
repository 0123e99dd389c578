"""Draw a numeric column of a window against the reference."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from latentwatch.core.chart_data import Bar, Cell, Histogram, Scatter
from latentwatch.core.digits import write_numbers

_BARS = 8
_POINTS = 200
_SAMPLED_ROWS = 5000  # At most this many rows of the reference are drawn.
_LOGARITHMIC_RATIO = 100  # An axis is logarithmic if its ends differ by more than this factor.
_TAILS = (0.004, 0.1), (0.1, 0.15), (0.25, 0.25)  # The shares of each side that an axis may leave out at each end.
_STUCK, _HIDDEN = 0.3, 0.1  # See `_lone_values`.


@dataclass(frozen=True)
class Numbers:
    """A numeric column. A missing value is NaN.

    Attributes:
        before: The reference's values.
        now: The window's values. Both sides are rounded alike, so that equal values stay equal.
        given: The window's values as they were sent, because that rounding blurs an extreme value.
        magnitude: The power of ten of the column's spread.
    """

    before: np.ndarray
    now: np.ndarray
    given: np.ndarray
    magnitude: int

    @classmethod
    def of(cls, before: np.ndarray, now: np.ndarray, given: np.ndarray, spread: float) -> Self:
        """Round both sides to about a ten-thousandth of the column's spread."""
        magnitude = math.floor(math.log10(spread))
        known = (np.where(np.isfinite(side), side.clip(-1e150, 1e150), np.nan) for side in (before, now))
        before, now = (side.round(4 - magnitude) + 0.0 for side in known)
        return cls(before, now, given, magnitude)

    def within(self, before: np.ndarray, now: np.ndarray) -> Self:
        """Return the column in the rows that the masks select."""
        return replace(self, before=self.before[before], now=self.now[now], given=self.given[now])

    def distribution(self) -> tuple[Histogram | None, tuple[Bar, ...]]:
        """Return a histogram with bars for the rows that it leaves out, or only bars if there are few values."""
        sides = _thin(self.before, _SAMPLED_ROWS), self.now
        before, now = (np.sort(side[~np.isnan(side)]) for side in sides)

        def bar(label: str, in_before: np.ndarray, in_now: np.ndarray) -> Bar:
            shares = float(in_before.sum() / len(sides[0])), float(in_now.sum() / len(sides[1]))
            return Bar(label, round(shares[0], 4), round(shares[1], 4))

        distinct = np.union1d(before, now)
        bins = _edges(before, now, distinct) if len(distinct) > _BARS else None
        lone = _lone_values(before, now, distinct, bins[0]) if bins else distinct
        bars = [bar(text, before == one, now == one) for text, one in zip(write_numbers(*lone), lone, strict=True)]
        missing = bar("missing", np.isnan(sides[0]), np.isnan(sides[1]))
        if len(lone):
            before, now, distinct = (side[~np.isin(side, lone)] for side in (before, now, distinct))
            bins = _edges(before, now, distinct) if len(distinct) else None
        if not bins:
            return None, (*bars, *([missing] if missing.reference or missing.current else []))
        edges, logarithmic = bins
        low, high = edges[0], edges[-1]
        outside = bar("lower", before < low, now < low), bar("higher", before > high, now > high), missing
        shares = (_counts(known, edges) / len(side) for known, side in zip((before, now), sides, strict=True))
        notable = (one for one in outside if max(one.reference, one.current) >= 0.01)
        return Histogram(edges.tolist(), logarithmic, *(one.round(4).tolist() for one in shares)), (*bars, *notable)

    def against(self, partner: "Numbers", name: str) -> Scatter:
        """Return a scatter plot of this column against another, which is called `name`."""
        return Scatter(name, points(partner.before, self.before), points(partner.now, self.now))

    def in_order(self) -> Scatter:
        """Return the first values of the window in their order, beside as many successive values of the reference."""
        count = min(_POINTS, len(self.before), len(self.now))
        rows = np.arange(count, dtype=float)
        return Scatter("row of the window", points(rows, self.before[:count]), points(rows, self.now[:count]))

    def dependence_on(self, partner: "Numbers") -> float:
        """Return the share of the variance of this column's reference ranks that the partner's deciles explain."""
        across, up = map(np.array, points(partner.before, self.before, _SAMPLED_ROWS))
        ranks = np.sort(up).searchsorted(up)
        if not len(ranks) or not np.ptp(ranks):
            return 0.0
        deciles = np.sort(across).searchsorted(across) * 10 // len(across)
        means = np.bincount(deciles, ranks) / np.bincount(deciles).clip(1)
        return float(means[deciles].var() / ranks.var())

    def usual(self) -> str:
        """Return the interval that holds the middle 90% of the reference, as text."""
        if not len(self._known):
            return "missing"
        low, high = map(self._text, np.quantile(self._known, [0.05, 0.95], method="nearest"))
        return low if low == high else f"{low} to {high}"

    def cell(self, row: int) -> Cell:
        """Return a row's cell."""
        if np.isnan(self.now[row]):
            return Cell(None, len(self._known) == len(self.before))
        is_usual = len(self._known) and self._known.min() <= self.now[row] <= self._known.max()
        return Cell(self._text(float(self.given[row])), not is_usual)

    def offsets(self) -> np.ndarray:
        """Return how far each of the window's values lies above the reference's median."""
        return self.now - (np.median(self._known) if len(self._known) else 0)

    @cached_property
    def _known(self) -> np.ndarray:
        return self.before[~np.isnan(self.before)]

    def _text(self, value: float) -> str:
        """Write a value to about a hundredth of the column's spread, and with at least three digits."""
        if not 1e-4 <= abs(value) < 1e15:
            return f"{value:.4g}"
        decimals = max(0, 2 - min(self.magnitude, math.floor(math.log10(abs(value)))))
        return f"{value:,.{decimals}f}".rstrip("0").rstrip(".") if decimals else f"{value:,.0f}"


def points(across: np.ndarray, up: np.ndarray, most: int = _POINTS) -> list[list[float]]:
    """Return a sample of the pairs in which both values are known, as two lists."""
    pairs = np.stack([across, up], 1)
    return _thin(pairs[np.isfinite(pairs).all(1)], most).T.tolist()


def _lone_values(before: np.ndarray, now: np.ndarray, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the values that get a bar of their own, because a histogram would hide them.

    Such a value has gained `_STUCK` of the rows, or has exchanged `_HIDDEN` of them with others in its own bin.
    Both sides are sorted, and `values` has their distinct values.
    """
    if not len(before) or not len(now):
        return np.empty(0)
    positions = values.searchsorted(np.concatenate([before, now]))
    weights = np.repeat([-1 / len(before), 1 / len(now)], [len(before), len(now)])
    gains, bins = np.bincount(positions, weights), edges.searchsorted(values, "right")
    hidden = np.sign(gains) * (gains - np.bincount(bins, gains)[bins])
    lone = np.flatnonzero((gains >= _STUCK) | (np.minimum(np.abs(gains), hidden) >= _HIDDEN))
    return np.sort(values[lone[np.argsort(-np.abs(gains[lone]))[:3]]])


def _counts(ordered: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the counts of `np.histogram`, for values that are sorted already."""
    return np.diff(np.append(ordered.searchsorted(edges[:-1]), ordered.searchsorted(edges[-1], "right")))


def _edges(before: np.ndarray, now: np.ndarray, distinct: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return bin edges over the bulk of both sorted sides, and whether they are logarithmic.

    More of the tails is left out if that stops them from squeezing most different values into one bin.
    """
    for tails in _TAILS:
        edges, logarithmic = _edges_without(tails, before, now, distinct)
        if _counts(distinct, edges).max() <= max(1, len(distinct) / 2):
            return edges, logarithmic
    return _edges_without(_TAILS[0], before, now, distinct)


def _edges_without(
    tails: tuple[float, float], before: np.ndarray, now: np.ndarray, distinct: np.ndarray
) -> tuple[np.ndarray, bool]:
    sides = zip((before, now), tails, strict=True)
    ends = [side[[int(tail * len(side)), -1 - int(tail * len(side))]] for side, tail in sides if len(side)]
    low, high = np.min(ends), np.max(ends)
    if low == high:
        low, high = distinct[0], distinct[-1]
    margin = (high - low) / 4  # This takes in a tail, but not an extreme value.
    near = now[(now >= low - margin) & (now <= high + margin)]
    low, high = near.min(initial=low), near.max(initial=high)
    bins = int(np.clip(2 * math.sqrt(len(now) or len(before)), 12, 40))
    if low > 0 and high / low > _LOGARITHMIC_RATIO:
        return np.geomspace(low, now[now <= 10 * high].max(initial=high), bins + 1), True
    # Rounded values fall on a grid. Each bin must hold equally many of its points, or the heights would alternate.
    values, counts = np.unique(before, return_counts=True)
    common = counts >= 0.01 * len(before)
    grid = np.diff(values[common] if common.sum() > 2 and counts[common].sum() > 0.9 * len(before) else distinct).min()
    width = grid * math.ceil((high - low) / bins / grid)
    return low - grid / 2 + width * np.arange(math.ceil((high - low + grid) / width) + 1), False


def _thin(values: np.ndarray, most: int) -> np.ndarray:
    """Return at most `most` values, drawn at random because a fixed step could coincide with a daily cycle."""
    return values if len(values) <= most else values[np.random.default_rng(0).integers(len(values), size=most)]
