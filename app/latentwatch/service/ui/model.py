"""Define the records from which the view of one monitor is drawn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

from latentwatch.alarms import Incident
from latentwatch.core.chart_data import ChartData
from latentwatch.data.manifest import Manifest
from latentwatch.service.status import MonitorStatus
from latentwatch.service.ui.quality import QualityView
from latentwatch.service.ui.timeline import Timeline
from latentwatch.service.ui.words import Unit

_Item = TypeVar("_Item")


@dataclass(frozen=True, slots=True)
class Paged(Generic[_Item]):
    """One page of a long list. Pages and items are counted from 1."""

    items: Sequence[_Item]
    number: int
    first: int
    total: int

    @classmethod
    def of(cls, items: Sequence[_Item], number: int, size: int) -> Self:
        """Cut a page from a list. A number past the end gives the last page."""
        number = max(1, min(number, -(-len(items) // size)))
        start = (number - 1) * size
        return cls(items[start : start + size], number, start + 1, len(items))

    @property
    def last(self) -> int:
        """Return the number of the page's last item."""
        return self.first + len(self.items) - 1


@dataclass(frozen=True, slots=True)
class IncidentPanel:
    """An incident that is shown in full, with its chart data if that was kept."""

    incident: Incident
    chart_data: ChartData | None
    is_expanded: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitorView:
    """All that the page or the report shows of one monitor.

    Attributes:
        state: The highest severity of the incidents, or else a value of `Health`, or `not judged` in a report.
        figures: The label and the value of each figure at the top.
        manifest: The reference's manifest, or None while the monitor is learning.
        timeline: The columns against time, or None if there is nothing to draw.
        latest: The chart data of the latest window.
        quality: The model's quality, or None if the reference has no labels.
        unit: What the latest verdict is about.
        history: The pages of the list of incidents. The live page has only the one that was asked for.
        closed_at: The time at which some windows closed, including the one before each panel's incident began.
        status: The status of the monitor, or None in a report.
        service_url: The address that the suggested commands use.
        row_label: Names an example row that has no id, from its position in the window.
        window_label: Names a window that has no time.
    """

    name: str
    state: str
    headline: str
    figures: Sequence[tuple[str, str]]
    manifest: Manifest | None
    timeline: Timeline | None
    panels: Sequence[IncidentPanel]
    latest: ChartData | None
    quality: QualityView | None = None
    unit: Unit = "window"
    history: Sequence[Paged[Incident]]
    closed_at: Mapping[int, float | None] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    status: MonitorStatus | None = None
    service_url: str = ""
    row_label: Callable[[ChartData, int], str] = lambda _, row: f"no. {row}"
    window_label: Callable[[int], str] = "window {:,}".format
