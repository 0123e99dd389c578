"""Polling many monitors, without those on a cluster's node that is down."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from redis.asyncio import RedisCluster
from redis.exceptions import SlotNotCoveredError

from latentwatch.core.errors import Unavailable
from latentwatch.service.store.connection import Store, key, translate_redis_errors
from latentwatch.service.store.state import PollState, read_states

log = logging.getLogger(__name__)

_PROBE_SECONDS = 0.5

_Found = TypeVar("_Found")
_View = TypeVar("_View", bound=PollState)
_Read = Callable[[Sequence[str]], Awaitable[dict[str, _Found]]]


class ClusterPoller:
    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis
        self._probes: dict[str, asyncio.Task[bool]] = {}  # of the nodes that are down, since one may take seconds

    async def states(self, monitors: Sequence[str], view: type[_View]) -> dict[str, _View]:
        return await self.poll(monitors, lambda some: read_states(self._store, some, view))

    async def poll(self, monitors: Sequence[str], read: _Read[_Found]) -> dict[str, _Found]:
        """What `read` gives for the monitors that can be reached."""
        if not isinstance(self._redis, RedisCluster):
            return await read(monitors)
        found: dict[str, _Found] = {}
        for node, names in (await self._by_node(monitors)).items():
            if (probe := self._probes.get(node)) and not probe.done():
                continue
            if probe is None or probe.result():
                try:
                    found |= await read(names)
                    self._probes.pop(node, None)
                    continue
                except Unavailable as error:
                    log.error("the monitors on Redis node %s have to wait: %s", node, error)
            self._probes[node] = asyncio.create_task(_answers(read, names[0]))
        return found

    async def _by_node(self, monitors: Sequence[str]) -> dict[str, list[str]]:
        with translate_redis_errors():
            await self._redis.initialize()
        nodes = defaultdict(list)
        for monitor in monitors:
            try:
                nodes[self._redis.get_node_from_key(key(monitor, "state")).name].append(monitor)
            except SlotNotCoveredError:
                nodes["(none)"].append(monitor)
        return nodes


async def _answers(read: _Read[_Found], monitor: str) -> bool:
    await asyncio.sleep(_PROBE_SECONDS)
    with suppress(Unavailable):
        await read([monitor])
        return True
    return False
