"""Carry out the `monitors` commands against a running service."""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import typer

from latentwatch.cli.remote import call, with_flags
from latentwatch.cli.terminal import say, table
from latentwatch.core.durations import write_duration
from latentwatch.core.errors import LatentwatchError
from latentwatch.data.manifest import check_name
from latentwatch.service.ui.words import clock

_QUEUE_SECONDS = 120  # Chosen by hand. A command waits this long for a replica to start its deployment.


class MonitorsClient:
    """The `monitors` commands. Each method calls the service and prints the result."""

    def __init__(self, url: str, token: str | None) -> None:
        self._url, self._token = url, token

    def _call(self, method: str, name: str, route: str = "", **options: Any) -> Any:
        return call(self._url, self._token, method, f"/v1/monitors/{check_name(name)}{route}", **options)

    def show_monitors(self) -> None:
        """Print each monitor with its state."""
        listing = call(self._url, self._token, "GET", "/v1/monitors")
        rows = [
            [one["name"], one["state"], one["reference"], f"{one['rows_total']:,}", _remarks(one)]
            for one in listing["monitors"]
        ] + [[one["name"], "broken", "", "", one["error"]] for one in listing["broken"]]
        if rows:
            table(["Monitor", "State", "Version", "Rows", ""], rows)
        else:
            say("There are no monitors. `fit`, `monitors publish` and `monitors learn` each add one.")

    def show_settings(self, name: str) -> None:
        """Print the settings that are in effect for a monitor, as the config file would have them."""
        settings = self._call("GET", name)["settings"]
        sections = settings.pop("sections")
        table(["Setting", "Value"], [[key, _setting_text(key, value)] for key, value in settings.items()])
        say(f"Sections of the config file that apply, the strongest last: {', '.join(sections) or 'none'}")

    def show_versions(self, name: str) -> None:
        """Print the versions that a rollback can return to."""
        rows = [
            [
                one["version"],
                clock(one["served_from"]),
                f"{one['rows']:,}",
                f"{one['window']:,}",
                "serving" if one["served"] else "",
            ]
            for one in self._call("GET", name, "/versions")["versions"]
        ]
        if rows:
            table(["Version", "Served from", "Rows", "Window", ""], rows)
        else:
            say(f"{name} has no saved versions, because it is still learning or its folder is read-only.")

    def publish(self, name: str, folder: str | Path) -> None:
        """Upload the reference in `folder`, and wait until it is served."""
        from latentwatch.service.registry.archive import pack  # These are slow to import.
        from latentwatch.service.registry.location import reference_folder

        with tempfile.TemporaryFile() as archive:
            pack(reference_folder(folder), archive)
            archive.seek(0)
            self._await_deployment(name, self._call("PUT", name, content=archive, params={"wait": 0}))

    def roll_back(self, name: str, version: str | None) -> None:
        """Serve an earlier version, by default the previous one."""
        self._await_deployment(
            name, self._call("POST", name, "/rollback", json={"version": version}, params={"wait": 0})
        )

    def preview_refit(self, name: str) -> dict[str, Any]:
        """Print the open incidents that a refit would accept, and return the service's preview."""
        preview: dict[str, Any] = self._call("GET", name, "/refit")
        say("A refit accepts these open incidents as normal:" if preview["incidents"] else "No data incident is open.")
        for one in preview["incidents"]:
            style = "bold red" if one["severity"] == "critical" else "yellow"
            say(f"  {one['severity'].capitalize()}: {one['summary']} (incident {one['id']})", style)
        return preview

    def refit(self, name: str, options: dict[str, Any], *, accept_all: bool = False) -> None:
        """Ask for a refit on recent rows, and wait for it unless it needs more rows."""
        preview, accept = self.preview_refit(name), []
        if preview["needs_confirmation"] and not accept_all:
            if not (sys.stdin and sys.stdin.isatty()):
                raise LatentwatchError("a critical incident is most likely a fault; to accept it, give --accept-all")
            if not typer.confirm("A critical incident is most likely a fault. Accept it as normal?", err=True):
                raise LatentwatchError("the refit was not started")
            accept = [one["id"] for one in preview["incidents"]]  # One that has opened since is not accepted.
        change = self._call("POST", name, "/refit", json=options | {"accept": accept, "accept_all": accept_all})
        if not preview["incidents"] or set(change["incidents"]) != {one["id"] for one in preview["incidents"]}:
            say(_accepted(change))
        if not _lacks_rows(change):
            say("Fitting...")
        self._await_deployment(name, change)

    def learn(self, name: str, options: dict[str, Any]) -> None:
        """Add a monitor that fits its first reference on the next rows that it receives."""
        status = self._call("POST", name, "/learn", json=options)
        if status["change"]:
            say(f"{name} keeps its rows, and is fitted on them again. `latentwatch monitors list` shows the result.")
            return
        needed = status["learning"]["needed"]
        say(f"{name} will learn from the next {needed:,} rows sent to {self._url.rstrip('/')}/v1/monitors/{name}/rows")

    def cancel(self, name: str) -> None:
        """Cancel the deployment that is in progress."""
        say(f"The {self._call('DELETE', name, '/change')['kind']} of {name} is cancelled.")

    def remove(self, name: str) -> None:
        """Remove a monitor."""
        self._call("DELETE", name)
        say(f"{name} is removed. Its references are now under .removed in the models folder.")

    def _await_deployment(self, name: str, change: dict[str, Any]) -> None:
        """Wait for a deployment to end. If it fails, is cancelled or is superseded, the service returns an error."""
        deadline, accepts = time.monotonic() + _QUEUE_SECONDS, change.get("accepts")
        while change["state"] != "done":
            if change["state"] == "waiting" and _lacks_rows(change):
                say(f"{name} has {change['rows']:,} of the {change['needed']:,} rows that a refit needs.")
                say("It will refit by itself when the rest are judged. `latentwatch monitors list` shows its progress.")
                return
            if change["state"] == "waiting" and time.monotonic() > deadline:
                raise LatentwatchError(f"the {change['kind']} is still queued; check that a scorer is running")
            change = self._call("GET", name, "/change", params={"id": change["id"], "wait": 2})
        if change.get("accepts") != accepts:
            say(_accepted(change))
        if change.get("left_out"):
            say(f"It left out the rows that show a second change: {change['left_out']}", "yellow")
        say(f"{name} now serves version {change['version']}.", "bold green")


def _setting_text(key: str, value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value) or "none"
    if isinstance(value, float):
        return write_duration(value)
    if key == "max_backlog":
        return f"{value / (1 << 20):g}mb"
    return "the default" if value is None else str(value)


def _lacks_rows(change: dict[str, Any]) -> bool:
    return change.get("rows", 0) < change.get("needed", 0)


def _accepted(refit: dict[str, Any]) -> str:
    if refit["accepts"]:
        return f"The refit accepts this change as normal: {refit['accepts']}"
    return "The refit accepts no change: it takes only windows that were judged to be healthy."


def _remarks(status: dict[str, Any]) -> str:
    """Return the last cell of a monitor's line in the list."""
    remarks = [problem["message"] for problem in status["problems"]]
    for one in status["incidents"]:
        silenced = ", silenced" if one["id"] in status["silenced_incidents"] else ""
        remarks.append(f"{one['severity']}{silenced}: {one['summary']}")
    if status["learning"]:
        remarks.append("{rows:,} of {needed:,} rows".format(**status["learning"]))
    if status["reference_error"]:
        remarks.append(status["reference_error"])
    elif (change := status["change"]) and change["kind"] != "learn" and change["state"] not in ("done", "cancelled"):
        progress = ": {rows:,} of {needed:,} rows".format(**change) if "needed" in change else ""
        remarks.append(
            f"{change['kind']} {change['state']}" + (f": {change['error']}" if change["error"] else progress)
        )
        if change.get("accepts") and not change["error"]:
            remarks.append(f"it accepts {change['accepts']}")
    return with_flags("; ".join(dict.fromkeys(remarks)))
