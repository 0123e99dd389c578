"""The connection, the key names and the scripts."""

import asyncio
import hashlib
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any

from redis import exceptions
from redis.asyncio import RedisCluster

from latentwatch.core.errors import BadInput, DiskFull, RedisFull, RedisRefusal, Unavailable
from latentwatch.service.store.clients import BAD_URL, create_client
from latentwatch.service.store.handshake import RewriteInProgress

log = logging.getLogger(__name__)

STATE_FORMAT = 2

_SCRIPTS_AT_ONCE = 32
_PIPELINE_LENGTH = 200  # other work gets a turn in between
_START_SECONDS = 10
_LOG_SECONDS = 10  # a fail-over is logged at most this often
_LIBRARIES = "shared", "memory"  # the Lua files that are put in front of every script


class Store:
    def __init__(self, url: str, *, cluster: bool = False) -> None:
        """Connects at first use. `is_cluster` tells what `url` leads to."""
        self.redis = create_client(url, cluster=cluster)
        self._script_slots = asyncio.Semaphore(_SCRIPTS_AT_ONCE)
        self._timeouts = 0
        self._logged_at = -math.inf

    async def run(self, script: str, monitor: str, keys: str, *arguments: bytes | str | int) -> Any:
        """`keys` names the monitor's keys that the script touches, separated by spaces."""
        source, digest = _scripts()[script]
        names, timeouts = [key(monitor, name) for name in keys.split()], self._timeouts
        async with self._script_slots:
            if self._timeouts != timeouts:  # or each call in the queue would wait as long again
                raise Unavailable("Redis is unavailable: it does not answer")
            with translate_redis_errors():
                try:
                    try:
                        return await self.redis.evalsha(digest, len(names), *names, *arguments)
                    except exceptions.NoScriptError:
                        return await self.redis.eval(source, len(names), *names, *arguments)
                except exceptions.TimeoutError:
                    self._timeouts += 1
                    await self._reconnect("does not answer")
                    raise
                except (exceptions.ReadOnlyError, exceptions.MasterDownError):
                    await self._reconnect("has become a replica")
                    raise

    async def _reconnect(self, symptom: str) -> None:
        """Drop the open connections. After a fail-over they lead to the old primary, and new ones to the new one."""
        if time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._logged_at = time.monotonic()
            log.warning("the Redis server %s; connecting again, in case it has failed over", symptom)
        if not isinstance(self.redis, RedisCluster):  # a cluster's client finds the new primary by itself
            await self.redis.connection_pool.update_active_connections_for_reconnect()
            await self.redis.connection_pool.disconnect(inuse_connections=False)

    async def read_each(self, monitors: Sequence[str], ask: Callable[[Any, str], object]) -> list[Any]:
        """The replies to the commands that `ask` puts in a pipeline for each monitor."""
        replies = []
        with translate_redis_errors():
            for start in range(0, len(monitors), _PIPELINE_LENGTH):
                pipeline = self.redis.pipeline(transaction=False)
                for monitor in monitors[start : start + _PIPELINE_LENGTH]:
                    ask(pipeline, monitor)
                replies += await pipeline.execute()
        return replies

    async def probe(self, monitors: Iterable[str] = ()) -> float:
        """Write to Redis, and return its time. In a cluster, also write to each node that holds one of `monitors`."""
        if isinstance(self.redis, RedisCluster):
            with translate_redis_errors():
                await self.redis.initialize()
                nodes = {name: self.redis.get_node_from_key(key(name, "probe")) for name in monitors}
            for name in {node and node.name: name for name, node in nodes.items()}.values():
                await self.run("probe", name, "probe")
        return await self.run("probe", "(probe)", "probe") / 1000

    async def close(self) -> None:
        await self.redis.aclose()


async def is_cluster(url: str) -> bool:
    """Gives a server that is still starting some seconds, and refuses one that cannot keep our state."""
    store, deadline = Store(url), time.monotonic() + _START_SECONDS
    try:
        while True:
            try:
                info = await store.redis.info()
                break
            except (RewriteInProgress, exceptions.BusyLoadingError):  # these take as long as the data is large
                await asyncio.sleep(0.1)
                deadline = time.monotonic() + _START_SECONDS
            except exceptions.AuthenticationError:
                raise BadInput("Redis refused the user or the password in `redis`") from None
            except exceptions.NoPermissionError:
                raise BadInput("the user in `redis` may not run INFO") from None
            except (TypeError, ValueError):
                raise BadInput(BAD_URL) from None
            except (exceptions.RedisError, OSError) as error:
                if time.monotonic() > deadline:
                    raise Unavailable(f"Redis is unavailable: {error}") from None
                await asyncio.sleep(0.1)
    finally:
        await store.close()
    if "sentinel_masters" in info:
        raise BadInput("`redis` leads to a Sentinel; write it as redis+sentinel://HOST:26379/NAME_OF_THE_PRIMARY")
    if int(str(info.get("redis_version", 7)).partition(".")[0]) < 7:
        raise BadInput(f"Redis 7 or later is needed, and this is {info['redis_version']}")
    if info.get("maxmemory") and (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
        raise BadInput(f"Redis has maxmemory-policy {policy}, and would drop rows in silence; set it to noeviction")
    return bool(info.get("cluster_enabled"))


def key(monitor: str, name: str) -> str:
    return f"lw:{{{monitor}}}:{name}"


@contextmanager
def translate_redis_errors() -> Iterator[None]:
    try:
        yield
    except exceptions.OutOfMemoryError as error:
        raise RedisFull("Redis is full: it has reached its maxmemory") from error
    except (exceptions.ReadOnlyError, exceptions.MasterDownError) as error:
        raise Unavailable("Redis is unavailable: the server is a replica, and takes no writes") from error
    except (exceptions.ClusterError, exceptions.TryAgainError) as error:  # replies, but ones that report an outage
        raise Unavailable(f"Redis is unavailable: {error}") from error
    except exceptions.ResponseError as error:
        if "MISCONF" in str(error):  # Redis's code for a failed write to its disk
            raise DiskFull("Redis cannot write to its disk, which is full or failing") from error
        raise RedisRefusal(f"Redis is unavailable: {error}") from error
    except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
        raise Unavailable(f"Redis is unavailable: {error}") from error


@cache
def _scripts() -> dict[str, tuple[str, str]]:
    """Each one's source, and the digest that Redis knows it by."""
    sources = {file.name.removesuffix(".lua"): file.read_text() for file in (files(__package__) / "lua").iterdir()}
    shared = f"local FORMAT = {STATE_FORMAT}\n" + "".join(map(sources.pop, _LIBRARIES))
    complete = {name: shared + source for name, source in sources.items()}
    return {
        name: (text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()) for name, text in complete.items()
    }
