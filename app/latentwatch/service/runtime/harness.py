"""Run a real service and a webhook receiver on loopback, for the demo, the benchmarks and the tests."""

import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

import httpx

from latentwatch.core.errors import Unavailable
from latentwatch.service.runtime.supervisor import SupervisedProcess

_PATIENCE_SECONDS = 300  # It is long because, on a busy machine, a fit gets only a small share of a core.

_reserved: list[socket.socket] = []


def free_port() -> int:
    """Return a free port. On Linux it stays bound, so that no other process gets it, but a server can still use it."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("127.0.0.1", 0))
        if sys.platform == "linux":
            _reserved.append(probe.dup())
        return int(probe.getsockname()[1])


def wait_for(done: Callable[[], object], what: str, seconds: float = _PATIENCE_SECONDS) -> None:
    """Wait until `done` returns a true value. After `seconds`, raise an error that names `what` was awaited."""
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            raise Unavailable(f"waited {seconds:g} s for {what}")
        time.sleep(0.05)


def children_of(pid: int) -> dict[int, str]:
    """Return the command line of each child of a process, by process id."""
    listing = subprocess.check_output(["ps", "-Aww", "-o", "pid=,ppid=,args="], text=True)
    rows = (line.split(None, 2) for line in listing.splitlines())
    return {int(child): command for child, parent, command in rows if int(parent) == pid}


class LocalService:
    """Run `latentwatch serve` as a child process. Entering the context waits until the service is ready."""

    def __init__(self, models: Path, state: Path, *options: str) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        settings = f"--models={models}", f"--state={state}", f"--port={port}", *options
        self.child = SupervisedProcess("serve", [sys.executable, "-P", "-m", "latentwatch", "serve", *settings])

    def __enter__(self) -> Self:
        self.child.__enter__()
        self.http = httpx.Client(base_url=self.url, timeout=_PATIENCE_SECONDS, trust_env=False)
        try:
            wait_for(self.is_ready, "the service")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()
        self.child.__exit__()

    def is_ready(self) -> bool:
        """Return whether /readyz succeeds. Raise `Unavailable` if the service has stopped."""
        if self.child.process.poll() is not None:
            raise Unavailable("the service has stopped")
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def pids(self, word: str = "") -> list[int]:
        """Return the ids of the service's child processes whose command line contains `word`."""
        return [pid for pid, command in children_of(self.child.process.pid).items() if word in command]

    def get(self, monitor: str, route: str = "") -> Any:
        """Return the JSON of a monitor's status, or of one of its other routes."""
        return self.http.get(f"/v1/monitors/{monitor}{route}").raise_for_status().json()

    def settled(self, monitor: str) -> Any:
        """Wait until every closed window has its verdict, and return the monitor's status."""
        wait_for(lambda: self.get(monitor)["backlog_windows"] == 0, "a verdict")
        return self.get(monitor)


class LocalReceiver:
    """Receive webhooks, and answer each with `status` after `delay` seconds.

    `attempts` lists the webhook-id of every request. `events` lists the bodies of those that were answered with a
    success.
    """

    def __init__(self) -> None:
        self.status = 204
        self.delay = 0.0
        self.events: list[Any] = []
        self.attempts: list[str] = []
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def handle(self) -> None:
                with suppress(OSError, ValueError):  # The sender may be cut off at any point.
                    super().handle()

            def do_POST(self) -> None:
                event = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))))
                status = receiver.status
                receiver.attempts.append(self.headers["webhook-id"])
                if status < 300:
                    receiver.events.append(event)
                time.sleep(receiver.delay)
                self.send_response_only(status)
                self.end_headers()

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def event(self, position: int) -> Any:
        """Wait for the event at this position, and return it."""
        wait_for(lambda: len(self.events) > position, "the webhook")
        return self.events[position]
