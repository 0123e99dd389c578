"""Check each new connection before it is used, so that no write is lost to a torn append-only file.

A server that is killed while it writes can leave half a transaction in its append-only file. At its next start it cuts
off the incomplete command, but leaves the transaction open (https://github.com/valkey-io/valkey/pull/4342). Later
writes then join that transaction, and are lost or mixed with it at the start after that. No reply shows whether this
has happened, so we use a server only after it has rewritten the file since it started. A restart closes every
connection, so no write can avoid this check.
"""

import asyncio
import logging
import math
import time
from contextlib import suppress
from typing import Any

from redis import exceptions
from redis.asyncio.connection import AbstractConnection

log = logging.getLogger(__name__)

_WAIT_SECONDS = 2  # This is less than a call's timeout. A longer rewrite shows as an outage.
_RETRY_SECONDS = 5  # A process waits this long between its requests for a rewrite, as each one forks the server.


class RewriteInProgress(exceptions.ConnectionError):
    """Report that Redis is rewriting its append-only file for the first time since it started."""


class Handshake:
    """Make the check for every connection of one client."""

    def __init__(self) -> None:
        self._asked_at: dict[str, float] = {}  # The keys are the run ids of servers.
        self._unprotected: set[str] = set()  # These servers do not allow us to ask for a rewrite.

    async def connect(self, connection: AbstractConnection) -> None:
        """Log in, and raise unless writes to this server will survive its next restart."""
        await connection.on_connect()
        deadline = time.monotonic() + _WAIT_SECONDS
        while _may_be_torn(info := await _read_info(connection)) and info["run_id"] not in self._unprotected:
            if await _refuses_torn_files(connection):
                return
            running = "1" in (info["aof_rewrite_in_progress"], info["aof_rewrite_scheduled"])
            if not running and time.monotonic() - self._asked_at.get(info["run_id"], -math.inf) > _RETRY_SECONDS:
                await self._ask_for_rewrite(connection, info["run_id"])
            elif not running and info["aof_last_bgrewrite_status"] != "ok":
                raise exceptions.ResponseError("MISCONF Redis cannot rewrite its append-only file on its disk")
            elif time.monotonic() > deadline:
                raise RewriteInProgress("it is rewriting its append-only file after a start")
            else:
                await asyncio.sleep(0.02)

    async def _ask_for_rewrite(self, connection: AbstractConnection, run_id: str) -> None:
        self._asked_at[run_id] = time.monotonic()
        try:
            await _call(connection, "BGREWRITEAOF")
            log.info("Redis is rewriting its append-only file, in case a crash left half a transaction in it")
        except exceptions.ResponseError as error:  # INFO will show if one is running already or has failed.
            if isinstance(error, exceptions.NoPermissionError) or "unknown command" in str(error):
                self._unprotected.add(run_id)
                log.warning(
                    "Redis does not allow BGREWRITEAOF, so rows can be lost if a crash has torn its append-only file; "
                    "allow that command, or set aof-load-truncated to no"
                )


def _may_be_torn(info: dict[str, str]) -> bool:
    if info.get("aof_enabled") != "1" or "aof_rewrites" not in info:  # Redis 6 lacks it, and is refused later.
        return False
    if info["aof_last_rewrite_time_sec"] == "-1":
        return True
    ended = int(info["aof_rewrites"]) - int(info["aof_rewrite_in_progress"])
    return info["aof_last_bgrewrite_status"] != "ok" and ended <= int(info["aof_rewrites_consecutive_failures"])


async def _refuses_torn_files(connection: AbstractConnection) -> bool:
    """Tell whether the server would not have started on a torn file. The private Redis is set up like that."""
    with suppress(exceptions.ResponseError):
        return bool(await _call(connection, "CONFIG", "GET", "aof-load-truncated") == [b"aof-load-truncated", b"no"])
    return False


async def _read_info(connection: AbstractConnection) -> dict[str, str]:
    lines = (await _call(connection, "INFO")).decode(errors="replace").splitlines()
    info = dict(line.split(":", 1) for line in lines if ":" in line)
    if info.get("loading") == "1":
        raise exceptions.BusyLoadingError("it is loading its data")
    return info


async def _call(connection: AbstractConnection, *command: str) -> Any:
    await connection.send_command(*command, check_health=False)
    return await connection.read_response()
