"""Carry out `demo`: fit, serve, raise an alarm and resolve it, on the diamonds table that comes with plotnine."""

import os
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from latentwatch.cli.fit import fit_and_save
from latentwatch.cli.send import send_rows
from latentwatch.cli.terminal import say
from latentwatch.core.errors import Unavailable
from latentwatch.service.runtime.embedded_redis import find_server
from latentwatch.service.runtime.harness import LocalReceiver, LocalService

_NAME = "diamonds"
_WINDOW = 256
_REFERENCE_ROWS = 12_000


def run_demo(*, stay: bool) -> None:
    """Run the demo against a real service in a temporary folder. With `stay`, keep serving afterwards."""
    diamonds = load_diamonds()
    find_server()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # The user's settings and proxies must not affect the demo.
    for name in [name for name in os.environ if name.startswith("LATENTWATCH_") or name.lower().endswith("_proxy")]:
        del os.environ[name]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="latentwatch-demo-")))
        _print_heading(f"1. Fit on {_REFERENCE_ROWS:,} real diamonds")
        fit_and_save(diamonds[:_REFERENCE_ROWS], folder / "models", _NAME, window=_WINDOW)

        _print_heading("2. Serve, with a private Redis and a webhook")
        receiver = stack.enter_context(LocalReceiver())
        service = stack.enter_context(LocalService(folder / "models", folder / "state", f"--webhook={receiver.url}"))
        traffic = (diamonds[start : start + _WINDOW] for start in range(_REFERENCE_ROWS, len(diamonds), _WINDOW))

        _print_heading("3. Healthy traffic: diamonds that the reference has not seen")
        for _ in range(5):
            _send_window(service, next(traffic))

        _print_heading("4. An upstream release starts sending prices in cents")
        for _ in range(3):
            window = next(traffic)
            _send_window(service, window.assign(price=window["price"] * 100))
        _show_event(receiver.event(0))
        say("Prometheus would scrape:")
        for line in service.http.get("/metrics").text.splitlines():
            if line.startswith(("latentwatch_alarm{", "latentwatch_drift_score")) or 'feature="price"' in line:
                say(f"  {line}")

        _print_heading("5. The release is rolled back")
        while _send_window(service, next(traffic))["alarm"]:
            pass
        _show_event(receiver.event(1))
        say()
        say("On your own data: latentwatch fit FILE --name NAME && latentwatch serve --webhook URL", "bold")
        if stay:
            say(f"See the incident on the status page: {receiver.event(0)['data']['url']}", "bold")
            say(f"Still serving {service.url} (also /v1/monitors, /metrics and /docs). Ctrl-C stops it.")
            with suppress(KeyboardInterrupt):
                threading.Event().wait()
        else:
            say("With --stay, the demo keeps serving, so that you can see the incident on its status page.")


def load_diamonds() -> pd.DataFrame:
    """Load the diamonds table, and shuffle it because the file is sorted by price."""
    package = find_spec("plotnine")  # Only its data file is needed, so it is not imported.
    if package is None or package.origin is None:
        raise Unavailable("the demo's data comes with the `demo` extra: pip install '.[demo]', or pip install plotnine")
    table = pd.read_csv(Path(package.origin).parent / "data" / "diamonds.csv")
    return table.rename(columns={"x": "length_mm", "y": "width_mm", "z": "height_mm"}).sample(frac=1, random_state=0)


def _print_heading(title: str) -> None:
    say()
    say(title, "bold cyan")


def _send_window(service: LocalService, rows: pd.DataFrame) -> dict[str, Any]:
    send_rows(service.url, _NAME, rows)
    window: dict[str, Any] = service.settled(_NAME)["latest"]
    word, style = (
        ("ALARM", "bold red") if window["alarm"] else ("drift", "yellow") if window["drift"] else ("ok", "green")
    )
    bar = "█" * min(24, 1 + int(window["score"]))
    say(f"  window {window['window']:>2}  score {window['score']:5.1f} {bar:<24} {word}", style)
    return window


def _show_event(event: dict[str, Any]) -> None:
    data = event["data"]
    say(f"The webhook received {event['type']} for incident {data['incident']}:", "bold")
    say(f"  {data['summary']}")
