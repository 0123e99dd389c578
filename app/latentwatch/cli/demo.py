"""Carry out `demo`: a slow drift is a warning, and then a break in one slice pages. The data is plotnine's diamonds."""

import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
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
_HEALTHY_WINDOWS = 4
_DRIFT_PER_WINDOW = 0.06  # This is about 3% of the column's standard deviation, so that no window shows a step.
_STYLES = {"critical": "bold red", "warning": "yellow"}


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
        fit_and_save(diamonds[:_REFERENCE_ROWS], folder / "models", _NAME, window=_WINDOW, flow="whiten")

        _print_heading("2. Serve, with a private Redis and a webhook")
        receiver = stack.enter_context(LocalReceiver())
        service = stack.enter_context(LocalService(folder / "models", folder / "state", f"--webhook={receiver.url}"))
        traffic: Iterator[pd.DataFrame]
        traffic = (diamonds[start : start + _WINDOW] for start in range(_REFERENCE_ROWS, len(diamonds), _WINDOW))

        _print_heading("3. Healthy traffic: diamonds that the reference has not seen")
        _send_windows(service, islice(traffic, _HEALTHY_WINDOWS))

        _print_heading("4. Fashion changes, and the top facet (`table`) slowly widens")
        traffic = (_with_drift(window, age) for age, window in enumerate(traffic, 1))
        _send_windows(service, traffic, until=["warning"])
        _show_event(receiver.event(0), "It is gradual, so it is a warning and wakes nobody.")

        _print_heading("5. A release takes 40% off the prices of one cut, which is 9% of the rows")
        _send_windows(service, map(_with_break, traffic), until=["critical", "warning"])
        _show_event(paged := receiver.event(1), "It is sudden, so it is critical and pages.")

        _print_heading("6. The release is rolled back")
        _send_windows(service, traffic, until=["warning"])
        _show_event(receiver.event(2), "The page resolves by itself. The warning stays open.")
        say()
        say("On your own data: latentwatch fit FILE --name NAME && latentwatch serve --webhook URL", "bold")
        if stay:
            say(f"See the incident on the status page: {paged['data']['url']}", "bold")
            say(f"Still serving {service.url} (also /v1/monitors, /metrics and /docs). Ctrl-C stops it.")
            with suppress(KeyboardInterrupt):
                threading.Event().wait()
        else:
            say("With --stay, the demo keeps serving, so that you can see the incidents on its status page.")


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


def _with_drift(rows: pd.DataFrame, age: int) -> pd.DataFrame:
    """Widen the tables, which are mostly whole percentages, by a little more in each window."""
    return rows.assign(table=rows["table"] + np.random.default_rng(age).poisson(_DRIFT_PER_WINDOW * age, len(rows)))


def _with_break(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(price=rows["price"].mask(rows["cut"] == "Good", rows["price"] * 0.6))


def _send_windows(service: LocalService, windows: Iterator[pd.DataFrame], until: list[str] | None = None) -> None:
    """Send windows and print their scores, until there are no more or the open incidents have these severities."""
    for rows in windows:
        send_rows(service.url, _NAME, rows)
        status = service.settled(_NAME)
        window, severities = status["latest"], [incident["severity"] for incident in status["incidents"]]
        bar, state = "█" * min(24, 1 + int(window["score"])), " + ".join(severities) or "ok"
        style = _STYLES[severities[0]] if severities else "green"
        say(f"  window {window['window']:>2}  score {window['score']:5.1f} {bar:<24} {state}", style)
        if severities == until:
            return
    if until is not None:
        raise Unavailable("the demo's traffic ended before the incident that it should cause")


def _show_event(event: dict[str, Any], meaning: str) -> None:
    data = event["data"]
    say(f"The webhook received {event['type']} ({data['severity']}):", "bold")
    say(f"  {data['summary']}", _STYLES[data["severity"]])
    say(meaning)
