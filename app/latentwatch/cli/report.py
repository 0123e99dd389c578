"""`check --report`: the status page's view of a backtest, as one file."""

from pathlib import Path

from latentwatch.alarms import Incident
from latentwatch.backtest import Backtest
from latentwatch.core.chart_data import ChartData, OutlierRowView
from latentwatch.detection import Reference
from latentwatch.detection.explain.charts import build_chart_data
from latentwatch.service.ui import IncidentPanel, MonitorView, Point, report
from latentwatch.service.ui.words import plural

_INCIDENTS_DRAWN = 10


def write_report(path: Path, name: str, reference: Reference, backtest: Backtest, source: str) -> None:
    manifest, incidents = reference.manifest, backtest.incidents
    size = manifest.window_rows
    points = [
        Point(window=w.window, time=w.time, status=w.verdict.status, score=w.verdict.score, drift=w.verdict.drift)
        for w in backtest.windows
    ]
    judged = [point for point in points if point.status == "judged"]

    def case(window: int, incident: Incident | None = None) -> IncidentPanel:
        rows, culprits = backtest.rows_of(window), incident.features if incident else ()
        return IncidentPanel(
            incident, None if rows is None else build_chart_data(reference, rows, backtest.windows[window], culprits)
        )

    def place(chart_data: ChartData, odd: OutlierRowView) -> str:
        return f"row {backtest.source_rows[chart_data.window * size + odd.row]}"

    if incidents:
        strongest = sorted(incidents, key=lambda incident: -incident.score)[:_INCIDENTS_DRAWN]
        cases = [case(incident.unusual_window, incident) for incident in incidents if incident in strongest]
        state, headline = "alarm", f"{plural(len(incidents), 'incident')} in {source}."
    elif judged:
        cases = [case(point.window) for point in judged if point.window in backtest.kept][-1:]
        state, headline = "ok", f"Nothing in {source} would have paged."
    else:
        cases, state, headline = [], "not_judged", f"{source} has too few rows to judge."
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
        panels=cases,
        row_label=place,
    )
    path.write_text(report(view), "utf-8")
