"""Start Redis, the reconciler, the API, the notifier and the scorers in order, and stop them in reverse order."""

import asyncio
import ipaddress
import logging
import os
import shlex
import signal
import socket
import sys
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import uvloop
from pydantic import TypeAdapter

from latentwatch.core.errors import BadInput, RedisFull, Unavailable
from latentwatch.core.logs import start_logging
from latentwatch.service.api.shared_counters import counters_file
from latentwatch.service.registry.jobs import DeploymentJob
from latentwatch.service.registry.location import open_repository
from latentwatch.service.registry.reconciler import Reconciler
from latentwatch.service.runtime import api_worker
from latentwatch.service.runtime.api_worker import ApiWorkerConfig, until_one_ends
from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.runtime.settings import Settings
from latentwatch.service.runtime.source_worker import SourceWorkerConfig
from latentwatch.service.runtime.supervisor import SupervisedProcess
from latentwatch.service.scorer.config import ScorerConfig
from latentwatch.service.sources.settings import check_usable
from latentwatch.service.store import Store
from latentwatch.service.store.connection import is_cluster

log = logging.getLogger(__name__)

_NAMES_LOGGED = 10

_Task = Callable[[], Coroutine[Any, Any, object]]


def serve(settings: Settings) -> None:
    """Run the service until SIGINT or SIGTERM."""
    start_logging()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # In the children, torch's threads already fill the cores.
    url = settings.redis_url()
    if url is None and settings.role != "all":
        raise BadInput(f"--role {settings.role} needs --redis, the server that it shares with the other role")
    if url is not None and settings.redis_memory is not None:
        raise BadInput("--redis-memory is for the private Redis; set maxmemory on the server that --redis names")
    if settings.role != "scorer":
        check_usable(settings.sources)
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: sys.exit(0))  # The event loop replaces these handlers later.
    with ExitStack() as stack:
        listener = None if settings.role == "scorer" else stack.enter_context(_listen(settings))
        tasks: list[_Task] = []
        if url is None:
            url, server = stack.enter_context(private_redis(Path(settings.state), settings.redis_bytes()))
            tasks += server.supervise, server.erase_regularly
        uvloop.run(_Replica(settings, url, listener, tasks).run())


class _Replica:
    """Run the parts of the service that the `role` setting asks for."""

    def __init__(self, settings: Settings, url: str, listener: socket.socket | None, tasks: list[_Task]) -> None:
        self._settings, self._url, self._listener = settings, url, listener
        self._repository, self._stack = open_repository(settings.models), ExitStack()
        self._tasks = tasks

    async def run(self) -> None:
        cluster = await is_cluster(self._url)
        store, stop = Store(self._url, cluster=cluster), api_worker.stop_on_signals()
        try:
            with self._stack:
                api_config = self._api_config(cluster)
                service = api_config and api_worker.build_service(api_config, store, self._repository)
                if self._settings.role != "api":
                    await until_one_ends(self._start_reconciler(store, cluster), stop.wait())
                if api_config and service:
                    await service.start()
                    with suppress(RedisFull):  # Redis may stay full until our scorers have started.
                        await service.notifier.subscribe()
                    self._tasks.append(service.notifier.run)
                    self._tasks.append(partial(api_worker.serve_http, api_config, service, stop))
                    for worker in range(1, self._settings.workers):
                        config, files = replace(api_config, worker=worker), (api_config.listener, api_config.counts)
                        self._start("an API worker", "runtime.api_worker", config, stop, files)
                    if self._settings.sources:
                        sources = SourceWorkerConfig(settings=self._settings, redis=self._url, cluster=cluster)
                        self._start("the reader of the sources", "runtime.source_worker", sources, stop)
                    log.info("listening on %s, with %s", api_config.url, self._summary(list(service.monitors)))
                else:
                    self._tasks.append(stop.wait)
                    log.info("scoring %s", self._summary(list(self._repository.scan())))
                if self._settings.role != "api":
                    for _ in range(self._settings.workers):
                        self._start("a scorer", "scorer", self._scorer_config(cluster), stop)
                await until_one_ends(*(task() for task in self._tasks))
        finally:
            await store.close()

    def _api_config(self, cluster: bool) -> ApiWorkerConfig | None:
        if self._listener is None:
            return None
        host, port = self._listener.getsockname()[:2]
        return ApiWorkerConfig(
            settings=self._settings,
            redis=self._url,
            cluster=cluster,
            url=f"http://{f'[{host}]' if ':' in host else host}:{port}",
            listener=self._listener.detach(),
            counts=self._stack.enter_context(counters_file(self._settings.workers)).fileno(),
        )

    def _scorer_config(self, cluster: bool) -> ScorerConfig:
        settings = self._settings
        return ScorerConfig(
            redis=self._url,
            cluster=cluster,
            models=settings.models,
            settings=settings.by_monitor(),
            lease=settings.seconds("lease"),
            device=settings.device,
            worker_count=settings.workers,
        )

    async def _start_reconciler(self, store: Store, cluster: bool) -> None:
        settings, device = self._settings, self._settings.device
        new_job = partial(DeploymentJob, models=settings.models, redis=self._url, cluster=cluster, device=device)
        reconciler = Reconciler(self._repository, store, new_job, settings.seconds("lease"))
        self._stack.callback(reconciler.stop)
        self._tasks.append(reconciler.run)
        with suppress(RedisFull):
            await reconciler.catch_up()

    def _start(self, name: str, module: str, config: object, stop: asyncio.Event, files: tuple[int, ...] = ()) -> None:
        """Run a module as a child process that inherits `files`, and gets `config` on its standard input."""
        command = [sys.executable, "-P", "-m", f"latentwatch.service.{module}"]
        stdin = TypeAdapter(type(config)).dump_json(config, exclude_unset=True)
        child = SupervisedProcess(name, command, stdin=stdin, keep_fds=files)
        self._stack.enter_context(child)

        async def supervise() -> None:
            await until_one_ends(child.supervise(), stop.wait())
            child.process.terminate()  # All children then finish their work at the same time.
            await asyncio.Future()

        self._tasks.append(supervise)

    def _summary(self, names: list[str]) -> str:
        if not names:
            models = shlex.quote(self._settings.models)
            return f"no monitor yet (`latentwatch fit FILE --name NAME --models {models}` adds one)"
        return ", ".join(names) if len(names) <= _NAMES_LOGGED else f"{len(names):,} monitors"


def _listen(settings: Settings) -> socket.socket:
    """Open the API's socket. Refuse an address that other machines can reach, unless there are tokens."""
    host, port = settings.host, settings.port
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        address = socket.getaddrinfo(host or None, port, family, socket.SOCK_STREAM, flags=socket.AI_PASSIVE)[0][4]
        if not api_worker.read_tokens(settings) and not ipaddress.ip_address(address[0]).is_loopback:
            raise BadInput(
                f"others can reach {address[0]}, so it needs tokens: set --ingest-token, --read-token or --admin-token"
            )
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise Unavailable(f"cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}") from None
