"""Record the status page's chart data for a batch of windows, before their rows are dropped."""

import logging
import math
import time
from collections.abc import Awaitable, Callable

from latentwatch.alarms import AlarmRun, Incident, ScoredWindow
from latentwatch.core.chart_data import ChartData
from latentwatch.core.errors import Unavailable
from latentwatch.core.logs import describe_error
from latentwatch.service.store import Store
from latentwatch.service.store.chart_data import INCIDENTS_WITH_CHARTS, save_chart_data

log = logging.getLogger(__name__)

_REDRAW_SECONDS = 10  # Chosen by hand. Drawing costs more than scoring, so it is not done for every batch.

Draw = Callable[[ScoredWindow, Incident | None], Awaitable[ChartData | None]]  # An incident's columns come first.


class ChartRecorder:
    """Choose which windows of one monitor get charts: the latest, the strongest, and one for each incident."""

    def __init__(self, store: Store, monitor: str) -> None:
        self._store, self._monitor = store, monitor
        self._drawn_at, self._drawn_outcome = -math.inf, ("", False)

    async def record(self, draw: Draw, alarm_run: AlarmRun) -> None:
        """Draw and store the charts. Call this before the commit. It never raises, so that no verdict is lost."""
        try:
            await self._record(draw, alarm_run)
        except Unavailable:
            pass  # If Redis is full, the commit that follows frees memory.
        except Exception as error:
            log.error("%s: cannot draw the charts of the status page: %s", self._monitor, describe_error(error))

    async def _record(self, draw: Draw, alarm_run: AlarmRun) -> None:
        judged = {scored.window: scored for scored in alarm_run.windows if scored.verdict.status == "judged"}
        if not judged:
            return
        opened = [incident for incident in alarm_run.changes if incident.is_open][-INCIDENTS_WITH_CHARTS:]
        last, suspect = judged[max(judged)], alarm_run.state.whole_rows.strongest
        strongest = suspect.window if suspect else None
        # The latest window is drawn at intervals, when its reference changes, and when it starts or stops drifting.
        outcome = last.verdict.reference, bool(last.verdict.summary)
        is_due = outcome != self._drawn_outcome or time.monotonic() > self._drawn_at + _REDRAW_SECONDS
        wanted: dict[int | None, Incident | None] = {strongest: None, last.window if is_due else None: None}
        wanted |= {incident.unusual_window: incident for incident in opened}
        drawn = [await draw(scored, wanted[window]) for window, scored in judged.items() if window in wanted]
        charts = [chart_data for chart_data in drawn if chart_data]
        shows_last = is_due and any(chart_data.window == last.window for chart_data in charts)
        if charts or opened:
            await save_chart_data(
                self._store,
                self._monitor,
                charts,
                first_window=alarm_run.windows[0].window,
                latest=last.window if shows_last else None,
                strongest=strongest,
                incidents=[incident.unusual_window for incident in opened],
                still_open=[incident.unusual_window for incident in alarm_run.state.incidents],
            )
        if shows_last:
            self._drawn_at, self._drawn_outcome = time.monotonic(), outcome
