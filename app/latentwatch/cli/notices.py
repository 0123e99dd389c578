"""Carry out the commands `notify test` and `silence`."""

import asyncio
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from latentwatch.cli.remote import call
from latentwatch.cli.terminal import say
from latentwatch.core.errors import BadInput
from latentwatch.service.notify.sender import build_receivers, send_test
from latentwatch.service.runtime.settings import read_settings
from latentwatch.service.ui.words import clock


def try_receivers(names: list[str], config: Path | None, webhooks: list[str], url: str, token: str | None) -> bool:
    """Send a test message to the receivers, and return whether all of them accepted it."""
    if config or webhooks:
        settings = read_settings(config, {"webhook": webhooks} if webhooks else {})
        receivers = build_receivers(settings, settings.secrets("webhook"))
        results = asyncio.run(send_test(receivers, names, (settings.public_url or url).rstrip("/")))
    else:
        results = call(url, token, "POST", "/v1/receivers/test", params={"name": names})["receivers"]
    for one in results:
        outcome, style = ("delivered", "green") if one["delivered"] else (f"FAILED: {one['problem']}", "bold red")
        say(f"{one['name']} ({one['type']}): {outcome}", style)
    return all(one["delivered"] for one in results)


def change_silences(
    patterns: list[str], length: str | None, reason: str, url: str, token: str | None, *, end: bool
) -> None:
    """Start or end a silence for each monitor whose name matches one of the patterns."""
    if not patterns:
        raise BadInput("name the monitor, or give '*' for all of them")
    if end == (length is not None):
        raise BadInput("give either --for TIME, like --for 4h, or --end")
    served = [monitor["name"] for monitor in call(url, token, "GET", "/v1/monitors")["monitors"]]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in served):
            raise BadInput(f"no monitor matches {pattern!r}, so nothing was changed")
    for name in served:
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            method, body = ("DELETE", None) if end else ("PUT", {"for": length, "reason": reason})
            _show(name, call(url, token, method, f"/v1/monitors/{name}/silence", json=body)["silence"])


def list_silences(url: str, token: str | None) -> None:
    """Print the silences that are in force."""
    silences = call(url, token, "GET", "/v1/silences")["silences"]
    for name, silence in silences.items():
        _show(name, silence)
    if not silences:
        say("No monitor is silenced.")


def _show(name: str, silence: dict[str, Any] | None) -> None:
    if silence is None:
        say(f"{name} is not silenced.")
    else:
        why = f": {silence['reason']}" if silence["reason"] else "."
        say(f"{name} is silenced until {clock(silence['until'])}{why}")
