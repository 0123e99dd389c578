"""One API worker. `serve` is itself the first; with `--workers`, it starts the others as this module."""

import asyncio
import gc
import signal
import socket
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import uvicorn
import uvloop

from latentwatch.api import Service, create_app
from latentwatch.api.catalogue import Catalogue
from latentwatch.api.connections import KEEP_ALIVE_SECONDS, ConnectionLimiter, connection_cap
from latentwatch.api.counts import Counts
from latentwatch.errors import Unavailable
from latentwatch.lifecycle.shelf import Shelf
from latentwatch.logs import start_logging
from latentwatch.notify import Notifier
from latentwatch.notify.memory import memory_folder
from latentwatch.orphans import end_with_parent
from latentwatch.runtime.settings import Settings
from latentwatch.store import Store

_DRAIN_SECONDS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Post:
    """What an API worker is handed, on standard input."""

    settings: Settings
    redis: str
    cluster: bool
    url: str
    listener: int  # this and `counts` are file descriptors
    counts: int
    worker: int = 0


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `stop_on_signals` has them


def build_service(post: Post, store: Store, shelf: Shelf) -> Service:
    settings, max_age = post.settings, post.settings.seconds("max_window_age")
    catalogue = Catalogue(shelf, store, max_age)
    notifier = Notifier(
        store,
        settings,
        webhooks=settings.secrets("webhook"),
        monitors=lambda: catalogue.monitors,
        broken=lambda: catalogue.broken,
        url=post.url,
        max_age=max_age,
        memory=memory_folder(Path(settings.state), settings.secrets("redis")),
    )
    return Service(store, catalogue, notifier, Counts(post.counts, post.worker), max_age, scores=settings.role == "all")


async def answer(post: Post, service: Service, stop: asyncio.Event) -> None:
    """Until `stop` is set, which closes the listener, and the requests in hand are answered."""
    app = create_app(service, post.settings.tokens(), post.settings.public_url)
    limiter = ConnectionLimiter(connection_cap())
    server = _Server(
        uvicorn.Config(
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
    )

    gc.freeze()  # or a full collection would walk all that was imported, while requests wait

    async def drain_when_asked() -> None:
        await stop.wait()
        server.should_exit = True
        await asyncio.Future()

    await until_one_ends(
        server.serve([socket.socket(fileno=post.listener)]),
        drain_when_asked(),
        limiter.enforce_deadlines(),
        service.catalogue.follow(),
    )


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def until_one_ends(*work: Coroutine[Any, Any, object]) -> None:
    """Until one of these ends or fails. To go on without it would be to fail quietly."""
    tasks = [asyncio.create_task(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        while [task for task in tasks if task.cancel()]:  # again, if a failing call to Redis swallowed it
            await asyncio.wait(tasks, timeout=5)
    for task in done:
        task.result()


async def _work(post: Post) -> None:
    service = build_service(post, Store(post.redis, cluster=post.cluster), Shelf(Path(post.settings.models)))
    try:
        await service.start()
    except Unavailable:
        sys.exit(1)  # and be started again
    await answer(post, service, stop_on_signals())


if __name__ == "__main__":
    start_logging()
    end_with_parent()
    uvloop.run(_work(msgspec.json.decode(sys.stdin.buffer.read(), type=Post)))
