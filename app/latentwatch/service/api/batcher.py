"""Let concurrent requests share one call to Redis, and one sync to disk."""

import asyncio
import hashlib
from collections import deque
from dataclasses import dataclass

from latentwatch.core.errors import Unavailable
from latentwatch.data.schema import Batch
from latentwatch.service.store import MonitorStore
from latentwatch.service.store.monitor import AppendRequest, pack_chunks

_GROUP_VALUES = 1 << 18
_GROUP_REQUESTS = 2000


@dataclass(frozen=True, slots=True)
class _Request:
    batch: Batch
    key: bytes | None
    extra_columns: list[str]
    stored: asyncio.Future[None]

    @property
    def values(self) -> int:
        return self.batch.numbers.size + self.batch.categories.size


class WriteBatcher:
    """For the rows that are read under one version of a monitor's reference."""

    def __init__(self, store: MonitorStore, version: str, max_age: float) -> None:
        self._store, self._version, self._max_age = store, version, max_age
        self._queued: deque[_Request] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def accept(self, batch: Batch, key: str | None, extra_columns: list[str], *, large: bool = False) -> None:
        """Returns once Redis has the rows. Nothing waits on a timer: a group is whatever came during the last write."""
        digest = hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=14).digest() if key else None
        request = _Request(batch, digest, extra_columns, asyncio.get_running_loop().create_future())
        if large:  # by itself, so that no other waits for it
            return await self._append([request], large=True)
        self._queued.append(request)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        await request.stored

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
                if isinstance(error, Unavailable):  # those that came meanwhile should not wait as long again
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
        """Repeats are rare, so the rows go as one run; if Redis names any, they go again without those."""
        fresh: dict[bytes | int, _Request] = {}
        for position, request in enumerate(group):
            fresh.setdefault(request.key or position, request)
        while True:
            requests = list(fresh.values())
            delivery = AppendRequest(
                chunks=await asyncio.to_thread(_pack, requests) if large else _pack(requests),
                requests=len(requests),
                keys=[request.key for request in requests if request.key],
                extra_columns=[request.extra_columns for request in requests if request.extra_columns],
                repeats=len(group) - len(requests),
            )
            if not (seen := await self._store.append(delivery, self._version, self._max_age)):
                return
            for key in seen:
                del fresh[key]


def _pack(requests: list[_Request]) -> list[tuple[int, bytes]]:
    return pack_chunks(Batch.join([request.batch for request in requests])) if requests else []
