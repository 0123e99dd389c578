"""The records from which the view of one monitor is drawn."""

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
    name: str
    state: str
    headline: str
    figures: Sequence[tuple[str, str]]  # a label and its value
    manifest: Manifest | None  # None until there is a reference
    points: Sequence[Point] = ()  # oldest first
    incidents: Sequence[Incident] = ()
    panels: Sequence[IncidentPanel] = ()
    warnings: Sequence[str] = ()
    silence: Silence | None = None
    command_options: str = ""  # what a command needs in order to reach this service
    row_label: Callable[[ChartData, OutlierRowView], str] = lambda _, odd: f"no. {odd.row}"  # of a row that has no id
