"""Record the status page's chart data for a batch of windows, before their rows are dropped.

Drawing costs more than scoring, so the latest window is not drawn for every batch. The times were chosen by hand.
"""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import ClassVar

from latentwatch.alarms import AlarmRun, Incident, ScoredWindow
from latentwatch.core.chart_data import ChartData
from latentwatch.core.errors import Unavailable
from latentwatch.core.logs import describe_error
from latentwatch.core.points import Point
from latentwatch.service.store import Store
from latentwatch.service.store.chart_data import INCIDENTS_WITH_CHARTS, point_fields, save_chart_data, save_latest

log = logging.getLogger(__name__)

_REDRAW_SECONDS = 10  # The latest window is drawn at least this often.
_QUIET_SECONDS = 0.5  # It is drawn sooner if no window has followed it for this long, and the process can spare it.
_STEADY_GAPS = 4  # After this many gaps between windows, a pause must also be twice as long as the shortest of them.
_SPARE_SHARE = 0.05  # Those earlier drawings take at most this share of the process's time.

Draw = Callable[[ScoredWindow, Incident | None], Awaitable[ChartData | None]]  # An incident's columns come first.


class ChartRecorder:
    """Choose which windows of one monitor get charts: the latest, the strongest, and one for each incident."""

    _spare_from: ClassVar[float] = -math.inf  # All monitors of the process share this time.

    def __init__(self, store: Store, monitor: str) -> None:
        self._store, self._monitor = store, monitor
        self._drawn_at, self._drawn_outcome = -math.inf, ("", False)
        self._recorded_at: deque[float] = deque(maxlen=_STEADY_GAPS + 1)
        self._undrawn: tuple[Draw, ScoredWindow] | None = None
        self._unsaved: dict[str, ScoredWindow] = {}  # The key is the field of the window's point.
        self._catching_up: asyncio.Task[None] | None = None

    async def record(self, draw: Draw, alarm_run: AlarmRun) -> None:
        """Draw and store the charts. Call this before the commit. It never raises, so that no verdict is lost."""
        judged = {scored.window: scored for scored in alarm_run.windows if scored.verdict.status == "judged"}
        if not judged:
            return
        last = judged[max(judged)]
        self._undrawn = draw, last
        self._recorded_at.append(time.monotonic())
        self._unsaved |= {field: one for one in judged.values() for field in point_fields(one.window, one.time or 0)}
        with self._logging_errors():
            await self._draw_incidents(draw, alarm_run, judged)
            if _outcome(last) != self._drawn_outcome or time.monotonic() >= self._drawn_at + _REDRAW_SECONDS:
                await self._draw_latest()
        if self._undrawn and (self._catching_up is None or self._catching_up.done()):
            self._catching_up = asyncio.create_task(self._catch_up())

    async def _draw_incidents(self, draw: Draw, alarm_run: AlarmRun, judged: dict[int, ScoredWindow]) -> None:
        opened = [incident for incident in alarm_run.changes if incident.is_open][-INCIDENTS_WITH_CHARTS:]
        strongest = suspect.window if (suspect := alarm_run.state.whole_rows.strongest) else None
        wanted = [(strongest, None), *((incident.unusual_window, incident) for incident in opened)]
        charts = [
            (chart_data, incident.id if incident else None)
            for window, incident in wanted
            if window in judged and (chart_data := await draw(judged[window], incident))
        ]
        if charts or opened:
            await save_chart_data(
                self._store,
                self._monitor,
                charts,
                first_window=alarm_run.windows[0].window,
                strongest=strongest,
                incidents=[incident.unusual_window for incident in opened],
                still_open=[incident.unusual_window for incident in alarm_run.state.incidents],
            )

    async def _draw_latest(self) -> None:
        if self._undrawn is None:
            return
        (draw, last), unsaved, started = self._undrawn, self._unsaved, time.monotonic()
        self._undrawn, self._unsaved, self._drawn_at, self._drawn_outcome = None, {}, started, _outcome(last)
        points = {field: Point.of(one.window, one.time, one.verdict) for field, one in unsaved.items()}
        await save_latest(self._store, self._monitor, last.window, await draw(last, None), points)
        ChartRecorder._spare_from = started + (time.monotonic() - started) / _SPARE_SHARE

    async def _catch_up(self) -> None:
        """Draw the window that `record` has put off, in case no other follows it."""
        while self._undrawn:
            early = max(self._recorded_at[-1] + quiet_seconds(self._recorded_at), ChartRecorder._spare_from)
            if (wait := min(early, self._drawn_at + _REDRAW_SECONDS) - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            else:
                with self._logging_errors():
                    await self._draw_latest()

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except Unavailable:
            pass  # If Redis is full, the commit that follows frees memory.
        except Exception as error:
            log.error("%s: cannot draw the charts of the status page: %s", self._monitor, describe_error(error))


def quiet_seconds(times: Iterable[float]) -> float:
    """Return how long a gap must be to count as a pause, after windows that came at these times.

    Otherwise a steady feed of a window every second or so would have each one drawn.
    """
    gaps = [later - earlier for earlier, later in pairwise(times)]
    return max(_QUIET_SECONDS, 2 * min(gaps)) if len(gaps) >= _STEADY_GAPS else _QUIET_SECONDS


def _outcome(scored: ScoredWindow) -> tuple[str, bool]:
    """Return what a redraw never waits for: the reference, and whether the window is suspect."""
    return scored.verdict.reference, bool(scored.verdict.summary)
