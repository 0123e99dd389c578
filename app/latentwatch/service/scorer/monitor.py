"""Score one monitor for a time slice: claim some windows, test them, and commit the verdicts."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from latentwatch.alarms import AlarmState, FalseAlarmBudget, Incident, ScoredWindow, evaluate, reset
from latentwatch.core.chart_data import ChartData
from latentwatch.core.errors import BadReference, Unavailable
from latentwatch.core.logs import describe_error
from latentwatch.core.results import Verdict
from latentwatch.data.schema import Batch
from latentwatch.detection import Reference
from latentwatch.detection.charts import build_chart_data
from latentwatch.service.registry.loader import fewest_rows
from latentwatch.service.registry.location import open_repository
from latentwatch.service.scorer.chart_recorder import ChartRecorder, Draw
from latentwatch.service.scorer.config import ScorerConfig
from latentwatch.service.scorer.labels import LabelJoiner
from latentwatch.service.scorer.model_cache import ModelCache, decode_rows
from latentwatch.service.scorer.predictions import make_predictions
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.deployments import is_placeholder
from latentwatch.service.store.work import Lease, Predictions, WorkQueue

log = logging.getLogger(__name__)

# These limits were chosen by hand.
_MOST_WINDOWS = 2000  # A larger commit would keep Redis from other requests for too long.
_PAUSE_SECONDS = 1  # A monitor rests this long after a failure to score.
_RELOAD_SECONDS = 5  # A reference that failed to load is tried again after this long.
_STUCK_SECONDS = 600  # No load or batch takes this long, so the process exits and is restarted.

_Result = TypeVar("_Result")
_executor = ThreadPoolExecutor(1)  # This thread computes while the event loop renews the lease.


class Scorer:
    """Score the windows of one monitor, in batches whose size adapts to the time that they take."""

    def __init__(self, store: Store, name: str, config: ScorerConfig) -> None:
        self._name, self._config = name, config
        self._monitor_store, self._queue = MonitorStore(store, name), WorkQueue(store, name, config.queue)
        self._models = ModelCache(open_repository(config.models), name, config.device)
        self._charts = ChartRecorder(store, name)
        self._labels = LabelJoiner(store, name, config.settings.service)
        self._served = ""  # This is the version that it last tried to load.
        self._error: str | None = None
        self._batch_windows = 4
        self._resume_at = 0.0

    async def maintain(self) -> None:
        """Close an old window, drop old data, and tell Redis what this scorer has loaded."""
        reference = self._models.references.get(self._served)
        await self._queue.maintain(self._served, self._error, fewest_rows(reference) if reference else 0)

    def has_loaded(self, version: str) -> bool:
        """Return whether this version is loaded and is the one that the scorer reports to Redis."""
        return self._served == version and self._error is None

    async def join_labels(self, served: str, seconds: float) -> bool:
        """Join labels with predictions for about `seconds`. Return True if more are waiting."""
        reference = self._models.references.get(served)
        return reference is not None and await self._labels.run_time_slice(reference, self._budget(reference), seconds)

    async def run_time_slice(self, served: str, seconds: float) -> bool:
        """Score one batch, sized to take about `seconds`. Return False if nothing was scored."""
        if time.monotonic() < self._resume_at and served == self._served:
            return False
        if not self.has_loaded(served) and not await self._load(served):
            return False
        if self._labels.is_behind or (lease := await self._queue.claim(self._batch_windows)) is None:
            return False
        started = time.monotonic()
        try:
            await self._score(lease)
        except Unavailable:
            raise
        except Exception as error:
            log.error("%s: cannot score from window %d: %s", self._name, lease.first, describe_error(error))
            self._resume_at = time.monotonic() + _PAUSE_SECONDS
            await self._queue.release(lease)
            if "CUDA error" in str(error):  # The device stays unusable until the process is restarted.
                os._exit(1)
            return False
        if lease.windows and lease.verdicts is None:
            affordable = int(len(lease.windows) * seconds / (time.monotonic() - started))
            if affordable > self._batch_windows or len(lease.windows) > affordable:
                self._batch_windows = max(1, min(affordable, 4 * self._batch_windows, _MOST_WINDOWS))
        if lease.reference == served:
            self._models.keep_only(served)
        return True

    async def _load(self, version: str) -> bool:
        error = None
        try:
            if not is_placeholder(version):
                await self._compute(partial(self._models.load, version))
            self._models.keep_only(version, self._served)
        except BadReference as failure:
            error, self._resume_at = str(failure), time.monotonic() + _RELOAD_SECONDS
            if error != self._error:
                log.error("%s: %s", self._name, error)
        self._served, self._error = version, error
        await self.maintain()
        return error is None

    async def _score(self, lease: Lease) -> None:
        try:
            reference = await self._reference_for(lease)
        except Unavailable:  # The bucket is down. That is no fault of these windows, so it must not get them parked.
            self._resume_at = time.monotonic() + _RELOAD_SECONDS
            await self._queue.release(lease, is_untried=True)
            raise
        verdicts = lease.verdicts
        batches: dict[int, Batch] = {}
        if lease.must_park:
            log.error("%s: window %d is parked, because scorers keep failing on it", self._name, lease.first)
            verdicts = [Verdict(rows=lease.windows[0].rows, reference=lease.reference, status="parked")]
        elif verdicts is None and lease.windows:
            if (rows := await self._queue.rows(lease)) is None:
                return
            judge = partial(self._models.judge, reference, lease, rows, self._budget(reference))
            verdicts, batches = await self._compute(judge, lease)
        if lease.state is None:
            await self._queue.save_verdicts(lease, verdicts or [])
        else:
            draw = partial(self._draw, lease, reference, batches)
            predictions = await self._predictions(lease, reference, batches)
            await self._commit(lease, lease.state, reference, verdicts or [], draw, predictions)

    async def _predictions(self, lease: Lease, reference: Reference, batches: dict[int, Batch]) -> Predictions | None:
        """Return what is kept of the rows for their labels. They are read again if another scorer tested them."""
        if reference.manifest.task is None:
            return None
        if lease.verdicts and (stored := await self._queue.rows(lease)):
            for window, verdict, rows in zip(lease.windows, lease.verdicts, stored, strict=True):
                is_tested = verdict.status not in ("parked", "learned")
                if is_tested and (batch := decode_rows(rows, window.layout, reference.manifest.schema)):
                    batches[window.number] = batch
        return await self._compute(partial(make_predictions, reference, lease, batches), lease)

    def _budget(self, reference: Reference) -> FalseAlarmBudget:
        return FalseAlarmBudget.parse(self._config.false_alarm_every or reference.manifest.false_alarm_every)

    async def _reference_for(self, lease: Lease) -> Reference:
        """Return the reference that was served when the windows closed or, if that is gone, the present one."""
        if reference := self._models.references.get(lease.reference):
            return reference
        try:
            return await self._compute(partial(self._models.load, lease.reference), lease)
        except BadReference:
            served = (await self._monitor_store.snapshot()).reference
            if served is None or served == lease.reference:
                raise
            return await self._compute(partial(self._models.load, served), lease)

    async def _commit(
        self,
        lease: Lease,
        state: AlarmState,
        reference: Reference,
        verdicts: list[Verdict],
        draw: Draw,
        predictions: Predictions | None,
    ) -> None:
        ended: tuple[Incident, ...] = ()
        if lease.is_new_reference:
            state, ended = reset(state, lease.first, lease.windows[0].time if lease.windows else lease.time)
        scored = (
            ScoredWindow(window=window.number, time=window.time, verdict=verdict)
            for window, verdict in zip(lease.windows, verdicts, strict=True)
        )
        alarm_run = evaluate(state, scored, self._budget(reference), lease.incident_prefix)
        await self._charts.record(draw, alarm_run)
        if ended:
            alarm_run = replace(alarm_run, changes=[*ended, *alarm_run.changes])
        if lease.has_performance_incident:
            alarm_run = replace(alarm_run, alarms=[True] * len(alarm_run.alarms))
        if await self._queue.commit(lease, alarm_run, predictions):
            for change in alarm_run.changes:
                verb = "opened" if change.is_open else "resolved"
                log.info("%s: incident %s %s (%s)", self._name, change.id, verb, change.severity)

    async def _draw(
        self,
        lease: Lease,
        reference: Reference,
        batches: dict[int, Batch],
        scored: ScoredWindow,
        incident: Incident | None,
    ) -> ChartData | None:
        """Make a window's chart data, but only at the first try, because drawing may have killed the last scorer.

        The rows are in `batches`. They are read from Redis only if another scorer tested the window.
        """
        if lease.tries > 1:
            return None
        rows = batches.get(scored.window)
        if rows is None and (stored := await self._monitor_store.window_rows(scored.window)):
            rows = decode_rows(stored, lease.windows[scored.window - lease.first].layout, reference.manifest.schema)
        if rows is None:
            return None
        return await self._compute(partial(build_chart_data, reference, rows, scored, incident), lease)

    async def _compute(self, compute: Callable[[], _Result], lease: Lease | None = None) -> _Result:
        """Run a blocking call in the executor, and renew `lease` meanwhile."""
        result, started = asyncio.get_running_loop().run_in_executor(_executor, compute), time.monotonic()
        while not (await asyncio.wait([result], timeout=self._config.queue.lease / 4))[0]:
            if time.monotonic() - started > _STUCK_SECONDS:
                log.error("%s: the scorer is stuck, so it exits", self._name)
                os._exit(1)
            if lease:
                with suppress(Unavailable):
                    await self._queue.renew(lease)
        return result.result()
