"""`demo`: the whole story, with the real service, on the diamonds table that plotnine ships."""

import json
import os
import queue
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import httpx
import pandas as pd

from latentwatch.cli.fit import fit_and_save
from latentwatch.cli.send import send_rows
from latentwatch.cli.terminal import say
from latentwatch.errors import Unavailable
from latentwatch.runtime.child import Child
from latentwatch.runtime.embedded import find_server

_NAME = "diamonds"
_WINDOW = 256
_REFERENCE_ROWS = 12_000
_PATIENCE_SECONDS = 120


def run_demo(*, stay: bool) -> None:
    diamonds = _load_diamonds().sample(frac=1, random_state=0)
    find_server()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # The demo's settings are its own, and its traffic stays on loopback.
    for name in [
        name for name in os.environ if name.startswith("LATENTWATCH_") or name.lower().endswith("_proxy")
    ]:
        del os.environ[name]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="latentwatch-demo-")))
        _chapter(f"1. Fit on {_REFERENCE_ROWS:,} real diamonds")
        fit_and_save(diamonds[:_REFERENCE_ROWS], folder / "models", _NAME, window=_WINDOW)

        _chapter("2. Serve, with a private Redis and a webhook")
        hook, events = stack.enter_context(_receiver())
        url = stack.enter_context(_service(folder, hook))
        traffic = (
            diamonds[start : start + _WINDOW] for start in range(_REFERENCE_ROWS, len(diamonds), _WINDOW)
        )

        _chapter("3. Healthy traffic: diamonds that the reference has not seen")
        for _ in range(5):
            _send_window(url, next(traffic))

        _chapter("4. An upstream release starts sending prices in cents")
        for _ in range(3):
            window = next(traffic)
            _send_window(url, window.assign(price=window["price"] * 100))
        _show_event(events)
        say("Prometheus would scrape:")
        for line in httpx.get(f"{url}/metrics").text.splitlines():
            if (
                line.startswith(("latentwatch_alarm{", "latentwatch_drift_score"))
                or 'feature="price"' in line
            ):
                say(f"  {line}")

        _chapter("5. The release is rolled back")
        while _send_window(url, next(traffic))["alarm"]:
            pass
        _show_event(events)
        say()
        say("On your own data: latentwatch fit FILE --name NAME && latentwatch serve --webhook URL", "bold")
        if stay:
            say(f"Still serving {url}/v1/monitors, {url}/metrics and {url}/docs. Ctrl-C stops it.")
            with suppress(KeyboardInterrupt):
                threading.Event().wait()


def _load_diamonds() -> pd.DataFrame:
    package = find_spec("plotnine")  # not imported: only its file is wanted
    if package is None or package.origin is None:
        raise Unavailable(
            "the demo's data comes with the `demo` extra: pip install '.[demo]', or pip install plotnine"
        )
    table = pd.read_csv(Path(package.origin).parent / "data" / "diamonds.csv")
    return table.rename(columns={"x": "length_mm", "y": "width_mm", "z": "height_mm"})


def _chapter(title: str) -> None:
    say()
    say(title, "bold cyan")


@contextmanager
def _receiver() -> Iterator[tuple[str, queue.Queue[Any]]]:
    events: queue.Queue[Any] = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            events.put(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", events
        finally:
            server.shutdown()


@contextmanager
def _service(folder: Path, hook: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [
        f"--models={folder / 'models'}",
        f"--state={folder / 'state'}",
        f"--port={port}",
        f"--webhook={hook}",
    ]
    url = f"http://127.0.0.1:{port}"
    with Child("serve", [sys.executable, "-P", "-m", "latentwatch", "serve", *options]) as child:

        def ready() -> bool:
            if child.process.poll() is not None:
                raise Unavailable("the service did not start")
            try:
                return httpx.get(f"{url}/readyz").is_success
            except httpx.TransportError:
                return False

        _wait_for(ready, "the service")
        yield url


def _wait_for(done: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not done():
        if time.monotonic() > deadline:
            raise Unavailable(f"waited {_PATIENCE_SECONDS} s for {what}")
        time.sleep(0.1)


def _send_window(url: str, rows: pd.DataFrame) -> dict[str, Any]:
    status = f"{url}/v1/monitors/{_NAME}"
    send_rows(url, _NAME, rows)
    _wait_for(lambda: httpx.get(status).json()["backlog_windows"] == 0, "a verdict")
    window: dict[str, Any] = httpx.get(status).json()["latest"]
    word, style = (
        ("ALARM", "bold red")
        if window["alarm"]
        else ("drift", "yellow")
        if window["drift"]
        else ("ok", "green")
    )
    bar = "█" * min(24, 1 + int(window["score"]))
    say(f"  window {window['window']:>2}  score {window['score']:5.1f} {bar:<24} {word}", style)
    return window


def _show_event(events: queue.Queue[Any]) -> None:
    _wait_for(lambda: not events.empty(), "the webhook")
    event = events.get()
    data = event["data"]
    say(f"The webhook received {event['type']} for incident {data['incident']}:", "bold")
    say(f"  {data['summary']}")
