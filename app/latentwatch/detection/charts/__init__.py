"""Build the charts and the example rows of a window that has its verdict.

This runs only for the few windows that someone may look at. The limits in this package were chosen by hand, to fit the
status page.
"""

from latentwatch.detection.charts.build import build_chart_data

__all__ = ["build_chart_data"]
