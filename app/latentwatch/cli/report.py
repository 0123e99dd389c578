"""Write the page for `check --report`, which shows a backtest in the same way as the status page."""

import math
from pathlib import Path

from latentwatch.alarms import Incident, ScoredWindow
from latentwatch.backtest import Backtest
from latentwatch.core.chart_data import ChartData
from latentwatch.core.points import Point
from latentwatch.data.manifest import Manifest
from latentwatch.detection import Reference
from latentwatch.detection.charts import build_chart_data
from latentwatch.service.ui.model import IncidentPanel, MonitorView, Paged
from latentwatch.service.ui.quality import QualityView
from latentwatch.service.ui.render import report
from latentwatch.service.ui.timeline import Timeline
from latentwatch.service.ui.words import count_incidents

# These were chosen by hand, to bound the size of the file and the time that it takes to open.
_INCIDENTS_DRAWN = 20  # Critical and strong incidents come first.
_INCIDENTS_EXPANDED = 3
_INCIDENTS_ON_A_PAGE = 50
_MOST_POINTS = 480


def write_report(path: Path, name: str, reference: Reference, backtest: Backtest, *files: str) -> None:
    """Write a backtest as one HTML file. `files` are the names of the file that was checked, or of the batches."""
    manifest, incidents, windows = reference.manifest, backtest.incidents, backtest.windows
    size, judged = manifest.window_rows, [one for one in windows if one.verdict.status == "judged"]
    source = files[0] if len(files) == 1 else f"{len(files):,} files"
    are_batches = any(one.verdict.sampled_rows is not None for one in windows)
    names = files if are_batches else ()

    def draw(window: int, incident: Incident | None = None) -> ChartData | None:
        rows = None if incident and incident.kind == "performance" else backtest.rows_of(window)
        return None if rows is None else build_chart_data(reference, rows, windows[window], incident)

    def row_label(chart_data: ChartData, row: int) -> str:
        return f"row {backtest.source_rows[chart_data.window * size + row]}"

    def window_label(window: int) -> str:
        if are_batches:
            return files[window]
        first, last = backtest.source_rows[window * size : (window + 1) * size][[0, -1]]
        return f"rows {first:,}–{last:,}"

    drawn = sorted(incidents, key=lambda one: (one.severity != "critical", -one.score))[:_INCIDENTS_DRAWN]
    drawn.sort(key=lambda one: (one.severity != "critical", one.opened_window))
    if drawn:
        state, headline = str(drawn[0].severity), f"{count_incidents(incidents)} in {source}."
    elif judged:
        state, headline = "ok", f"Nothing in {source} would have opened an incident."
    else:
        state, headline = "not judged", f"{source} has too few rows to judge."
    pages = range(1, math.ceil(len(incidents) / _INCIDENTS_ON_A_PAGE) + 1)
    last = max((one.window for one in judged if one.window in backtest.saved_rows), default=None)
    view = MonitorView(
        name=name,
        state=state,
        headline=headline,
        figures=[
            ("Rows", f"{sum(one.verdict.rows for one in windows):,}"),
            ("Batches judged" if are_batches else "Windows judged", f"{len(judged):,}"),
            ("Drifted", f"{sum(one.verdict.drift for one in judged):,}"),
            *([] if are_batches else [("Expected by chance", f"{manifest.alpha * len(judged):.1f}")]),
        ],
        manifest=manifest,
        timeline=Timeline(manifest, _peaks(judged), incidents, 0, len(windows), window_names=names) if judged else None,
        panels=[
            IncidentPanel(one, draw(one.unusual_window, one), i < _INCIDENTS_EXPANDED) for i, one in enumerate(drawn)
        ],
        latest=None if last is None else draw(last),
        quality=_quality(manifest, backtest, last),
        unit="batch" if are_batches else "window",
        history=[Paged.of(incidents, page, _INCIDENTS_ON_A_PAGE) for page in pages],
        closed_at={one.window: one.time for one in windows},
        row_label=row_label,
        window_label=window_label,
    )
    path.write_text(report(view), "utf-8")


def _quality(manifest: Manifest, backtest: Backtest, last: int | None) -> QualityView | None:
    """Return the model's quality, with the estimates of the window `last`, or None if the reference has no labels."""
    if manifest.task is None:
        return None
    return QualityView(
        reference=manifest.task.reference,
        estimated=None if last is None else backtest.windows[last].verdict.performance,
        measured=backtest.measured[-1] if backtest.measured else None,
        history=backtest.measured,
    )


def _peaks(windows: list[ScoredWindow]) -> list[Point]:
    """Shorten a long history, by keeping the highest score of each group of neighbouring windows."""
    step = math.ceil(len(windows) / _MOST_POINTS)
    peaks = (max(windows[at : at + step], key=lambda one: one.verdict.score) for at in range(0, len(windows), step))
    return [Point.of(one.window, one.time, one.verdict) for one in peaks]
