"""Decide whether this replica can store and judge rows, and log why when it cannot."""

import logging
import math
import time
from collections.abc import Collection
from contextlib import suppress

from latentwatch.core.errors import DiskFull, RedisFull, RedisRefusal, Unavailable
from latentwatch.service.api.monitor_cache import MonitorCache
from latentwatch.service.store import Store
from latentwatch.service.store.state import MonitorState
from latentwatch.service.store.state_hash import read_states

log = logging.getLogger(__name__)

_REFUSAL_SECONDS = 5  # This is longer than the `Retry-After` of a 503, so a sender's retries renew the refusal.
_LOG_SECONDS = 60  # A lasting outage is logged again this often. It was chosen by hand.


class Readiness:
    """The check behind `/readyz`. `has_scorers` says whether this replica runs scorers of its own."""

    def __init__(self, store: Store, monitor_cache: MonitorCache, *, has_scorers: bool) -> None:
        self._store, self._monitor_cache, self._has_scorers = store, monitor_cache, has_scorers
        self._started = 0.0  # This time is by Redis's clock.
        self._was_ready = False
        self._refusal: RedisRefusal | None = None  # It is set if Redis refused the rows of the last request.
        self._refused_at = -math.inf
        self._logged_at: dict[type[Unavailable], float] = {}
        self._is_outage_logged = False

    async def start(self) -> None:
        """Record the time of the start. Heartbeats from before it are not from this replica's scorers."""
        with suppress(RedisRefusal):
            self._started = await self._store.probe()

    def record_success(self) -> None:
        """Record that a request's rows were stored."""
        self._refusal = None
        if self._is_outage_logged:
            self._is_outage_logged = False
            log.info("rows are being stored again")

    def record_failure(self, error: Unavailable) -> None:
        """Record that a request's rows could not be stored."""
        now = time.monotonic()
        if isinstance(error, RedisRefusal):
            self._refusal, self._refused_at = error, now
        if now - self._logged_at.get(type(error), -math.inf) > _LOG_SECONDS:
            self._logged_at[type(error)], self._is_outage_logged = now, True
            # The message of a script's error could quote a value.
            log.error("rows cannot be stored: %s", _public(error) if isinstance(error, RedisRefusal) else error)

    @property
    def recent_refusal(self) -> RedisRefusal | None:
        """Return Redis's refusal of rows, if it is recent. Redis may refuse rows and still accept a small probe."""
        return self._refusal if time.monotonic() - self._refused_at < _REFUSAL_SECONDS else None

    async def check(self) -> None:
        """Raise unless rows can be stored and judged."""
        names = list(self._monitor_cache.monitors)
        try:
            await self._store.probe(names)
            states = await read_states(self._store, names, MonitorState) if self._has_scorers else {}
        except Unavailable as error:
            raise _public(error) from None
        if refusal := self.recent_refusal:
            raise _public(refusal)
        self._check_scorers(states.values())
        self._was_ready = True

    def _check_scorers(self, states: Collection[MonitorState]) -> None:
        # At the start, wait for every monitor. Later, a monitor that is being added must not make the replica unready.
        scored = [(state.scorer_seen or 0) > self._started for state in states if not state.load_error]
        if states and not scored:
            raise Unavailable("no scorer can load the reference of any monitor")
        if not all(scored) and not (self._was_ready and any(scored)):
            raise Unavailable(f"no scorer is ready for {scored.count(False):,} of {len(scored):,} monitors")


def _public(error: Unavailable) -> Unavailable:
    """Return the error in words that name no monitor and no address, because `/readyz` needs no token."""
    if isinstance(error, RedisFull):
        return RedisFull("Redis is full")
    if isinstance(error, DiskFull):
        return DiskFull(str(error))
    return Unavailable("Redis refuses writes" if isinstance(error, RedisRefusal) else "Redis is unavailable")
