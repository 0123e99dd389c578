"""Store a source's position and its report, and pass decoded messages between the replicas that read it."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from latentwatch.service.store.atomic import compare_and_set
from latentwatch.service.store.connection import Store, key, translate_redis_errors
from latentwatch.service.store.monitor import Position, PositionMoved
from latentwatch.service.store.source_report import SourceReport

OFFER_SECONDS = 20  # Chosen by hand. An offer holds rows, so it must not outlive its consumer for long.


class SourceStore:
    """Give access to what Redis holds for one source of one monitor."""

    def __init__(self, store: Store, monitor: str, source: str) -> None:
        self._store, self._monitor, self._source = store, monitor, source
        self.field = f"source:{source}"  # This field of the monitor's state holds the position.

    async def read(self) -> tuple[str, str]:
        """Return the version that the monitor serves, and the source's position. Either is "" if there is none."""
        with translate_redis_errors():
            version, position = await self._store.redis.hmget(key(self._monitor, "state"), ["reference", self.field])
        return (version or b"").decode(), (position or b"").decode()

    async def move(self, position: Position, version: str) -> None:
        """Change the position, and store no rows. Raise `PositionMoved` if it or the served version has changed."""
        expect, values = {"reference": version, position.field: position.expected}, {position.field: position.new}
        if not await compare_and_set(self._store, self._monitor, "state", expect=expect, values=values):
            raise PositionMoved

    async def offer(self, offers: Mapping[int, bytes]) -> None:
        """Leave the next messages of some partitions for the replica that stores them. Losing an offer is harmless."""

        def add_commands(pipeline: Any, _: str) -> None:
            for partition, packed in offers.items():
                pipeline.set(self._offer_key(partition), packed, ex=OFFER_SECONDS)

        await self._store.read_each([self._monitor], add_commands)

    async def offers(self, partitions: Sequence[int]) -> dict[int, bytes]:
        """Return the latest offer for each of these partitions that has one."""
        names = list(map(self._offer_key, partitions))
        found = await self._store.read_each(names, lambda pipeline, name: pipeline.get(name))
        return {partition: packed for partition, packed in zip(partitions, found, strict=True) if packed}

    async def report(self, report: SourceReport, *, unless_later_than: float = float("inf")) -> None:
        """Store the source's report, unless the stored one expires later than the given time or the monitor is gone."""
        with translate_redis_errors():
            version, stored = await self._store.redis.hmget(key(self._monitor, "state"), ["reference", "sources"])
        reports = msgspec.json.decode(stored or b"{}", type=dict[str, SourceReport])
        reports = {name: one for name, one in reports.items() if one.expires > time.time()}
        if version and reports.get(self._source, SourceReport()).expires <= unless_later_than:
            # If another source writes first, this report is dropped, and the next one takes its place.
            expect = {"reference": version, "sources": stored}
            values = {"sources": msgspec.json.encode(reports | {self._source: report})}
            await compare_and_set(self._store, self._monitor, "state", expect=expect, values=values)

    def _offer_key(self, partition: int) -> str:
        return key(self._monitor, f"offer:{self._source}:{partition}")
