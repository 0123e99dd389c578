"""The connection, the key names and the scripts."""

import asyncio
import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from latentwatch.errors import BadInput, RedisFull, Unavailable

STATE_FORMAT = 1

_TIMEOUT_SECONDS = 5
_SCRIPTS_AT_ONCE = 32
_PIPELINE_LENGTH = 200  # other work gets a turn in between
_START_SECONDS = 10
_BAD_URL = "`redis` takes a URL like redis://:PASSWORD@host:6379/0, rediss://... or unix:///path"


class Store:
    def __init__(self, url: str, *, cluster: bool = False) -> None:
        """Connects at first use. `is_cluster` tells what `url` leads to."""
        options: dict[str, Any] = {
            "retry": Retry(NoBackoff(), 0),  # redis-py would resend a script that may already have run
            "protocol": 2,
            "socket_timeout": _TIMEOUT_SECONDS,
            "socket_connect_timeout": _TIMEOUT_SECONDS,
        }
        try:
            self.redis: Any = (
                RedisCluster.from_url(url, max_connections=1024, require_full_coverage=False, **options)
                if cluster
                else Redis.from_pool(BlockingConnectionPool.from_url(url, timeout=_TIMEOUT_SECONDS, **options))
            )
        except (ValueError, TypeError, exceptions.RedisClusterException):
            raise BadInput(_BAD_URL) from None
        self._turns = asyncio.Semaphore(_SCRIPTS_AT_ONCE)
        self._timeouts = 0

    async def run(self, script: str, monitor: str, keys: str, *arguments: bytes | str | int) -> Any:
        """`keys` names the monitor's keys that the script touches, separated by spaces."""
        source, digest = _scripts()[script]
        names, timeouts = [key(monitor, name) for name in keys.split()], self._timeouts
        async with self._turns:
            if self._timeouts != timeouts:  # or each call in the queue would wait as long again
                raise Unavailable("Redis is unavailable: it does not answer")
            with reaching_redis():
                try:
                    return await self.redis.evalsha(digest, len(names), *names, *arguments)
                except exceptions.NoScriptError:
                    return await self.redis.eval(source, len(names), *names, *arguments)
                except exceptions.TimeoutError:
                    self._timeouts += 1
                    raise

    async def read_each(self, monitors: Sequence[str], ask: Callable[[Any, str], object]) -> list[Any]:
        """The replies to the commands that `ask` puts in a pipeline for each monitor."""
        replies = []
        with reaching_redis():
            for start in range(0, len(monitors), _PIPELINE_LENGTH):
                pipeline = self.redis.pipeline(transaction=False)
                for monitor in monitors[start : start + _PIPELINE_LENGTH]:
                    ask(pipeline, monitor)
                replies += await pipeline.execute()
        return replies

    async def probe(self) -> float:
        """Redis's own time. It fails unless Redis takes a write."""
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
            except exceptions.AuthenticationError:
                raise BadInput("Redis refused the user or the password in `redis`") from None
            except exceptions.NoPermissionError:
                raise BadInput("the user in `redis` may not run INFO") from None
            except (TypeError, ValueError):
                raise BadInput(_BAD_URL) from None
            except (exceptions.RedisError, OSError) as error:
                if time.monotonic() > deadline:
                    raise Unavailable(f"Redis is unavailable: {error}") from None
                await asyncio.sleep(0.1)
    finally:
        await store.close()
    if int(str(info.get("redis_version", 7)).partition(".")[0]) < 7:
        raise BadInput(f"Redis 7 or later is needed, and this is {info['redis_version']}")
    if info.get("maxmemory") and (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
        raise BadInput(f"Redis has maxmemory-policy {policy}, and would drop rows in silence; set it to noeviction")
    return bool(info.get("cluster_enabled"))


def key(monitor: str, name: str) -> str:
    return f"lw:{{{monitor}}}:{name}"


@contextmanager
def reaching_redis() -> Iterator[None]:
    try:
        yield
    except exceptions.OutOfMemoryError as error:
        raise RedisFull("Redis is full: it has reached its maxmemory") from error
    except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
        raise Unavailable(f"Redis is unavailable: {error}") from error


@cache
def _scripts() -> dict[str, tuple[str, str]]:
    """Each one's source, and the digest that Redis knows it by."""
    sources = {file.name.removesuffix(".lua"): file.read_text() for file in (files(__package__) / "lua").iterdir()}
    shared = f"local FORMAT = {STATE_FORMAT}\n{sources.pop('shared')}"
    whole = {name: shared + source for name, source in sources.items()}
    return {
        name: (text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()) for name, text in whole.items()
    }
