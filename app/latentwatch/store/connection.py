"""The connection, the key names and the scripts."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from latentwatch.errors import BadInput, Unavailable

STATE_FORMAT = 1


class Store:
    def __init__(self, url: str) -> None:
        try:
            # No retries: redis-py would resend a script that may already have run.
            pool = BlockingConnectionPool.from_url(
                url,
                retry=Retry(NoBackoff(), 0),
                protocol=2,
                socket_timeout=10,
                socket_connect_timeout=2,
                timeout=5,
            )
        except ValueError:
            raise BadInput("--redis takes a URL like redis://host:6379/0, rediss://... or unix:///path") from None
        self.redis: Any = Redis.from_pool(pool)
        folder = files(__package__) / "lua"
        sources = {file.name.removesuffix(".lua"): file.read_text() for file in folder.iterdir()}
        shared = f"local FORMAT = {STATE_FORMAT}\n{sources.pop('shared')}"
        self._scripts = {name: self.redis.register_script(shared + source) for name, source in sources.items()}

    async def run(self, script: str, monitor: str, keys: str, *arguments: bytes | str | int) -> Any:
        """`keys` names the monitor's keys that the script touches, separated by spaces."""
        with reaching_redis():
            return await self._scripts[script]([key(monitor, name) for name in keys.split()], arguments)

    async def close(self) -> None:
        await self.redis.aclose()


def key(monitor: str, name: str) -> str:
    return f"lw:{{{monitor}}}:{name}"


@contextmanager
def reaching_redis() -> Iterator[None]:
    try:
        yield
    except (RedisError, OSError) as error:
        raise Unavailable(f"Redis is unavailable: {error}") from error
