"""Connect to Redis, name its keys, run the Lua scripts and translate Redis's errors into ours."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import Any

from redis import exceptions
from redis.asyncio import RedisCluster

from latentwatch.core.errors import BadInput, DiskFull, RedisFull, RedisRefusal, Unavailable
from latentwatch.service.store.clients import BAD_URL, create_client
from latentwatch.service.store.handshake import RewriteInProgress

log = logging.getLogger(__name__)

STATE_FORMAT = 2

# These limits were chosen by hand. The first two let other work use Redis and the event loop in between.
_SCRIPTS_AT_ONCE = 32
_PIPELINE_LENGTH = 200
_START_SECONDS = 10  # A server that is starting gets this long to answer.
_LOG_SECONDS = 10  # A fail-over is logged at most this often.
_LIBRARIES = "shared", "memory"  # These Lua files are put in front of every script.


class Store:
    """Hold one process's connections to Redis. It connects at first use. `is_cluster` finds the value of `cluster`."""

    def __init__(self, url: str, *, cluster: bool = False) -> None:
        self.redis = create_client(url, cluster=cluster)
        self._script_slots = asyncio.Semaphore(_SCRIPTS_AT_ONCE)
        self._timeouts = 0
        self._logged_at = -math.inf

    async def run(self, script: str, monitor: str, keys: str, *arguments: bytes | str | int) -> Any:
        """Run a script from the `lua` folder. `keys` names the monitor's keys that it uses, separated by spaces."""
        source, digest = _scripts()[script]
        names, timeouts = [key(monitor, name) for name in keys.split()], self._timeouts
        async with self._script_slots:
            if self._timeouts != timeouts:  # Otherwise each queued call would wait for its own timeout.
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
        if not isinstance(self.redis, RedisCluster):  # A cluster's client finds the new primary by itself.
            await self.redis.connection_pool.update_active_connections_for_reconnect()
            await self.redis.connection_pool.disconnect(inuse_connections=False)

    async def read_each(self, monitors: Sequence[str], add_commands: Callable[[Any, str], object]) -> list[Any]:
        """Return the replies to the commands that `add_commands` puts in a pipeline for each monitor."""
        replies = []
        with translate_redis_errors():
            for start in range(0, len(monitors), _PIPELINE_LENGTH):
                pipeline = self.redis.pipeline(transaction=False)
                for monitor in monitors[start : start + _PIPELINE_LENGTH]:
                    add_commands(pipeline, monitor)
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
        """Close the connections."""
        await self.redis.aclose()


async def is_cluster(url: str) -> bool:
    """Wait for the server to start, and return whether it is a cluster. Refuse a server that could lose state."""
    store, deadline = Store(url), time.monotonic() + _START_SECONDS
    try:
        while True:
            try:
                info = await store.redis.info()
                break
            except (RewriteInProgress, exceptions.BusyLoadingError):  # These take longer with more data.
                await asyncio.sleep(0.1)
                deadline = time.monotonic() + _START_SECONDS
            except exceptions.AuthenticationError:
                raise BadInput("Redis refused the user or the password in `redis`") from None
            except exceptions.NoPermissionError:
                raise BadInput("the user in `redis` may not run INFO; allow that command") from None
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
        raise BadInput(f"Redis has maxmemory-policy {policy}, and would drop rows without notice; set it to noeviction")
    return bool(info.get("cluster_enabled"))


def by_name(reply: Sequence[Any]) -> dict[str, Any]:
    """Turn a script's reply that lists names and values in turn into a dictionary."""
    return {name.decode(): value for name, value in zip(reply[::2], reply[1::2], strict=True)}


def entry_number(entry_id: bytes) -> int:
    """Return the number in the id of a stream entry."""
    return int(entry_id.partition(b"-")[0])


def key(monitor: str, name: str) -> str:
    """Return the name of one of a monitor's keys. The braces keep all of them on one node of a cluster."""
    return f"lw:{{{monitor}}}:{name}"


@contextmanager
def translate_redis_errors() -> Iterator[None]:
    """Raise `Unavailable`, or one of its subclasses, in place of an error from redis-py."""
    try:
        yield
    except exceptions.OutOfMemoryError as error:
        raise RedisFull("Redis is full: it has reached its maxmemory") from error
    except (exceptions.ReadOnlyError, exceptions.MasterDownError) as error:
        raise Unavailable("Redis is unavailable: the server is a replica, and takes no writes") from error
    except (exceptions.ClusterError, exceptions.TryAgainError) as error:  # These replies report an outage.
        raise Unavailable(f"Redis is unavailable: {error}") from error
    except exceptions.ResponseError as error:
        if "MISCONF" in str(error):  # This is Redis's code for a failed write to its disk.
            raise DiskFull("Redis cannot write to its disk, which is full or failing") from error
        raise RedisRefusal(f"Redis is unavailable: {error}") from error
    except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
        raise Unavailable(f"Redis is unavailable: {error}") from error


@cache
def _scripts() -> dict[str, tuple[str, str]]:
    """Return the source of each script, and the digest by which Redis knows it."""
    sources = {file.name.removesuffix(".lua"): file.read_text() for file in (files(__package__) / "lua").iterdir()}
    shared = f"local FORMAT = {STATE_FORMAT}\n" + "".join(map(sources.pop, _LIBRARIES))
    scripts = {name: shared + source for name, source in sources.items()}
    return {name: (text, sha1(text.encode(), usedforsecurity=False).hexdigest()) for name, text in scripts.items()}
