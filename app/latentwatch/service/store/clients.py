"""Make a redis-py client for a single server, a cluster or a primary that Sentinels watch."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel, SentinelConnectionPool
from redis.backoff import NoBackoff

from latentwatch.core.errors import BadInput
from latentwatch.service.store.handshake import Handshake

log = logging.getLogger(__name__)

BAD_URL = (
    "`redis` takes a URL like redis://:PASSWORD@host:6379/0, rediss://..., unix:///path "
    "or redis+sentinel://:PASSWORD@host1:26379,host2:26379/NAME/0"
)

_TIMEOUT_SECONDS = 5  # The times here were chosen by hand. Shorter ones notice a fail-over sooner, but cost more.
_SENTINEL_TIMEOUT_SECONDS = 1  # It is short, so that there is time to ask the next Sentinel.
_SENTINEL_POLL_SECONDS = 0.25
_SENTINEL_PORT = 26379
_READ_BYTES = 1 << 20  # A scorer reads megabytes of rows at once, and each read of the socket has a cost of its own.


def create_client(url: str, *, cluster: bool) -> Any:
    """Return a client that connects at its first use."""
    options: dict[str, Any] = {
        "retry": Retry(NoBackoff(), 0),  # A retry would send again a script that may already have run.
        "protocol": 2,
        "socket_timeout": _TIMEOUT_SECONDS,
        "socket_connect_timeout": _TIMEOUT_SECONDS,
    }
    handshake = {"redis_connect_func": Handshake().connect}
    try:
        if cluster:
            # The URL's host must stay known, because it may be the only address that outlives a move of every node.
            client = RedisCluster.from_url(
                url, max_connections=1024, require_full_coverage=False, dynamic_startup_nodes=False, **options
            )
            client.nodes_manager.connection_kwargs.update(handshake)  # Its constructor does not take this option.
            return client
        options |= handshake | {"timeout": _TIMEOUT_SECONDS, "socket_read_size": _READ_BYTES}
        if urlsplit(url).scheme.endswith("+sentinel"):
            return Redis.from_pool(_sentinel_pool(url, options))
        return Redis.from_pool(BlockingConnectionPool.from_url(url, **options))
    except (ValueError, TypeError, exceptions.RedisClusterException):
        raise BadInput(BAD_URL) from None


class _SentinelPool(SentinelConnectionPool, BlockingConnectionPool):  # type: ignore[misc]
    """Keep asking the Sentinels for the primary. A replaced one accepts writes for a while, and then loses them."""

    _asked_at = 0.0
    _asking: asyncio.Task[None] | None = None

    async def get_connection(self, *arguments: Any, **options: Any) -> Any:
        is_due = time.monotonic() - self._asked_at > _SENTINEL_POLL_SECONDS
        if is_due and self.master_address and (self._asking is None or self._asking.done()):
            self._asking = asyncio.create_task(self._ask_again())
        return await super().get_connection(*arguments, **options)

    async def _ask_again(self) -> None:
        with suppress(exceptions.RedisError):  # The primary may be up while the Sentinels are down.
            await self.get_master_address()

    async def get_master_address(self) -> Any:
        known, self._asked_at = self.master_address, time.monotonic()
        try:
            address = await super().get_master_address()
        except MasterNotFoundError:  # Its message lists each Sentinel's options, which include the password.
            raise MasterNotFoundError(
                f"no Sentinel names a working primary for {self.service_name!r}; "
                "they may be down or electing one, or need another name or sentinel_password"
            ) from None
        if known and address != known:
            log.warning("Redis has failed over from %s:%s to %s:%s", *known, *address)
        return address

    async def aclose(self) -> None:
        if self._asking:
            await self._asking
        await super().aclose()
        await self.sentinel_manager.aclose()


def _sentinel_pool(url: str, options: dict[str, Any]) -> _SentinelPool:
    """Read `redis[s]+sentinel://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...]/NAME[/DB][?OPTIONS]`."""
    scheme, _, rest = url.partition("+sentinel://")
    authority, _, rest = rest.partition("/")
    login, _, hosts = authority.rpartition("@")
    path, _, query = rest.partition("?")
    name, _, database = path.partition("/")
    urls = [urlsplit(f"//{host}") for host in hosts.split(",")]
    addresses = [(one.hostname, one.port or _SENTINEL_PORT) for one in urls]
    if not name or not all(host for host, _ in addresses):
        raise ValueError
    given: dict[str, Any] = dict(parse_url(f"{scheme}://{login}@/{int(database or 0)}?{query}"))
    given["ssl"] = given.pop("connection_class", None) is not None
    for_sentinels = {option: value for option, value in given.items() if option.startswith("ssl")}
    for_sentinels |= {option: given.pop(f"sentinel_{option}", None) for option in ("username", "password")}
    for_sentinels |= dict.fromkeys(["socket_timeout", "socket_connect_timeout"], _SENTINEL_TIMEOUT_SECONDS)
    sentinels = Sentinel(addresses, sentinel_kwargs=for_sentinels | {"protocol": 2})  # type: ignore[arg-type]
    return _SentinelPool(unquote(name), sentinels, **options | given)
