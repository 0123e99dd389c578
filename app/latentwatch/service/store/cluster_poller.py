"""Poll many monitors at once, and skip those whose cluster node is down."""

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
from latentwatch.service.store.state import PollState
from latentwatch.service.store.state_hash import read_states

log = logging.getLogger(__name__)

_PROBE_SECONDS = 0.5  # It was chosen by hand, so that a node's return is noticed within a second.

_Found = TypeVar("_Found")
_View = TypeVar("_View", bound=PollState)
_Read = Callable[[Sequence[str]], Awaitable[dict[str, _Found]]]


class ClusterPoller:
    """Read each node of a cluster by itself, so that a node that is down does not delay the others."""

    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis
        self._probes: dict[str, asyncio.Task[bool]] = {}  # A node that is down is probed in the background.

    async def states(self, monitors: Sequence[str], view: type[_View]) -> dict[str, _View]:
        """Return the state of each monitor that can be reached, with the fields that `view` has."""
        return await self.poll(monitors, lambda names: read_states(self._store, names, view))

    async def poll(self, monitors: Sequence[str], read: _Read[_Found]) -> dict[str, _Found]:
        """Return what `read` gives for the monitors that can be reached."""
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
            self._probes[node] = asyncio.create_task(_is_reachable(read, names[0]))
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


async def _is_reachable(read: _Read[_Found], monitor: str) -> bool:
    await asyncio.sleep(_PROBE_SECONDS)
    with suppress(Unavailable):
        await read([monitor])
        return True
    return False
