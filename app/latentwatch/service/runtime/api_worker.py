"""Run one API worker. `serve` itself is the first. With `--workers`, it runs this module for each of the others."""

import asyncio
import gc
import signal
import socket
import sys
from collections.abc import Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn
import uvloop
from pydantic import TypeAdapter

from latentwatch.core.errors import Unavailable
from latentwatch.core.logs import start_logging
from latentwatch.service.api.auth import PERMISSIONS, Tokens
from latentwatch.service.api.connections import KEEP_ALIVE_SECONDS, ConnectionLimiter, connection_cap
from latentwatch.service.api.monitor_cache import MonitorCache
from latentwatch.service.api.routes.app import create_app
from latentwatch.service.api.service import Service
from latentwatch.service.api.shared_counters import SharedCounters
from latentwatch.service.notify import Notifier
from latentwatch.service.notify.disk_cache import cache_folder
from latentwatch.service.parent_watchdog import end_with_parent
from latentwatch.service.registry.location import open_repository
from latentwatch.service.registry.repository import ModelRepository
from latentwatch.service.runtime.settings import Settings
from latentwatch.service.store import Store

_DRAIN_SECONDS = 10  # Requests in progress get half of the time that `SupervisedProcess` allows for a stop.


@dataclass(frozen=True, slots=True, kw_only=True)
class ApiWorkerConfig:
    """Hold what an API worker needs. `listener` and `counts` are file descriptors that it inherits."""

    settings: Settings
    redis: str
    cluster: bool
    url: str
    listener: int
    counts: int
    worker: int = 0


def read_tokens(settings: Settings) -> Tokens:
    """Read and check the access tokens."""
    return Tokens({permission: settings.secrets(f"{permission}_token") for permission in PERMISSIONS})


def build_service(config: ApiWorkerConfig, store: Store, repository: ModelRepository) -> Service:
    """Make the service of one worker. It does not use Redis until it is started."""
    settings, by_monitor = config.settings, config.settings.by_monitor()
    monitor_cache = MonitorCache(repository, store, by_monitor)
    notifier = Notifier(
        store,
        settings,
        webhooks=settings.secrets("webhook"),
        monitors=lambda: monitor_cache.monitors,
        broken=lambda: monitor_cache.broken,
        url=config.url,
        by_monitor=by_monitor,
        cache=cache_folder(Path(settings.state), settings.redis_url()),
    )
    counters = SharedCounters(config.counts, config.worker)
    return Service(store, monitor_cache, notifier, counters, has_scorers=settings.role == "all")


async def serve_http(config: ApiWorkerConfig, service: Service, stop: asyncio.Event) -> None:
    """Answer requests until `stop` is set. Then close the listener, and finish the requests in progress."""
    app = create_app(service, read_tokens(config.settings), config.settings.public_url)
    limiter = ConnectionLimiter(connection_cap())
    options = uvicorn.Config(
        app,
        http=limiter.protocol,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    server = uvicorn.Server(options)
    gc.freeze()  # Otherwise each full collection walks every imported object while requests wait.

    async def drain_when_asked() -> None:
        await stop.wait()
        server.should_exit = True
        await asyncio.Future()

    serving = server.serve([socket.socket(fileno=config.listener)])
    await until_one_ends(serving, drain_when_asked(), limiter.enforce_deadlines(), service.monitor_cache.follow())


def stop_on_signals() -> asyncio.Event:
    """Return an event that SIGINT or SIGTERM sets.

    While uvicorn serves, it has handlers of its own, and it raises the signal again when it has stopped.
    """
    stop = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def until_one_ends(*work: Coroutine[Any, Any, object]) -> None:
    """Run the coroutines until one ends or fails. Then cancel the others, and raise its error if it has one."""
    tasks = [asyncio.create_task(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        # A Redis error can swallow a cancellation, so cancel again until every task has stopped.
        while [task for task in tasks if task.cancel()]:
            await asyncio.wait(tasks, timeout=5)
    for task in done:
        task.result()


async def _run_worker(config: ApiWorkerConfig) -> None:
    store = Store(config.redis, cluster=config.cluster)
    service = build_service(config, store, open_repository(config.settings.models))
    try:
        await service.start()
    except Unavailable:
        sys.exit(1)  # `serve` starts it again.
    await serve_http(config, service, stop_on_signals())


if __name__ == "__main__":
    start_logging()
    end_with_parent()
    uvloop.run(_run_worker(TypeAdapter(ApiWorkerConfig).validate_json(sys.stdin.buffer.read())))
