"""Keep what the status page needs of a batch of windows, before their rows are dropped."""

import logging
import math
import time
from collections.abc import Awaitable, Callable

from latentwatch.alarms import Ledger
from latentwatch.errors import Unavailable
from latentwatch.logs import describe
from latentwatch.records import Feature
from latentwatch.reference import Reference
from latentwatch.reference.illustrate import illustrate
from latentwatch.schema import Batch
from latentwatch.store import Store
from latentwatch.store.exhibits import INCIDENTS_ILLUSTRATED, keep_exhibits

log = logging.getLogger(__name__)

_FRESH_SECONDS = 10

RowsOf = Callable[[int], Awaitable[Batch | None]]  # a window's rows, by its number


class Illustrator:
    def __init__(self, store: Store, monitor: str) -> None:
        self._store, self._monitor = store, monitor
        self._shown_at, self._shown = -math.inf, ("", False)

    async def keep(self, reference: Reference, rows_of: RowsOf, ledger: Ledger) -> None:
        """Before the ledger is committed. No failure here may cost a verdict."""
        try:
            await self._keep(reference, rows_of, ledger)
        except Unavailable:
            pass  # a full Redis needs the commit all the more
        except Exception as error:
            log.error("%s: cannot draw the charts of the status page: %s", self._monitor, describe(error))

    async def _keep(self, reference: Reference, rows_of: RowsOf, ledger: Ledger) -> None:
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
            illustrate(reference, batch, scored, wanted[window])
            for window, scored in judged.items()
            if window in wanted and (batch := await rows_of(window)) is not None
        ]
        if exhibits or opened:
            await keep_exhibits(
                self._store,
                self._monitor,
                exhibits,
                first_window=ledger.windows[0].window,
                latest=last.window if is_due else None,
                strongest=strongest,
                incidents=[incident.unusual_window for incident in opened],
            )
        if is_due:
            self._shown_at, self._shown = time.monotonic(), story
