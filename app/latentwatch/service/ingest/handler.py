"""Decode a request and store its rows, whatever transport brought it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from latentwatch.core.errors import BadInput
from latentwatch.data.task import Task
from latentwatch.service.ingest.backpressure import WeightedSemaphore
from latentwatch.service.ingest.batch_headers import BatchRequest
from latentwatch.service.ingest.executor import Executor, OffloadedPayload, choose_executor, decode_request
from latentwatch.service.ingest.payload import Payload
from latentwatch.service.ingest.request import RawRequest
from latentwatch.service.ingest.wire_format import Receipt, WireFormat
from latentwatch.service.ingest.workers import WorkerPool

WORKERS = 2  # Each can need 1 GiB for the worst request that the limits allow.
_FEW_LABELS_BYTES = 8 << 10  # Chosen by hand. Labels are read one by one, so more would hold up the event loop.


class RowSink(Protocol):
    """The interface through which the handler stores rows. `api.service.Service` implements it."""

    async def accept(
        self, name: str, payload: Payload, *, large: bool, key: str | None = None, whole: BatchRequest | None = None
    ) -> int:
        """Store the rows for monitor `name` and return their number. Read a `large` payload in a thread."""

    async def accept_labels(
        self, name: str, read: Callable[[Task | None], np.ndarray], *, large: bool, key: str | None = None
    ) -> int:
        """Store the labels that `read` returns, and return their number. If it is `large`, call it in a thread."""


@dataclass(slots=True)
class RequestContext:
    """What is known about one request. A refusal is counted for `monitor`."""

    format: WireFormat
    monitor: str = ""  # If the transport names none, the format's envelope fills it in.
    stores: bool = True  # Only a call to the gate may store nothing. Its refusal loses no rows, and is not counted.

    def wants(self, headers: dict[str, str], body: bytes | None = None) -> bool:
        """Return False if the request is to be ignored. A transport may ask this before it reads the body."""
        if self.format.envelope.is_ignored(headers, body):
            return False
        self.monitor = self.monitor or self.format.envelope.monitor(headers)
        return True


class IngestHandler:
    """The one path from bytes and headers to stored rows. Make one for each process."""

    def __init__(self, sink: RowSink) -> None:
        self._sink, self._workers, self._slots = sink, WorkerPool(), WeightedSemaphore(WORKERS)

    async def handle(self, context: RequestContext, request: RawRequest, key: str | None = None) -> Receipt:
        """Store all of a request's rows, or raise a `LatentwatchError` and store none.

        Args:
            context: The request's format, and its monitor if the transport names one.
            request: The body, which may be compressed, and the headers.
            key: An idempotency key. A repeat under the same key stores nothing.
        """
        envelope, request = context.format.envelope, request.inflated_if_small()
        if choose_executor(request) is Executor.EVENT_LOOP:
            if envelope.is_wrapped(request):
                return await self.handle(context, envelope.unwrap(request), key)
            return await self._store(context, request, key, inline=True)
        # The slot is held until the rows are stored, which also bounds the decoded batches in memory.
        async with self._slots.hold(1, context.monitor):
            if envelope.is_wrapped(request):
                request = await asyncio.to_thread(self._workers.call, envelope.unwrap, request)
            return await self._store(context, request, key, inline=False)

    async def _store(self, context: RequestContext, request: RawRequest, key: str | None, *, inline: bool) -> Receipt:
        if not context.wants(request.headers, request.body):
            return Receipt(monitor=context.monitor, accepted=0)
        if not context.monitor:
            raise BadInput("the event names no monitor: set Ce-Monitor, or send it to /v1/monitors/{name}/events")
        decode, key_of = context.format.decode, context.format.envelope.idempotency_key
        key = key or (key_of(request) if inline else await asyncio.to_thread(key_of, request))
        if decode_labels := context.format.envelope.label_decoder(request.headers):
            read = partial(decode_labels, request) if inline else partial(self._workers.call, decode_labels, request)
            large = not inline or len(request.body) > _FEW_LABELS_BYTES
            accepted = await self._sink.accept_labels(context.monitor, read, large=large, key=key)
            return Receipt(monitor=context.monitor, accepted=accepted)
        payload = decode_request(decode, request) if inline else OffloadedPayload(self._workers, decode, request)
        if context.format.takes_batches:
            whole = BatchRequest.of(request.headers)
            accepted = await self._sink.accept(context.monitor, payload, large=not inline, key=key, whole=whole)
            return Receipt(monitor=context.monitor, accepted=whole.rows or accepted, is_repeat=whole.is_repeat)
        accepted = await self._sink.accept(context.monitor, payload, large=not inline, key=key)
        return Receipt(monitor=context.monitor, accepted=accepted, request_id=payload.request_id)
