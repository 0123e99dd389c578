"""Build Plotly figures as plain JSON.

A colour is the name of a CSS variable, which the page looks up for its theme. All sizes and limits here were chosen
by hand, so that a chart is readable and quick to draw.
"""

import html
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from latentwatch.core.chart_data import Bar, Comparison, Histogram, Scatter
from latentwatch.core.digits import write_numbers
from latentwatch.core.wording import shorten

Figure = dict[str, Any]

_SIDES = "reference", "current"
_LABEL_LENGTH, _SIDE_LABEL_LENGTH = 18, 26
_LABELS_ACROSS = 36  # Labels with more characters than this together do not fit under a chart.
_LOGARITHMIC_RATIO = 30  # A scatter plot's height is logarithmic if its ends differ by more than this factor.


def comparison_figure(comparison: Comparison) -> Figure:
    """Return the chart that compares one column of a window with the reference."""
    if comparison.scatter:
        return _scatter(comparison.scatter)
    shares = axis(tickformat=".1~%", fixedrange=True, nticks=5, rangemode="tozero")
    bars, names = _bars(comparison.bars)
    if comparison.histogram is None and sum(len(bar.label) for bar in comparison.bars) > _LABELS_ACROSS:
        return _on_their_side(comparison.bars, shares)
    if comparison.histogram is None:
        return figure(bars, xaxis=names, yaxis=shares, bargap=0.3, dragmode=False)
    histogram = comparison.histogram
    values = axis(showgrid=False, fixedrange=True, nticks=6, tickangle=0, title=_title(comparison.axis))
    if histogram.logarithmic:
        values |= {"type": "log", "dtick": math.ceil(math.log10(histogram.edges[-1] / histogram.edges[0]) / 6)}
    if not comparison.bars:
        return figure(_steps(histogram), xaxis=values, yaxis=shares, dragmode=False)
    split = max(0.45, 1 - 0.17 * len(comparison.bars))
    return figure(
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


def _on_their_side(bars: Sequence[Bar], shares: Figure) -> Figure:
    """Return a chart with horizontal bars, which leaves room for long labels."""
    traces, names = _bars(bars, _SIDE_LABEL_LENGTH)
    turned = [trace | {"x": trace["y"], "y": trace["x"], "orientation": "h"} for trace in traces]
    across = shares | {"tickangle": 0, "nticks": 4}
    return figure(turned, xaxis=across, yaxis=names | {"autorange": "reversed"}, bargap=0.25, dragmode=False)


def _bars(bars: Sequence[Bar], label_length: int = _LABEL_LENGTH) -> tuple[list[Figure], Figure]:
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
    labels = [_plain(shorten(bar.label, label_length)) for bar in bars]
    return traces, axis(showgrid=False, fixedrange=True, tickvals=positions, ticktext=labels, ticklabeloverflow="allow")


def _scatter(scatter: Scatter) -> Figure:
    traces = [
        {
            "name": side,
            **dict(zip("xy", getattr(scatter, side), strict=True)),
            "mode": "markers",
            "marker": {"color": f"--{side}", "size": size, "opacity": opacity},
            "hoverinfo": "x+y",
        }
        for side, size, opacity in zip(_SIDES, (4, 5), (0.5, 0.9), strict=True)
    ]
    across = axis(title=_title(scatter.partner), fixedrange=True, nticks=6)
    up, heights = axis(fixedrange=True, nticks=5), [*scatter.reference[1], *scatter.current[1]]
    if 0 < min(heights, default=0) * _LOGARITHMIC_RATIO < max(heights, default=0):
        up |= {"type": "log", "dtick": math.ceil(math.log10(max(heights) / min(heights)) / 5)}
    return figure(traces, xaxis=across, yaxis=up, dragmode=False)


def _title(text: str) -> Figure:
    return {"text": _plain(text), "standoff": 4, "font": {"size": 11}}


def _plain(text: str) -> str:
    """Escape a label, because Plotly reads HTML tags in it, including links."""
    return html.escape(text, quote=False)


def axis(**settings: Any) -> Figure:
    """Return an axis in the page's style."""
    return {"gridcolor": "--line", "zeroline": False, "automargin": True, "ticklabelstandoff": 3, **settings}


def figure(traces: list[Figure], **layout: Any) -> Figure:
    """Return a figure in the page's style."""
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
