"""Put the times of an incident into words, and choose its own charts."""

import time

from latentwatch.alarms import Incident
from latentwatch.alarms.silences import incident_columns, is_within
from latentwatch.core.chart_data import Comparison, ContentExamples
from latentwatch.service.status import MonitorStatus
from latentwatch.service.ui.model import IncidentPanel, MonitorView
from latentwatch.service.ui.words import PLURALS, between, clock, duration

_ENDINGS = {"replaced": "Reference replaced", "removed": "Monitor removed"}
_CHARTS_IF_UNNAMED = 2


def change(incident: Incident) -> str:
    """Return an incident's summary without its cost, which has a line of its own."""
    return incident.summary.removesuffix(f"; {incident.cost}")


def moment(view: MonitorView, window: int, seconds: float | None) -> str:
    """Name the time at which a window closed, or the window if it has no time or is a file."""
    if view.unit == "batch" and view.status is None:
        return view.window_label(window)
    return clock(seconds) or view.window_label(window)


def began(view: MonitorView, incident: Incident) -> str:
    """Say when an incident began. Its first window only closed at `began_at`, and was filling since the one before."""
    if view.unit == "batch":
        return (
            f"in the batch of {clock(incident.began_at)}"
            if view.status
            else f"in {view.window_label(incident.began_window)}"
        )
    earliest = view.closed_at.get(incident.began_window - 1)
    return between(earliest, incident.began_at) or f"in {view.window_label(incident.began_window)}"


def ending(incident: Incident) -> str:
    """Say how a resolved incident ended."""
    return _ENDINGS.get(incident.ending or "", "Recovered")


def lasted(view: MonitorView, incident: Incident) -> str:
    """Say for how long an incident was open, or has been, in time and in windows."""
    window, end = incident.resolved_window, incident.resolved_at
    if window is None:
        if view.status is None:
            return f"to the {'last file' if view.unit == 'batch' else 'end of the file'}"
        window, end = view.status.windows_total, time.time()
    count = window - incident.opened_window
    windows = f"{count:,} {view.unit if count == 1 else PLURALS[view.unit]}"
    if end is None or incident.opened_at is None:
        return windows
    return f"{duration(end - incident.opened_at)} ({windows})"


def own_charts(panel: IncidentPanel) -> list[Comparison]:
    """Return the charts of the columns that an incident names or, if it names none of them, the first few."""
    charts, names = panel.chart_data.comparisons if panel.chart_data else (), incident_columns(panel.incident)
    return [chart for chart in charts if chart.column in names] or list(charts[:_CHARTS_IF_UNNAMED])


def own_examples(panel: IncidentPanel) -> list[ContentExamples]:
    """Return the examples of the text, photos and long vectors that an incident names."""
    names = incident_columns(panel.incident)
    return [one for one in panel.chart_data.contents if one.column in names] if panel.chart_data else []


def silenced_columns(status: MonitorStatus, incident: Incident) -> list[str]:
    """Return the silenced columns that an incident names, or whose parts it names."""
    names = incident_columns(incident)
    return [column for column in status.column_silences if any(is_within(name, column) for name in names)]
