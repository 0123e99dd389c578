"""Build the charts and the table of unusual rows for a window that has its verdict.

This runs only for the few windows that someone may look at. The limits were chosen by hand to fit the status page.
"""

import io
import math
from collections import Counter

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from latentwatch.alarms import Incident, ScoredWindow
from latentwatch.core.chart_data import Bar, Cell, ChartData, Comparison, Histogram, OutlierRowView, Scatter
from latentwatch.core.findings import Finding, Subject
from latentwatch.core.results import Feature
from latentwatch.core.wording import shorten
from latentwatch.data.schema import Batch
from latentwatch.detection.detectors.ensemble import Ensemble
from latentwatch.detection.preprocessing import Preprocessor
from latentwatch.detection.preprocessing.category_codes import FIRST_COMMON, MISSING

_CHARTS = 6
_TABLE_COLUMNS = 8
_BARS = 8
_POINTS = 200
_SAMPLED_ROWS = 5000  # At most this many rows of the reference are drawn.
_THUMBNAIL = 64, 64
_ALL = slice(None)
_LOGARITHMIC_RATIO = 100  # An axis is logarithmic if its ends differ by more than this factor.

Rows = np.ndarray | slice


@torch.inference_mode()
def build_chart_data(
    ensemble: Ensemble, batch: Batch, scored: ScoredWindow, incident: Incident | None = None
) -> ChartData:
    """Return the chart data of one window.

    Args:
        ensemble: The fitted statistics of the reference that tested the window.
        batch: The window's rows.
        scored: The window's verdict. A column whose finding has a numeric partner is drawn against that partner.
        incident: The incident that the charts are for, if any. Its columns come first, with its own words, and a
            column whose finding has a slice is drawn for the rows of that slice.
    """
    preprocessor, kind, verdict = ensemble.preprocessor.unrounded, ensemble.preprocessor.kind, scored.verdict
    # The preprocessor lacks calendar and context columns, so those cannot be drawn.
    culprits = [one for one in (incident.features if incident else ()) if one.name in preprocessor.names]
    others = [one for one in verdict.features if all(one.name != culprit.name for culprit in culprits)]
    features, batch = [*culprits, *others][:_TABLE_COLUMNS], kind.to_items(batch)
    # A column's chart follows the finding that its words came from.
    from_verdict = {feature.name for feature in features if feature in verdict.features}
    findings = {one.subject.column: one for one in (incident.findings if incident else ())}
    findings |= {one.subject.column: one for one in verdict.findings if one.subject.column in from_verdict}
    values = preprocessor(batch, len(batch)).values
    columns = [
        _Numbers(preprocessor, position, values)
        if position < preprocessor.numeric
        else _Categories(preprocessor, position, batch)
        for position in (preprocessor.names.index(feature.name) for feature in features)
    ]

    def compare(feature: Feature, column: "_Numbers | _Categories") -> Comparison:
        name, change = shorten(feature.name), shorten(feature.change, 400)
        if isinstance(column, _Categories):
            return Comparison(name=name, change=change, bars=column.bars())
        finding = findings.get(feature.name, Finding(Subject("rows")))
        if (within := finding.subject.slice) and within[0] in preprocessor.names:
            name += " ({} = {})".format(*map(shorten, within))
            column = _Numbers(preprocessor, column.position, values, *_rows_of_slice(preprocessor, batch, *within))
        partner = finding.partner
        if (
            partner
            and partner in preprocessor.names
            and (position := preprocessor.names.index(partner)) < preprocessor.numeric
        ):
            scatter = column.against(_Numbers(preprocessor, position, values), shorten(partner))
            return Comparison(name=name, change=change, scatter=scatter)
        histogram, bars = column.distribution()
        return Comparison(name=name, change=change, histogram=histogram, bars=bars)

    unusual, numbers = verdict.unusual_rows, kind.numeric_columns(batch)
    # A constant column that has not changed gets no chart.
    comparisons = [one for one in map(compare, features, columns) if one.change or one.histogram or len(one.bars) > 1]
    return ChartData(
        window=scored.window,
        time=scored.time,
        rows=scored.verdict.rows,
        comparisons=tuple(comparisons[:_CHARTS]),
        columns=tuple(shorten(feature.name) for feature in features if unusual),
        usual=tuple(column.usual() for column in columns if unusual),
        odd_rows=tuple(
            OutlierRowView(
                row=one.row,
                id=one.id and shorten(one.id),
                cells=tuple(column.cell(one.row // kind.rows_per_item, numbers) for column in columns),
                png=_thumbnail(kind.picture(batch, one.row // kind.rows_per_item)),
            )
            for one in unusual
        ),
    )


def _rows_of_slice(preprocessor: Preprocessor, batch: Batch, column: str, value: str) -> tuple[Rows, Rows]:
    """Return the reference's rows and the window's rows that have a value. A side that has none gives all its rows."""
    position = preprocessor.names.index(column)
    code = preprocessor.category_codes[position - preprocessor.numeric](np.array([value], object))[0]
    before = (_reference_codes(preprocessor, position) == code) & (code >= FIRST_COMMON)
    now = batch.categories[:, position - preprocessor.numeric] == value
    return before if before.any() else _ALL, now if now.any() else _ALL


def _reference_codes(preprocessor: Preprocessor, position: int) -> np.ndarray:
    """Return the code of each row of the reference, in a categorical column."""
    scaling = preprocessor.scaling
    return (scaling.values[position] * scaling.scale[position] + scaling.centre[position]).round().long().cpu().numpy()


class _Numbers:
    """Draw a numeric column. Both sides are restored from standardised values, so that equal values stay equal."""

    def __init__(
        self, preprocessor: Preprocessor, position: int, window: Tensor, before: Rows = _ALL, now: Rows = _ALL
    ) -> None:
        scaling, self.position = preprocessor.scaling, position
        centre, scale = float(scaling.centre[position]), float(scaling.scale[position])
        missing_sentinel, self._magnitude = float(scaling.missing_sentinel[position]), math.floor(math.log10(scale))

        def restore(standardised: np.ndarray) -> np.ndarray:
            values = np.where(standardised == missing_sentinel, np.nan, standardised.astype(float) * scale + centre)
            return values.round(4 - self._magnitude) + 0.0

        everything = scaling.values[position].cpu().numpy()
        known = everything[everything != missing_sentinel]
        self._has_gaps, self._limits = len(known) < len(everything), restore(np.array([known.min(), known.max()]))
        self.before = restore(_thin(everything[before], _SAMPLED_ROWS))
        self.now = restore(window[position].cpu().numpy()[now])

    def distribution(self) -> tuple[Histogram | None, tuple[Bar, ...]]:
        """Return a histogram with bars for the rows that it leaves out, or only bars if there are few values."""
        before, now = (np.sort(side[~np.isnan(side)]) for side in (self.before, self.now))

        def bar(label: str, count_before: int, count_now: int) -> Bar:
            return Bar(label, round(count_before / len(self.before), 4), round(count_now / len(self.now), 4))

        missing = bar("missing", len(self.before) - len(before), len(self.now) - len(now))
        distinct = np.union1d(before, now)
        if len(distinct) <= _BARS:
            bars = [bar(self._text(v), int((before == v).sum()), int((now == v).sum())) for v in distinct]
            return None, (*bars, *([missing] if missing.reference or missing.current else []))
        edges, logarithmic = _edges(before, now, distinct)
        low, high = edges[0], edges[-1]
        outside = (
            bar("lower", int((before < low).sum()), int((now < low).sum())),
            bar("higher", int((before > high).sum()), int((now > high).sum())),
            missing,
        )
        shares = (
            (np.histogram(known, edges)[0] / len(side)).round(4).tolist()
            for known, side in ((before, self.before), (now, self.now))
        )
        notable = tuple(one for one in outside if max(one.reference, one.current) >= 0.01)
        return Histogram(edges.tolist(), logarithmic, *shares), notable

    def against(self, partner: "_Numbers", name: str) -> Scatter:
        """Return a scatter plot of this column against another, which is called `name`."""

        def points(across: np.ndarray, up: np.ndarray) -> list[list[float]]:
            pairs = np.stack([across, up], 1)
            return _thin(pairs[~np.isnan(pairs).any(1)], _POINTS).T.tolist()

        return Scatter(name, points(partner.before, self.before), points(partner.now, self.now))

    def usual(self) -> str:
        """Return the interval that holds the middle 90% of the reference, as text."""
        known = self.before[~np.isnan(self.before)]
        low, high = map(self._text, np.quantile(known, [0.05, 0.95], method="nearest") if len(known) else self._limits)
        return low if low == high else f"{low} to {high}"

    def cell(self, row: int, numbers: np.ndarray) -> Cell:
        """Return a row's cell. Its text comes from `numbers`, because standardising blurs an extreme value."""
        if np.isnan(self.now[row]):
            return Cell(None, not self._has_gaps)
        text = self._text(float(numbers[row, self.position]))
        return Cell(text, not self._limits[0] <= self.now[row] <= self._limits[1])

    def _text(self, value: float) -> str:
        """Write a value to about a hundredth of the column's spread, and with at least three digits."""
        if not 1e-4 <= abs(value) < 1e15:
            return f"{value:.4g}"
        decimals = max(0, 2 - min(self._magnitude, math.floor(math.log10(abs(value)))))
        return f"{value:,.{decimals}f}".rstrip("0").rstrip(".") if decimals else f"{value:,.0f}"


class _Categories:
    """Draw a categorical column."""

    def __init__(self, preprocessor: Preprocessor, position: int, batch: Batch) -> None:
        self._codes = preprocessor.category_codes[position - preprocessor.numeric]
        codes = _reference_codes(preprocessor, position)
        shares = (np.bincount(codes, minlength=self._codes.levels) / len(codes)).tolist()
        common = {self._codes.value_of(code): shares[code] for code in range(FIRST_COMMON, len(shares))}
        self._before: dict[str | None, float] = common | {None: shares[MISSING]}
        self._now: list[str | None] = batch.categories[:, position - preprocessor.numeric].tolist()

    def bars(self) -> tuple[Bar, ...]:
        """Return a bar for each value that changed most, and one for the rest, which includes the rare values."""
        before, counts = self._before, Counter(self._now)
        candidates = [*before, *filter(self._codes.is_new, counts)]
        pairs = {value: (before.get(value, 0.0), counts[value] / len(self._now)) for value in candidates}
        ranked = sorted(filter(lambda v: any(pairs[v]), pairs), key=lambda v: -abs(pairs[v][0] - pairs[v][1]))
        shown = sorted(ranked[:_BARS], key=lambda value: -pairs[value][0])
        bars = [("(missing)" if value is None else shorten(value), *pairs[value]) for value in shown]
        rest = [max(0.0, 1 - sum(pairs[value][side] for value in shown)) for side in (0, 1)]
        if max(rest) > 1e-6:
            bars.append(("(others)", rest[0], rest[1]))
        return tuple(Bar(label, round(then, 4), round(now, 4)) for label, then, now in bars)

    def usual(self) -> str:
        """Return the reference's most frequent value and its share, as text."""
        commonest = max(self._before, key=self._before.__getitem__)
        return f"{'missing' if commonest is None else shorten(commonest)} ({self._before[commonest]:.0%})"

    def cell(self, row: int, numbers: np.ndarray) -> Cell:
        """Return a row's cell."""
        value = self._now[row]
        return Cell(None, not self._before[None]) if value is None else Cell(shorten(value), self._codes.is_new(value))


def _edges(before: np.ndarray, now: np.ndarray, distinct: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return bin edges over the bulk of both sorted sides, and whether they are logarithmic.

    Extreme values are left out, so that they do not squeeze the rest into one bin.
    """
    ends = [
        side[[int(tail * len(side)), -1 - int(tail * len(side))]]
        for side, tail in ((before, 0.004), (now, 0.1))
        if len(side)
    ]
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
    grid = np.diff(distinct).min()
    width = grid * math.ceil((high - low) / bins / grid)
    return low - grid / 2 + width * np.arange(math.ceil((high - low + grid) / width) + 1), False


def _thin(values: np.ndarray, most: int) -> np.ndarray:
    """Return at most `most` values, drawn at random because a fixed step could coincide with a daily cycle."""
    return values if len(values) <= most else values[np.random.default_rng(0).integers(len(values), size=most)]


def _thumbnail(pixels: np.ndarray | None) -> bytes | None:
    if pixels is None:
        return None
    image, png = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail(_THUMBNAIL)
    image.save(png, "PNG")
    return png.getvalue()
