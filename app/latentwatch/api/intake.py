"""Let concurrent requests share one call to Redis, and one sync to disk."""

import asyncio
import hashlib

from latentwatch.schema import Batch
from latentwatch.store import MonitorStore


class Intake:
    def __init__(self, store: MonitorStore) -> None:
        self._store = store
        self._queued: list[tuple[Batch, bytes | None, asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def accept(self, batch: Batch, key: str | None) -> None:
        """Returns once Redis has the rows. Nothing waits on a timer: a group is whatever came during the last write."""
        stored = asyncio.get_running_loop().create_future()
        digest = hashlib.blake2b(key.encode(errors="replace"), digest_size=14).digest() if key else None
        self._queued.append((batch, digest, stored))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        await stored

    async def _write(self) -> None:
        while self._queued:
            group, self._queued = self._queued, []
            failure = None
            try:
                fresh = {key or position: batch for position, (batch, key, _) in enumerate(group)}
                while fresh and (
                    seen := await self._store.append(
                        Batch.join(list(fresh.values())), [key for key in fresh if isinstance(key, bytes)]
                    )
                ):
                    for key in seen:
                        del fresh[key]
            except Exception as error:
                failure = error
            for _, _, stored in group:
                if stored.cancelled():
                    continue
                if failure:
                    stored.set_exception(failure)
                else:
                    stored.set_result(None)
