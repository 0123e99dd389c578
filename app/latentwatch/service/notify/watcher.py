"""Find the problems that keep monitors from seeing their traffic, and put their starts and ends in the outbox.

This runs in the API replicas, because one of the problems is that there is no scorer.
"""

import logging
import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from latentwatch.alarms.events import iso_time
from latentwatch.alarms.problems import EpisodeUpdate, Observation, Problem, Refusals, update_episodes
from latentwatch.core.monitor_settings import MonitorSettings, SettingsByMonitor
from latentwatch.core.results import Silence
from latentwatch.service.store import Store
from latentwatch.service.store.cluster_poller import ClusterPoller
from latentwatch.service.store.deployments import MonitorPhase
from latentwatch.service.store.state import MonitorState
from latentwatch.service.store.state_hash import write_problems

log = logging.getLogger(__name__)

_BREAK_SECONDS = 25  # This is over two polls of 1,000 monitors. After a longer break, every wait begins again.
_MANY_PARKED = 3  # Chosen by hand. This many windows in a row are a problem, and a single one is not.
_LONGEST_RESTART_WAIT = 3600  # Chosen by hand. After a restart, a silent feed gets at most this long to send again.


class MonitorWatch:
    """Find one monitor's problems in an unbroken series of its snapshots. This does no I/O."""

    def __init__(self, first: MonitorState, settings: MonitorSettings, now: float) -> None:
        self._settings, self._seen, self.checked_at = settings, Observation(now), now
        self._epoch = first.epoch
        self._refusals = Refusals.at(_refused(first), first.requests, is_open="refusals" in first.watch.open)

    def check(
        self, snapshot: MonitorState, now: float, *, exists: bool = True, error: str | None = None
    ) -> EpisodeUpdate:
        """Return the state to store, and the episodes that start or end. `error` says why it is not being served."""
        if self._epoch and snapshot.epoch != self._epoch:  # It was removed, or Redis was emptied.
            self._seen = Observation(now)
        self._epoch = snapshot.epoch
        feed = snapshot.watch.feed.after(snapshot.rows, now, self._settings.max_window_age)
        snapshot = replace(snapshot, watch=replace(snapshot.watch, feed=feed))
        if error:
            problems = {"broken_reference": Problem("broken_reference", f"the reference cannot be served: {error}")}
        else:
            problems = self._find(snapshot, now) if exists else {}
        self._seen, self.checked_at = self._seen.after(problems, now), now
        return update_episodes(snapshot.watch, self._seen, now, exists=exists)

    def _find(self, snapshot: MonitorState, now: float) -> dict[str, Problem]:
        shown, found = snapshot.problems, []
        if not snapshot.has_scorer and (snapshot.load_error or snapshot.rows > snapshot.scored_rows):
            found.append(Problem("no_scorer", snapshot.describe_no_scorer()))
        if "learning_failed" in shown:  # The reason is left out, because it may quote a row.
            found.append(Problem("learning_failed", "no reference could be fitted; the monitor's status says why"))
        if "failed_update" in shown:
            found.append(Problem("failed_update", shown["failed_update"], severity="warning"))
        if "failing_source" in shown:
            found.append(Problem("failing_source", shown["failing_source"]))
        unjudged = snapshot.scored - (snapshot.latest["window"] + 1 if snapshot.latest else 0)
        if snapshot.last_parked and min(unjudged, snapshot.parked) >= _MANY_PARKED:
            found.append(Problem("parked_window", "scorers keep failing, and set one window after another aside"))
        refusals, feed = self._find_refusals(snapshot, now), snapshot.watch.feed
        if self._is_silent(snapshot, now):
            # The feed may have sent rows while the service was down, so it gets one usual gap to send again.
            has_waited = now - self._seen.began_at >= min(feed.usual_gap, _LONGEST_RESTART_WAIT)
            is_explained = (refusals is not None and refusals.can_start) or "failing_source" in shown
            summary = f"no rows have arrived since {iso_time(feed.last_at)[:16].replace('T', ' ')} UTC"
            found.append(Problem("silent_feed", summary, can_start=has_waited and not is_explained))
        return {problem.kind: problem for problem in found} | ({"refusals": refusals} if refusals else {})

    def _is_silent(self, snapshot: MonitorState, now: float) -> bool:
        feed, limit = snapshot.watch.feed, self._settings.silent_after
        if isinstance(limit, str):
            is_due = limit == "auto" and not snapshot.is_between_batches(now)
            return is_due and feed.is_silent(snapshot.rows, now, self._settings.max_window_age)
        return feed.has_stopped(snapshot.rows, now, limit)

    def _find_refusals(self, snapshot: MonitorState, now: float) -> Problem | None:
        """Return the refusals of every kind as one problem, so that a sender with two faults causes one episode."""
        accepted = snapshot.requests
        streaks = {"missing_column": snapshot.missing_column_fault, "refused_requests": snapshot.rejected_fault}
        lasting = {kind: streak for kind, streak in streaks.items() if streak and streak.lasts(accepted)}
        if not lasting:
            self._refusals = Refusals.at(_refused(snapshot), accepted)
            return None
        unbroken = sum(streak.unbroken(accepted) for streak in lasting.values())
        self._refusals = self._refusals.after(_refused(snapshot), accepted, unbroken, now)
        if self._refusals.excess <= 0:
            return None
        kind = max(lasting, key=lambda kind: lasting[kind].run)
        return Problem(kind, snapshot.describe_refusals(lasting[kind]), can_start=self._refusals.is_serious)


def _refused(snapshot: MonitorState) -> int:
    return snapshot.rejected + snapshot.redis_full


class ProblemWatcher:
    """Check every monitor, and store what starts or ends."""

    def __init__(self, store: Store, settings: SettingsByMonitor) -> None:
        self._store, self._poller, self._settings = store, ClusterPoller(store), settings
        self._watches: dict[str, MonitorWatch] = {}
        self._silences: dict[str, Silence | None] = {}

    def is_silenced(self, name: str) -> bool:
        """Return whether the silence that the monitor had at the last check is in force. This needs no Redis."""
        silence = self._silences.get(name)
        return bool(silence and silence.seconds_left(time.time()))

    def reset(self) -> None:
        """Begin every wait again. After an outage, scorers and senders need time to come back."""
        self._watches = {}

    async def check(
        self, names: Collection[str], served: Collection[str], broken: Mapping[str, str], now: float
    ) -> None:
        """Check the monitors in `names` once. Those that are neither served nor broken have lost their folder."""
        snapshots = await self._poller.states(list(names), MonitorState)
        self._silences = {
            name: snapshots[name].silence if name in snapshots else self._silences.get(name) for name in names
        }
        self._watches = {name: one for name, one in self._watches.items() if now - one.checked_at <= _BREAK_SECONDS}
        for name, snapshot in snapshots.items():
            if snapshot.phase is MonitorPhase.UNREADABLE:  # A later release has taken it over.
                continue
            watch = self._watches.get(name) or MonitorWatch(snapshot, self._settings.of(name), now)
            self._watches[name] = watch
            exists = name in served or name in broken
            state, changes = watch.check(snapshot, now, exists=exists, error=broken.get(name))
            events = [episode.event(name) for episode in changes]
            if state == snapshot.watch or not await write_problems(self._store, name, snapshot, state, events):
                continue  # If another replica wrote first, the next check starts from what it wrote.
            for episode in changes:
                log.log(logging.INFO if episode.ending else logging.ERROR, "%s: %s", name, episode.describe())
