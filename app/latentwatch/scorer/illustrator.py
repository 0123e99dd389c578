"""Keep what the status page needs of a batch of windows, before their rows are dropped."""

import logging
import math
import time
from collections.abc import Awaitable, Callable

from latentwatch.alarms import Ledger, ScoredWindow
from latentwatch.errors import Unavailable
from latentwatch.exhibits import Exhibit
from latentwatch.logs import describe
from latentwatch.records import Feature
from latentwatch.store import Store
from latentwatch.store.exhibits import INCIDENTS_ILLUSTRATED, keep_exhibits

log = logging.getLogger(__name__)

_FRESH_SECONDS = 10

Draw = Callable[[ScoredWindow, tuple[Feature, ...]], Awaitable[Exhibit | None]]  # with those columns first


class Illustrator:
    def __init__(self, store: Store, monitor: str) -> None:
        self._store, self._monitor = store, monitor
        self._shown_at, self._shown = -math.inf, ("", False)

    async def keep(self, draw: Draw, ledger: Ledger) -> None:
        """Before the ledger is committed. No failure here may cost a verdict."""
        try:
            await self._keep(draw, ledger)
        except Unavailable:
            pass  # a full Redis needs the commit all the more
        except Exception as error:
            log.error("%s: cannot draw the charts of the status page: %s", self._monitor, describe(error))

    async def _keep(self, draw: Draw, ledger: Ledger) -> None:
        judged = {scored.window: scored for scored in ledger.windows if scored.verdict.status == "judged"}
        if not judged:
            return
        opened = [incident for incident in ledger.changes if incident.is_open][-INCIDENTS_ILLUSTRATED:]
        last, strongest = judged[max(judged)], ledger.state.strongest.window if ledger.state.strongest else None
        # A busy monitor's latest window is drawn now and then, and whenever it tells another story.
        story = last.verdict.reference, bool(last.verdict.summary)
        is_due = story != self._shown or time.monotonic() > self._shown_at + _FRESH_SECONDS
        wanted: dict[int | None, tuple[Feature, ...]] = {strongest: (), last.window if is_due else None: ()}
        wanted |= {incident.unusual_window: incident.features for incident in opened}
        exhibits = [
            exhibit
            for window, scored in judged.items()
            if window in wanted and (exhibit := await draw(scored, wanted[window]))
        ]
        shows_last = is_due and any(exhibit.window == last.window for exhibit in exhibits)
        if exhibits or opened:
            await keep_exhibits(
                self._store,
                self._monitor,
                exhibits,
                first_window=ledger.windows[0].window,
                latest=last.window if shows_last else None,
                strongest=strongest,
                incidents=[incident.unusual_window for incident in opened],
            )
        if shows_last:
            self._shown_at, self._shown = time.monotonic(), story
