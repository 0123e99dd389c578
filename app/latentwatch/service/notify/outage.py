"""Tell the receivers when Redis takes no writes, which stops every monitor at once.

The outbox is in Redis, so the start is sent directly, by the replica that last held a lease for this. The resolution
goes through the outbox, once Redis is back.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from latentwatch.alarms import problems
from latentwatch.alarms.events import Event
from latentwatch.alarms.problems import Observation, Problem, ProblemState, update_episodes
from latentwatch.core.errors import DiskFull, RedisFull, Unavailable
from latentwatch.core.results import ALL_MONITORS
from latentwatch.service.notify.dispatcher import Dispatcher
from latentwatch.service.store import Store
from latentwatch.service.store.outbox import hold_reporter_lease

log = logging.getLogger(__name__)

_PROBE_SECONDS = problems.HOLD_SECONDS / 10
_LEASE_SECONDS = 20  # The lease lasts for three probes.


class OutageReporter:
    """Probe Redis and report its outages. `replica` names this replica, and stays the same when it restarts."""

    def __init__(
        self,
        store: Store,
        dispatchers: Sequence[Dispatcher],
        replica: str,
        monitors: Callable[[], Collection[str]],
        is_silenced: Callable[[str], bool],
    ) -> None:
        self._store, self._dispatchers, self._replica = store, dispatchers, replica
        self._monitors, self._is_silenced = monitors, is_silenced
        self._state, self._seen, self._holds_lease = ProblemState(), Observation(time.time()), False

    @property
    def is_down(self) -> bool:
        """Return whether the latest probe failed."""
        return bool(self._seen.problems)

    async def run(self) -> None:
        """Probe Redis until cancelled."""
        while True:
            found, now = await self._probe(), time.time()
            self._seen = self._seen.after({"redis": found} if found else {}, now)
            self._state, changes = update_episodes(self._state, self._seen, now)
            for episode in changes:
                log.log(logging.INFO if episode.ending else logging.ERROR, "%s", episode.describe())
                for dispatcher in self._dispatchers if episode.ending else ():
                    dispatcher.resolve_directly_sent(episode.event(ALL_MONITORS))
            if found and self._holds_lease and self._state.open:
                await self._report(self._state.open["redis"].event(ALL_MONITORS))
            await asyncio.sleep(_PROBE_SECONDS)

    async def _probe(self) -> Problem | None:
        try:
            if not self._state.open:  # If the lease moved during an outage, two replicas would report it.
                self._holds_lease = await hold_reporter_lease(self._store, self._replica, _LEASE_SECONDS)
            with suppress(RedisFull):  # The outbox still works, and each monitor reports its own refusals.
                await self._store.probe(self._monitors())
        except Unavailable as error:  # Its message is not used, because it may hold an address.
            cause = "Redis cannot write to its disk" if isinstance(error, DiskFull) else "Redis is unavailable"
            return Problem("redis_unavailable", f"{cause}, so rows are refused and nothing is judged")
        return None

    async def _report(self, start: Event) -> None:
        watched = [name for name in self._monitors() if not self._is_silenced(name)]
        concerned = [one for one in self._dispatchers if any(map(one.receiver.follows, watched))]
        await asyncio.gather(*(dispatcher.send_directly(start) for dispatcher in concerned))
