"""Build the charts of one column's history, of the drift score's, and of the model's quality."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from latentwatch.alarms import Incident
from latentwatch.core.digits import write_numbers
from latentwatch.core.labels import MeasuredQuality
from latentwatch.core.points import Measure, Point
from latentwatch.core.quality import Estimate, Metric, write_value
from latentwatch.service.ui.figures import Figure, axis, figure
from latentwatch.service.ui.quality import QualityView, interval
from latentwatch.service.ui.timeline import Timeline
from latentwatch.service.ui.words import clock, tone

_MOST_SHADED = 100
_MOST_MEASURED = 40
_FEW_WINDOWS = 10
_STAMP = "%Y-%m-%d %H:%M:%S.%f"
_SCORE_TICKS = 0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 10_000, 100_000
_STANDS_OUT = 4
_DOTTED = {"color": "--muted", "width": 1, "dash": "dot"}
_MARGIN = {"l": 52, "r": 8, "t": 6, "b": 24}  # It is wide enough for most labels, so that the charts line up.
_SHARES: dict[Measure, str] = {
    "missing": "Missing values",
    "share": "Values that the reference lacks",
    "clock": "Rows that disagree with their time",
    "unfamiliar": "Rows that are unlike the reference",
    "foreign": "Texts that seem to be in another language",
    "empty": "Empty texts",
    "zero": "Vectors of zeros",
    "unreadable": "Files that cannot be read",
}


class HistoryChart(NamedTuple):
    """A chart, with its title and a sentence on how to read it."""

    title: str
    note: str
    figure: Figure


def history_charts(timeline: Timeline, column: str | None) -> Iterator[HistoryChart]:
    """Yield the charts of a column or, for None, that of the drift score. A share that was always 0 gets none."""
    if not (points := timeline.points):
        return
    plot = _Plot(points, timeline.incidents_of(column))
    if column is None:
        alpha = timeline.manifest.alpha
        note = f"A window above the dotted line has drifted. By chance, {100 * alpha:g}% of healthy windows do."
        yield HistoryChart("Drift score", note, plot.scores([point.score for point in points], -math.log10(alpha)))
        return

    def values(measure: Measure) -> list[float | None]:
        return [point.measures.get(column, {}).get(measure) for point in points]

    if any(value is not None for value in values("level")):
        note = "The dotted line is what the reference expects."
        yield HistoryChart("Typical value", note, plot.levels(values("level"), values("expected")))
    for measure, title in _SHARES.items():
        if any(shares := values(measure)):
            yield HistoryChart(title, "The share of each window's rows.", plot.shares(shares))
    scores = [next((one.score for one in point.features if one.name == column), None) for point in points]
    if any(score is not None for score in scores):
        note = "How far the column differs from the reference. A score above the dotted line stands out."
        gaps = " In a gap, it was not among the most changed columns." if None in scores else ""
        yield HistoryChart("Score", note + gaps, plot.scores(scores, _STANDS_OUT))


def quality_figure(timeline: Timeline, model: QualityView, metric: Metric) -> Figure:
    """Return the chart of one metric, estimated and measured, with the incidents of measured quality shaded."""
    return _Plot(timeline.points, timeline.drops).quality(metric, model.reference[metric], model.history)


class _Plot:
    """Draw one value for each window, with the incidents shaded."""

    def __init__(self, points: Sequence[Point], incidents: Sequence[Incident]) -> None:
        self._points, self._incidents = points, incidents[:_MOST_SHADED]
        stamps = [clock(point.time, _STAMP) for point in points]
        # Rows that arrive in bulk close many windows at one instant.
        # One long pause would squeeze all windows to the ends of the axis.
        pauses = [(later.time or 0) - (earlier.time or 0) for earlier, later in pairwise(points)]
        is_even = len(pauses) < _FEW_WINDOWS or max(pauses) < sum(pauses) / 2
        self._by_time = all(stamps) and len(set(stamps)) > 0.9 * len(stamps) and is_even
        self._xs: list[Any] = [*stamps] if self._by_time else [point.window for point in points]

    def levels(self, values: Sequence[float | None], expected: Sequence[float | None]) -> Figure:
        """Return the chart of a column's values in its own units."""
        texts = ["" if value is None else write_numbers(value, digits=4)[0] for value in values]
        dotted = {"x": self._xs, "y": expected, "mode": "lines", "line": _DOTTED, "hoverinfo": "skip"}
        return self._figure([self._line(values, texts), dotted], axis(fixedrange=True, nticks=5))

    def shares(self, shares: Sequence[float | None]) -> Figure:
        """Return the chart of a share of rows."""
        line = self._line(shares, [f"{share or 0:.1%}" for share in shares])
        return self._figure([line], axis(fixedrange=True, nticks=5, tickformat=".1~%", rangemode="tozero"))

    def scores(self, scores: Sequence[float | None], threshold: float) -> Figure:
        """Return the chart of scores, on a logarithmic scale."""
        heights, level = [score and round(math.log1p(max(0, score)), 3) for score in scores], math.log1p(threshold)
        top = 1.08 * max([1.5 * level, *filter(None, heights)])
        ticks = _SCORE_TICKS if top < 4.5 else (0, 2, 10, 100, 1000, 10_000, 100_000)
        scale = {"tickvals": [math.log1p(tick) for tick in ticks], "ticktext": [f"{tick:,}" for tick in ticks]}
        dotted = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": level, "y1": level, "line": _DOTTED}
        line = self._line(heights, [f"score {score or 0:.1f}" for score in scores])
        return self._figure([line], axis(range=[-0.04 * top, top], fixedrange=True, **scale), dotted)

    def quality(self, metric: Metric, reference: float, history: Sequence[MeasuredQuality]) -> Figure:
        """Return the chart of a metric. A measurement is drawn at its rows, and not at the time of their labels."""
        estimates = [(point.performance or {}).get(metric) for point in self._points]
        values = [one.estimate if one else None for one in estimates]
        line = self._line(values, [_write(metric, one) for one in estimates])
        line["marker"]["size"] = 3
        runs = [
            (is_known, [x for x, _ in pairs], [one for _, one in pairs])
            for is_known, run in groupby(zip(self._xs, estimates, strict=True), lambda pair: _is_known(pair[1]))
            if (pairs := list(run))
        ]
        bands = [_band(xs, own) for is_known, xs, own in runs if is_known]
        unknown = [xs for is_known, xs, own in runs if is_known is False]
        grey = [_shade(self._before(xs[0]), xs[-1], "--reference") for xs in unknown[:_MOST_SHADED]]
        dotted = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": reference, "y1": reference, "line": _DOTTED}
        traces = [*bands[:_MOST_SHADED], line, self._measured(metric, history)]
        return self._figure(traces, axis(fixedrange=True, nticks=5), dotted, *grey, narrow=True)

    def _measured(self, metric: Metric, history: Sequence[MeasuredQuality]) -> Figure:
        first, last = self._points[0].window, self._points[-1].window
        inside = [one for one in history if metric in one.performance and first <= _middle(one) <= last]
        shown = sorted(inside, key=lambda one: -one.last_window)[:: math.ceil(len(inside) / _MOST_MEASURED) or 1]
        values = [one.performance[metric] for one in shown]
        spans = {
            "array": [(one.high or 0) - (one.estimate or 0) for one in values],
            "arrayminus": [(one.estimate or 0) - (one.low or 0) for one in values],
        }
        return {
            "x": [clock(one.rows_time, _STAMP) if self._by_time else _middle(one) for one in shown],
            "y": [one.estimate for one in values],
            "error_y": spans | {"color": "--current", "thickness": 1, "width": 0},
            "mode": "markers",
            "marker": {"color": "--current", "size": 5},
            "text": [f"measured {_write(metric, one.performance[metric])}<br>{one.rows:,} rows" for one in shown],
            "hoverinfo": "text",
        }

    def _before(self, x: Any) -> Any:
        return self._xs[max(0, self._xs.index(x) - 1)]

    def _line(self, values: Sequence[float | None], texts: Sequence[str]) -> Figure:
        return {
            "x": self._xs,
            "y": values,
            "mode": "lines+markers" if len(values) < 100 or None in values else "lines",
            "line": {"color": "--accent", "width": 1.5},
            "marker": {"color": "--accent", "size": 4},
            "text": [f"{text}<br>window {point.window:,}" for text, point in zip(texts, self._points, strict=True)],
            "hoverinfo": "x+text" if self._by_time else "text",
        }

    def _figure(self, traces: list[Figure], y_axis: Figure, *shapes: Figure, narrow: bool = False) -> Figure:
        shaded = [
            _shade(self._x_of(one.began_window), self._x_of(one.resolved_window), f"--{tone(one.severity)}-fill")
            for one in self._incidents
        ]
        x_axis = axis(showgrid=False, tickangle=0, nticks=4 if narrow else 0)
        if not self._by_time:  # A short axis would otherwise get ticks between windows.
            x_axis |= {"tickprefix": "#"} | ({"dtick": 1} if self._xs[-1] - self._xs[0] < _FEW_WINDOWS else {})
        margin = _MARGIN | {"l": 36} if narrow else _MARGIN
        return figure(traces, xaxis=x_axis, yaxis=y_axis, shapes=[*shapes, *shaded], hovermode="x", margin=margin)

    def _x_of(self, window: int | None) -> Any:
        pairs = zip(self._xs, self._points, strict=True)
        return next((x for x, point in pairs if window is not None and point.window >= window), self._xs[-1])


def _shade(start: Any, end: Any, colour: str) -> Figure:
    place = {"type": "rect", "x0": start, "x1": end, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    return place | {"fillcolor": colour, "opacity": 0.14, "line": {"width": 0}}


def _is_known(one: Estimate | None) -> bool | None:
    """Say whether a metric is known, or return None if the window does not define it."""
    return None if one is None or (one.estimate is None and not one.note) else one.estimate is not None


def _band(xs: list[Any], estimates: Sequence[Estimate | None]) -> Figure:
    """Return the area between the ends of successive intervals. Its outline shows the interval of a lone window."""
    known = [one for one in estimates if one]
    return {
        "x": [*xs, *reversed(xs)],
        "y": [*(one.high for one in known), *(one.low for one in reversed(known))],
        "mode": "lines",
        "line": {"color": "--accent-wash", "width": 0 if len(xs) > 1 else 5},
        "fill": "toself",
        "fillcolor": "--accent-wash",
        "hoverinfo": "skip",
    }


def _middle(measured: MeasuredQuality) -> float:
    return (measured.first_window + measured.last_window) / 2


def _write(metric: Metric, one: Estimate | None) -> str:
    return "" if not one or one.estimate is None else f"{write_value(metric, one.estimate)} ({interval(metric, one)})"
