"""Write the rows of concurrent requests in one call to Redis, and so with one sync to disk (group commit).

The limits on a group were chosen by hand. A larger group saves calls, but keeps Redis from other work for longer.
"""

import asyncio
import hashlib
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from latentwatch.core.errors import BadInput, Conflict, Unavailable
from latentwatch.data.batch_sample import digest_of, sample_batch, with_places
from latentwatch.data.schema import Batch
from latentwatch.service.ingest.batch_headers import BatchRequest
from latentwatch.service.store import MonitorStore
from latentwatch.service.store.deployments import is_placeholder
from latentwatch.service.store.monitor import AppendRequest, RepeatedBatch, content_sizes, pack_chunks

_GROUP_VALUES = 1 << 18
_GROUP_REQUESTS = 2000


@dataclass(frozen=True, slots=True)
class _Request:
    """The rows of one request, and the future that is resolved when they are stored."""

    batch: Batch
    key: bytes | None
    extra_columns: list[str]
    stored: asyncio.Future[None]

    @property
    def values(self) -> int:
        """Return the size of the rows, as a count of numbers of 8 bytes."""
        contents = 0 if self.batch.contents is None else sum(content_sizes(self.batch)) // 8
        return self.batch.numbers.size + self.batch.categories.size + contents


class WriteBatcher:
    """The group commit for rows that were read under one version of a monitor's reference."""

    def __init__(self, store: MonitorStore, version: str, max_age: float) -> None:
        self._store, self._version, self._max_age = store, version, max_age
        self._queued: deque[_Request] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def accept(self, batch: Batch, key: str | None, extra_columns: list[str], *, large: bool = False) -> None:
        """Return once Redis has the rows. There is no timer: a group is whatever arrived during the previous write."""
        request = _Request(
            batch, _digest(key) if key else None, extra_columns, asyncio.get_running_loop().create_future()
        )
        if large:  # It is written alone, so that no other request waits for it.
            return await self._append([request], large=True)
        self._queued.append(request)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        await request.stored

    async def accept_batch(
        self, rows: Batch, key: str | None, extra_columns: list[str], whole: BatchRequest, segment: int
    ) -> None:
        """Store the sample of a batch as one window, in a single step. Set `whole.is_repeat` if it was there before."""
        if is_placeholder(self._version):
            raise Conflict("the monitor is still learning, so it cannot judge a batch; send the rows as a stream")
        if (total := len(rows) if whole.rows is None else whole.rows) < len(rows):
            raise BadInput(f"the header Batch-Rows says {total:,}, but the body alone has {len(rows):,} rows")

        def prepare() -> AppendRequest:
            sample = replace(sample_batch([rows], segment), total=total)
            # A key has its own name space here, so that a streamed request with the same key does not hide a batch.
            name = f"batch id {whole.id}" if whole.id else key and f"batch key {key}"
            return AppendRequest(
                chunks=pack_chunks(with_places(sample.rows, sample.positions)),
                keys=[_digest(name)] if name else [],
                extra_columns=[extra_columns] if extra_columns else [],
                batch_rows=total,
                digest="" if whole.id else digest_of(sample),
            )

        try:
            if await self._store.append(await asyncio.to_thread(prepare), self._version, self._max_age):
                whole.is_repeat = True
                await self._store.append(AppendRequest(chunks=(), repeats=1), self._version, self._max_age)
        except RepeatedBatch:
            whole.is_repeat = True

    async def accept_new_rows(self, batch: Batch, keys: list[str | None]) -> None:
        """Store, in a single step, the rows whose own idempotency keys are new. A row without a key is always new."""
        fresh: dict[bytes | int, int] = {}
        for row, key in enumerate(keys):
            fresh.setdefault(_digest(key) if key else row, row)
        while True:
            request = AppendRequest(
                chunks=pack_chunks(batch[np.fromiter(fresh.values(), int)]),
                keys=[key for key in fresh if isinstance(key, bytes)],
                repeats=0 if fresh else 1,
            )
            if not (seen := await self._store.append(request, self._version, self._max_age)):
                return
            for digest in seen:
                del fresh[digest]

    async def _write(self) -> None:
        while self._queued:
            group: list[_Request] = []
            values, failure = 0, None
            while self._queued and values < _GROUP_VALUES and len(group) < _GROUP_REQUESTS:
                group.append(self._queued.popleft())
                values += group[-1].values
            try:
                await self._append(group, large=False)
            except Exception as error:
                failure = error
                if isinstance(error, Unavailable):  # Fail the queued requests too, so they do not wait again.
                    group += self._queued
                    self._queued.clear()
            for request in group:
                if request.stored.cancelled():
                    continue
                if failure:
                    request.stored.set_exception(failure)
                else:
                    request.stored.set_result(None)

    async def _append(self, group: list[_Request], *, large: bool) -> None:
        """Store a group. If Redis already knows some idempotency keys, send the group again without those requests."""
        fresh: dict[bytes | int, _Request] = {}
        for position, request in enumerate(group):
            fresh.setdefault(request.key or position, request)
        while True:
            requests = list(fresh.values())
            append_request = AppendRequest(
                chunks=await asyncio.to_thread(_pack, requests) if large else _pack(requests),
                requests=len(requests),
                keys=[request.key for request in requests if request.key],
                extra_columns=[request.extra_columns for request in requests if request.extra_columns],
                repeats=len(group) - len(requests),
            )
            if not (seen := await self._store.append(append_request, self._version, self._max_age)):
                return
            for key in seen:
                del fresh[key]


def _digest(key: str) -> bytes:
    return hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=14).digest()


def _pack(requests: list[_Request]) -> list[tuple[int, bytes]]:
    return pack_chunks(Batch.join([request.batch for request in requests])) if requests else []
