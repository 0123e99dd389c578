"""Carry out the commands `notify test` and `silence`."""

import asyncio
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from latentwatch.cli.remote import call
from latentwatch.cli.terminal import say
from latentwatch.core.errors import BadInput, LatentwatchError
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
    patterns: list[str], columns: list[str], length: str | None, reason: str, url: str, token: str | None, *, end: bool
) -> None:
    """Start or end a silence, of `columns` or else of everything, for each monitor that matches one of the patterns."""
    if not patterns:
        raise BadInput("name the monitor, or give '*' for all of them")
    if end == (length is not None):
        raise BadInput("give either --for TIME, like --for 4h, or --end")
    served = [monitor["name"] for monitor in call(url, token, "GET", "/v1/monitors")["monitors"]]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in served):
            raise BadInput(f"no monitor matches {pattern!r}, so nothing was changed")
    failures = []
    for name in (name for name in served if any(fnmatchcase(name, pattern) for pattern in patterns)):
        path = f"/v1/monitors/{name}/silence"
        try:
            if length is None:
                left = call(url, token, "DELETE", path, params={"column": columns})
                _show_in_force(name, left["silence"], left["column_silences"])
            else:
                body = {"for": length, "reason": reason} | ({"columns": columns} if columns else {})
                _show_new(name, call(url, token, "PUT", path, json=body))
        except LatentwatchError as error:  # One monitor may lack a column that the others have.
            if not columns:
                raise
            failures.append(f"{name}: {error}")
    if failures:
        raise LatentwatchError("nothing was changed for " + "; for ".join(failures))


def list_silences(url: str, token: str | None) -> None:
    """Print the silences that are in force."""
    listing = call(url, token, "GET", "/v1/silences")
    whole, by_column = listing["silences"], listing["column_silences"]
    for name in sorted(whole | by_column):
        _show_in_force(name, whole.get(name), by_column.get(name, {}))
    if not whole and not by_column:
        say("No monitor is silenced.")


def _show_new(name: str, report: dict[str, Any]) -> None:
    silence = report["silence"]
    columns = dict.fromkeys(silence.get("columns", ()), silence)
    _show_in_force(name, None if columns else silence, columns)
    for incident, others in report["unsilenced_columns"].items():
        say(f"Incident {incident} is not silenced, because it also names {', '.join(others)}.", "yellow")


def _show_in_force(name: str, whole: dict[str, Any] | None, by_column: dict[str, Any]) -> None:
    subjects = ({name: whole} if whole else {}) | {f"{name}: the column {key}": one for key, one in by_column.items()}
    for subject, silence in subjects.items():
        why = f": {silence['reason']}" if silence["reason"] else "."
        say(f"{subject} is silenced until {clock(silence['until'])}{why}")
    if not subjects:
        say(f"{name} is not silenced.")
