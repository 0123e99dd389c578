"""Build Plotly figures as plain JSON.

A colour is the name of a CSS variable, which the page looks up for its theme. All sizes and limits here were chosen
by hand, so that a chart is readable and quick to draw.
"""

import html
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from latentwatch.alarms import Incident
from latentwatch.core.chart_data import Bar, Comparison, Histogram, Scatter
from latentwatch.core.digits import write_numbers
from latentwatch.service.ui.model import Point
from latentwatch.service.ui.words import clock, tone

Figure = dict[str, Any]

_MOST_POINTS = 2000
_MOST_SHADED = 100
_SCORE_TICKS = 0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 10_000, 100_000
_SIDES = "reference", "current"
_LABEL_LENGTH = 18


def score_figure(points: Sequence[Point], incidents: Sequence[Incident], threshold: float) -> Figure:
    """Return the chart of each window's score, on a logarithmic scale, with the incidents shaded."""
    judged = _peaks([point for point in points if point.status == "judged"])
    stamps = [clock(point.time, "%Y-%m-%d %H:%M:%S.%f") for point in judged]
    # Rows that arrive in bulk close many windows at one instant.
    by_time = all(stamps) and len(set(stamps)) > 0.9 * len(stamps)
    xs: list[Any] = [*stamps] if by_time else [point.window for point in judged]

    def x_of(window: int | None) -> Any:
        later = (x for x, point in zip(xs, judged, strict=True) if window is not None and point.window >= window)
        return next(later, xs[-1])

    across = {"xref": "paper", "x0": 0, "x1": 1}
    threshold_y = math.log1p(threshold)
    shapes = [
        {
            "type": "line",
            **across,
            "y0": threshold_y,
            "y1": threshold_y,
            "line": {"color": "--muted", "width": 1, "dash": "dot"},
        }
    ]
    for incident in incidents[:_MOST_SHADED]:
        if incident.began_window <= judged[-1].window and (incident.resolved_window or math.inf) >= judged[0].window:
            extent = {"x0": x_of(incident.began_window), "x1": x_of(incident.resolved_window)}
            style = {
                "fillcolor": f"--{tone(incident.severity)}",
                "opacity": 0.1,
                "line": {"width": 0},
                "layer": "below",
            }
            shapes.append({"type": "rect", **extent, "yref": "paper", "y0": 0, "y1": 1, **style})
    heights = [round(math.log1p(point.score), 3) for point in judged]
    drifted = [position for position, point in enumerate(judged) if point.drift]
    line = {
        "x": xs,
        "y": heights,
        "mode": "lines+markers" if len(judged) < 100 else "lines",
        "line": {"color": "--accent", "width": 1.5},
        "marker": {"color": "--accent", "size": 4},
        "text": [f"score {p.score:.1f}<br>window {p.window:,}<br>{clock(p.time)}" for p in judged],
        "hoverinfo": "text",
    }
    marks = {
        "x": [xs[position] for position in drifted],
        "y": [heights[position] for position in drifted],
        "mode": "markers",
        "marker": {"color": "--bad", "size": 6},
        "hoverinfo": "skip",
    }
    top = 1.08 * max(*heights, 1.5 * threshold_y)
    ticks = _SCORE_TICKS if top < 4.5 else (0, 2, 10, 100, 1000, 10_000, 100_000)
    scale = {"tickvals": [math.log1p(tick) for tick in ticks], "ticktext": [f"{tick:,}" for tick in ticks]}
    x_axis = _axis(showgrid=False, tickprefix="" if by_time else "#")
    y_axis = _axis(range=[-0.04 * top, top], fixedrange=True, **scale)
    return _figure([line, marks], xaxis=x_axis, yaxis=y_axis, shapes=shapes, hovermode="x")


def _peaks(points: list[Point]) -> list[Point]:
    """Shorten a long history, by keeping the highest score of each group of neighbouring windows."""
    step = max(1, math.ceil(len(points) / _MOST_POINTS))
    return [max(points[at : at + step], key=lambda point: point.score) for at in range(0, len(points), step)]


def comparison_figure(comparison: Comparison) -> Figure:
    """Return the chart that compares one column of a window with the reference."""
    if comparison.scatter:
        return _scatter(comparison.scatter)
    shares = _axis(tickformat=".0%", fixedrange=True, nticks=5, rangemode="tozero")
    bars, names = _bars(comparison.bars)
    if comparison.histogram is None:
        return _figure(bars, xaxis=names, yaxis=shares, bargap=0.3, dragmode=False)
    histogram = comparison.histogram
    values = _axis(showgrid=False, fixedrange=True, nticks=6, tickangle=0)
    if histogram.logarithmic:
        values |= {"type": "log", "dtick": math.ceil(math.log10(histogram.edges[-1] / histogram.edges[0]) / 6)}
    if not comparison.bars:
        return _figure(_steps(histogram), xaxis=values, yaxis=shares, dragmode=False)
    split = 1 - 0.17 * len(comparison.bars)
    return _figure(
        [*_steps(histogram), *(bar | {"xaxis": "x2"} for bar in bars)],
        xaxis=values | {"domain": [0, split - 0.05]},
        xaxis2=names | {"domain": [split, 1]},
        yaxis=shares,
        dragmode=False,
    )


def _steps(histogram: Histogram) -> list[Figure]:
    ranges = [f"{low} to {high}" for low, high in pairwise(write_numbers(*histogram.edges, digits=5))]
    return [
        {
            "name": side,
            "x": [histogram.edges[0], *histogram.edges],
            "y": [0, *getattr(histogram, side), 0],
            "text": ["", *ranges, ""],
            "mode": "lines",
            "line": {"shape": "hv", "color": f"--{side}", "width": 1.5},
            "fill": "tozeroy",
            "fillcolor": f"--{side}-wash",
            "hovertemplate": f"{side}: %{{y:.1%}}<br>%{{text}}<extra></extra>",
        }
        for side in _SIDES
    ]


def _bars(bars: Sequence[Bar]) -> tuple[list[Figure], Figure]:
    """Return the bars and their axis. They are placed by position, because two shortened labels may be equal."""
    positions = list(range(len(bars)))
    traces = [
        {
            "type": "bar",
            "name": side,
            "x": positions,
            "y": [getattr(bar, side) for bar in bars],
            "hovertext": [f"{side}: {getattr(bar, side):.1%}<br>{_plain(bar.label)}" for bar in bars],
            "hoverinfo": "text",
            "marker": {"color": f"--{side}-wash", "line": {"color": f"--{side}", "width": 1.5}},
        }
        for side in _SIDES
    ]
    labels = [_plain(b.label if len(b.label) <= _LABEL_LENGTH else b.label[:_LABEL_LENGTH] + "…") for b in bars]
    axis = _axis(showgrid=False, fixedrange=True, tickvals=positions, ticktext=labels, ticklabeloverflow="allow")
    return traces, axis


def _scatter(scatter: Scatter) -> Figure:
    traces = [
        {
            "name": side,
            **dict(zip("xy", getattr(scatter, side), strict=True)),
            "mode": "markers",
            "marker": {"color": f"--{side}", "size": 4, "opacity": 0.7},
            "hoverinfo": "x+y",
        }
        for side in _SIDES
    ]
    title = {"text": _plain(scatter.partner), "standoff": 4, "font": {"size": 11}}
    across = _axis(title=title, fixedrange=True, nticks=6)
    return _figure(traces, xaxis=across, yaxis=_axis(fixedrange=True, nticks=5), dragmode=False)


def _plain(text: str) -> str:
    """Escape a label, because Plotly reads HTML tags in it, including links."""
    return html.escape(text, quote=False)


def _axis(**settings: Any) -> Figure:
    return {"gridcolor": "--line", "zeroline": False, "automargin": True, "ticklabelstandoff": 3, **settings}


def _figure(traces: list[Figure], **layout: Any) -> Figure:
    style = {
        "margin": {"l": 36, "r": 8, "t": 6, "b": 24},
        "font": {"color": "--muted", "size": 11, "family": "system-ui, sans-serif"},
        "paper_bgcolor": "--card",
        "plot_bgcolor": "--card",
        "hoverlabel": {"bgcolor": "--card", "bordercolor": "--muted", "font": {"color": "--text"}},
        "showlegend": False,
        "uirevision": 1,  # This keeps the zoom when the page refreshes.
    }
    return {"data": traces, "layout": style | layout}
