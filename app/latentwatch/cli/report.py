"""Write the page for `check --report`, which shows a backtest in the same way as the status page."""

from pathlib import Path

from latentwatch.alarms import Incident
from latentwatch.backtest import Backtest
from latentwatch.core.chart_data import ChartData, OutlierRowView
from latentwatch.core.plurals import plural
from latentwatch.detection import Reference
from latentwatch.detection.charts import build_chart_data
from latentwatch.service.ui.model import IncidentPanel, MonitorView, Point
from latentwatch.service.ui.render import report

_INCIDENTS_DRAWN = 10  # Chosen by hand, to bound the size of the file. Critical and strong incidents come first.


def write_report(path: Path, name: str, reference: Reference, backtest: Backtest, source: str) -> None:
    """Write a backtest as one HTML file. `source` is the name of the file that was checked."""
    manifest, incidents = reference.manifest, backtest.incidents
    size = manifest.window_rows
    points = [
        Point(window=w.window, time=w.time, status=w.verdict.status, score=w.verdict.score, drift=w.verdict.drift)
        for w in backtest.windows
    ]
    judged = [point for point in points if point.status == "judged"]

    def panel(window: int, incident: Incident | None = None) -> IncidentPanel:
        rows = backtest.rows_of(window)
        scored = backtest.windows[window]
        return IncidentPanel(incident, None if rows is None else build_chart_data(reference, rows, scored, incident))

    def place(chart_data: ChartData, outlier: OutlierRowView) -> str:
        return f"row {backtest.source_rows[chart_data.window * size + outlier.row]}"

    if incidents:
        drawn = sorted(incidents, key=lambda one: (one.severity != "critical", -one.score))[:_INCIDENTS_DRAWN]
        drawn.sort(key=lambda one: (one.severity != "critical", one.opened_window))
        panels = [panel(incident.unusual_window, incident) for incident in drawn]
        critical = sum(incident.severity == "critical" for incident in incidents)
        counts = f"{critical:,} critical, {plural(len(incidents) - critical, 'warning')}"
        state, headline = "alarm", f"{plural(len(incidents), 'incident')} in {source} ({counts})."
    elif judged:
        panels = [panel(point.window) for point in judged if point.window in backtest.saved_rows][-1:]
        state, headline = "ok", f"Nothing in {source} would have paged."
    else:
        panels, state, headline = [], "not_judged", f"{source} has too few rows to judge."
    figures = [
        ("Rows", f"{sum(scored.verdict.rows for scored in backtest.windows):,}"),
        ("Windows judged", f"{len(judged):,}"),
        ("Drifted", f"{sum(point.drift for point in judged):,}"),
        ("Expected by chance", f"{manifest.alpha * len(judged):.1f}"),
    ]
    view = MonitorView(
        name=name,
        state=state,
        headline=headline,
        figures=figures,
        manifest=manifest,
        points=points,
        incidents=incidents,
        panels=panels,
        row_label=place,
    )
    path.write_text(report(view), "utf-8")
