"""Render the status page and the report of `check`. Both show the same view of a monitor, from plain records."""

from latentwatch.service.ui.model import IncidentPanel, MonitorView, Point
from latentwatch.service.ui.render import fleet_page, monitor_page, notice_page, plotting_library, report

__all__ = [
    "IncidentPanel",
    "MonitorView",
    "Point",
    "fleet_page",
    "monitor_page",
    "notice_page",
    "plotting_library",
    "report",
]
