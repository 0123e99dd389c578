"""`serve`: Redis, the scorer, the webhooks and the API, started in order and stopped in reverse."""

import asyncio
import ipaddress
import logging
import signal
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import msgspec
import uvicorn
import uvloop

from latentwatch.api import Service, create_app
from latentwatch.errors import BadReference, LatentwatchError, Unavailable
from latentwatch.logs import start_logging
from latentwatch.manifest import MANIFEST_FILE, Manifest, check_name, read_manifest
from latentwatch.notify import Notifier
from latentwatch.runtime.child import Child
from latentwatch.runtime.embedded import private_redis
from latentwatch.runtime.settings import Settings
from latentwatch.scorer.job import Job
from latentwatch.store import Store

log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    """Until SIGINT or SIGTERM."""
    start_logging()
    manifests, broken = _open_models(Path(settings.models))
    for number in signal.SIGINT, signal.SIGTERM:
        # uvicorn raises the signal again once it has drained; this turns it into an orderly exit.
        signal.signal(number, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings.host, settings.port))
        url, children = next(iter(settings.secrets("redis")), None), []
        if url is None:
            url, server = stack.enter_context(private_redis(Path(settings.state)))
            children.append(server)
        uvloop.run(_run(settings, url, listener, children, manifests, broken))


async def _run(
    settings: Settings,
    url: str,
    listener: socket.socket,
    children: list[Child],
    manifests: dict[str, Manifest],
    broken: dict[str, str],
) -> None:
    store = Store(url)
    host, port = listener.getsockname()[:2]
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    notifier = Notifier(store, settings, webhooks=settings.secrets("webhook"), monitors=manifests.keys, url=address)
    service = Service(store, manifests, broken, notifier, settings.seconds("max_window_age"))
    for served in service.monitors.values():
        await served.store.forget_scorer()
    await notifier.subscribe()
    job = Job(
        redis=url,
        folders={name: str(Path(settings.models, name)) for name in manifests},
        max_age=settings.seconds("max_window_age"),
        false_alarm_every=settings.false_alarm_every,
        device=settings.device,
    )
    on_loopback = ipaddress.ip_address(host).is_loopback
    if not on_loopback:
        log.warning("there is no authentication: whoever can reach this port can send rows and read verdicts")
    app = create_app(service, on_loopback=on_loopback)
    config = uvicorn.Config(app, lifespan="off", log_config=None, access_log=False, timeout_graceful_shutdown=10)
    log.info("serving %s on http://%s:%d", ", ".join(manifests), f"[{host}]" if ":" in host else host, port)
    with Child(
        "the scorer", [sys.executable, "-P", "-m", "latentwatch.scorer"], stdin=msgspec.json.encode(job)
    ) as scorer:
        # A failure in any of these ends the service, which is better than serving without it.
        await asyncio.gather(
            uvicorn.Server(config).serve([listener]),
            *(child.supervise() for child in (*children, scorer)),
            notifier.run(),
        )


def _open_models(models: Path) -> tuple[dict[str, Manifest], dict[str, str]]:
    """The references that can be served, and why each of the others cannot."""
    manifests, broken = {}, {}
    for folder in sorted(path.parent for path in models.glob(f"*/{MANIFEST_FILE}")):
        try:
            manifest = read_manifest(folder)
            manifest.read_tensor_bytes(folder)
            manifests[check_name(folder.name)] = manifest
        except LatentwatchError as error:
            broken[folder.name] = str(error)
    if not manifests:
        hint = f"there are no monitors in {models}; make one with `latentwatch fit FILE --name NAME`"
        raise BadReference("; ".join(broken.values()) or hint)
    for name, reason in broken.items():
        log.error("%s: %s", name, reason)
    return manifests, broken


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise Unavailable(f"cannot listen on {host}:{port}: {error.strerror}") from None
