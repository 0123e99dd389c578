"""Define the records from which the view of one monitor is drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from latentwatch.alarms import Incident
from latentwatch.core.chart_data import ChartData, OutlierRowView
from latentwatch.core.results import Silence
from latentwatch.data.manifest import Manifest


@dataclass(frozen=True, slots=True, kw_only=True)
class Point:
    """The fields of a verdict that the chart of scores needs."""

    window: int
    time: float | None
    status: str
    score: float
    drift: bool


@dataclass(frozen=True, slots=True)
class IncidentPanel:
    """One panel of the page: an incident or, if there is none, the latest window."""

    incident: Incident | None
    chart_data: ChartData | None


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitorView:
    """All that the page or the report shows of one monitor.

    Attributes:
        state: A value of `Health`, or `not_judged` in a report.
        figures: The label and the value of each figure at the top.
        manifest: The reference's manifest, or None while the monitor is learning.
        points: The verdicts for the chart of scores, oldest first.
        service_url: The address that the suggested commands use.
        row_label: Names an unusual row that has no id.
    """

    name: str
    state: str
    headline: str
    figures: Sequence[tuple[str, str]]
    manifest: Manifest | None
    points: Sequence[Point] = ()
    incidents: Sequence[Incident] = ()
    panels: Sequence[IncidentPanel] = ()
    warnings: Sequence[str] = ()
    silence: Silence | None = None
    service_url: str = ""
    row_label: Callable[[ChartData, OutlierRowView], str] = lambda _, outlier: f"no. {outlier.row}"
