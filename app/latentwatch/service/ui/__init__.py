"""The status page and the report of `check`: one view of a monitor, drawn from plain records."""

from latentwatch.service.ui.model import IncidentPanel, MonitorView, Point
from latentwatch.service.ui.render import Page, fleet_page, monitor_page, notice_page, plotting_library, report

__all__ = [
    "IncidentPanel",
    "MonitorView",
    "Page",
    "Point",
    "fleet_page",
    "monitor_page",
    "notice_page",
    "plotting_library",
    "report",
]
