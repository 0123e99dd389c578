"""Answer requests for the p-values of single rows. They pass through neither Redis nor the scorers."""

import asyncio
from contextlib import nullcontext, suppress
from functools import partial

from latentwatch.core import errors
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.from_numpy import blank_batch
from latentwatch.service.api.monitor_cache import MonitorHandle
from latentwatch.service.api.reading import read_rows
from latentwatch.service.api.service import Service
from latentwatch.service.gate.calls import WAIT_SECONDS, CallQueue
from latentwatch.service.gate.process import GateProcess
from latentwatch.service.ingest.backpressure import WeightedSemaphore
from latentwatch.service.ingest.executor import Executor, OffloadedPayload, choose_executor, decode_request
from latentwatch.service.ingest.handler import WORKERS, RequestContext
from latentwatch.service.ingest.payload import Payload
from latentwatch.service.ingest.request import RawRequest
from latentwatch.service.ingest.wire_format import Receipt
from latentwatch.service.ingest.workers import WorkerPool

MOST_CELLS = {"text": 5000, "image": 500}  # Chosen by hand, so that one core encodes a call within about a minute.
_FOLLOW_SECONDS = 1


class Gate:
    """The gate of one API process. It starts no process and no task until it is first called."""

    def __init__(self, service: Service) -> None:
        self._service, self._process = service, GateProcess()
        # It decodes large bodies in workers of its own, so that a call does not wait behind a backfill.
        self._workers, self._slots = WorkerPool(), WeightedSemaphore(WORKERS, WAIT_SECONDS)
        self._queues: dict[str, CallQueue] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._follower: asyncio.Task[None] | None = None

    async def handle(self, context: RequestContext, request: RawRequest, key: str | None = None) -> Receipt:
        """Return the p-values of a request's rows. If the context asks for it, also store the rows, under `key`."""
        request, decode, name = request.inflated_if_small(), context.format.decode, context.monitor
        large = choose_executor(request) is not Executor.EVENT_LOOP
        payload = OffloadedPayload(self._workers, decode, request) if large else decode_request(decode, request)
        handle = self._service.find(name)
        try:
            p_values = await self._ask(name, handle, payload, large=large)
        except (errors.BadInput, errors.BadReference, errors.Conflict):
            # There may be a new reference that this process has not seen yet.
            with suppress(errors.Unavailable, TimeoutError):
                await asyncio.wait_for(self._service.monitor_cache.refresh(name), WAIT_SECONDS)
            if (latest := self._service.find(name)).manifest.version == handle.manifest.version:
                raise
            p_values = await self._ask(name, latest, payload, large=large)
        if context.stores:
            async with self._slots.hold(1, name) if large else nullcontext():
                await self._service.accept(name, payload, large=large, key=key)
        return Receipt(monitor=name, accepted=0, p_values=p_values)

    async def _ask(self, name: str, handle: MonitorHandle, payload: Payload, *, large: bool) -> list[float]:
        if handle.learning:
            raise errors.Conflict("the monitor is still learning, so it has no p-values yet")
        async with self._slots.hold(1, name) if large else nullcontext():
            rows, _ = await read_rows(payload, handle, large=large)
        manifest = handle.manifest
        _check_cells(rows, manifest.schema)
        if spare := len(rows) % manifest.segment:
            if spare == len(rows):
                raise errors.BadInput(f"there are too few rows: give at least {manifest.segment:,}")
            rows = rows[:-spare]
        return await self._queue_of(name).ask(manifest, rows)

    def _queue_of(self, name: str) -> CallQueue:
        if name not in self._queues:
            folders_of = partial(self._service.monitor_cache.repository.version_paths, name)
            self._queues[name] = CallQueue(name, self._process, folders_of)
            self._follower = self._follower or asyncio.create_task(self._follow())
        return self._queues[name]

    async def _follow(self) -> None:
        """Load a new version, replace a dead process and drop a removed monitor, without waiting for a call."""
        try:
            while self._queues:
                await asyncio.sleep(_FOLLOW_SECONDS)
                for name, queue in [pair for pair in self._queues.items() if pair[1].is_idle()]:
                    if (handle := self._service.monitors.get(name)) is None or handle.learning:
                        self._queues.pop(name).close()
                    elif not queue.has_loaded(handle.manifest.version):
                        self._tasks.add(task := asyncio.create_task(_load(queue, handle)))
                        task.add_done_callback(self._tasks.discard)
        finally:
            self._process.stop()
            self._follower = None


async def _load(queue: CallQueue, handle: MonitorHandle) -> None:
    with suppress(errors.LatentwatchError):
        await queue.ask(handle.manifest, blank_batch(handle.manifest.schema, 0))


def _check_cells(rows: Batch, schema: Schema) -> None:
    if schema.contents:
        most = 1 / sum(1 / MOST_CELLS[column.kind] for column in schema.contents)
        if len(rows) > round(most):
            raise errors.TooLarge(f"a call may have {round(most):,} rows of this monitor; send them in several calls")
