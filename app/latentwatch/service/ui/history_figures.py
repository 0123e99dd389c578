"""Build the charts of one column's history, or of the drift score's."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from latentwatch.alarms import Incident
from latentwatch.core.digits import write_numbers
from latentwatch.core.points import Measure, Point
from latentwatch.service.ui.figures import Figure, axis, figure
from latentwatch.service.ui.timeline import Timeline
from latentwatch.service.ui.words import clock, tone

_MOST_SHADED = 100
_SCORE_TICKS = 0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 10_000, 100_000
_STANDS_OUT = 4
_DOTTED = {"color": "--muted", "width": 1, "dash": "dot"}
_MARGIN = {"l": 52, "r": 8, "t": 6, "b": 24}  # It is wide enough for most labels, so that the charts line up.
_SHARES: dict[Measure, str] = {
    "missing": "Missing values",
    "share": "Values that the reference lacks",
    "clock": "Rows that disagree with their time",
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


class _Plot:
    """Draw one value for each window, with the incidents shaded."""

    def __init__(self, points: Sequence[Point], incidents: Sequence[Incident]) -> None:
        self._points, self._incidents = points, incidents[:_MOST_SHADED]
        stamps = [clock(point.time, "%Y-%m-%d %H:%M:%S.%f") for point in points]
        # Rows that arrive in bulk close many windows at one instant.
        self._by_time = all(stamps) and len(set(stamps)) > 0.9 * len(stamps)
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

    def _figure(self, traces: list[Figure], y_axis: Figure, *shapes: Figure) -> Figure:
        shaded = [
            {"type": "rect", "x0": self._x_of(one.began_window), "x1": self._x_of(one.resolved_window)}
            | {"yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
            | {"fillcolor": f"--{tone(one.severity)}-fill", "opacity": 0.14, "line": {"width": 0}}
            for one in self._incidents
        ]
        x_axis = axis(showgrid=False, tickangle=0, tickprefix="" if self._by_time else "#")
        return figure(traces, xaxis=x_axis, yaxis=y_axis, shapes=[*shapes, *shaded], hovermode="x", margin=_MARGIN)

    def _x_of(self, window: int | None) -> Any:
        pairs = zip(self._xs, self._points, strict=True)
        return next((x for x, point in pairs if window is not None and point.window >= window), self._xs[-1])
