"""Declare the commands that change the monitors of a running service."""

from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from latentwatch.cli.commands.fit_options import with_fit_options
from latentwatch.cli.commands.options import DEFAULT_URL, Name, Url, option
from latentwatch.cli.commands.service import Token
from latentwatch.fit_options import FitOptions

if TYPE_CHECKING:
    from latentwatch.cli.monitors import MonitorsClient

app = typer.Typer(name="monitors", help="List, add, refit, roll back and remove monitors, with no restart.")


def _client(url: str, token: str | None) -> "MonitorsClient":
    from latentwatch.cli.monitors import MonitorsClient

    return MonitorsClient(url, token)


@app.command("list")
def list_monitors(url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Show every monitor and its state."""
    _client(url, token).show_monitors()


@app.command()
def settings(name: Name, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Show the settings that are in effect for a monitor."""
    _client(url, token).show_settings(name)


@app.command()
def versions(name: Name, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Show the versions that a rollback can return to."""
    _client(url, token).show_versions(name)


@app.command()
def publish(
    name: Name,
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="A reference's folder or URL, such as models/NAME.")],
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Add a monitor, or replace its reference. The service checks the reference first."""
    _client(url, token).publish(name, folder)


@app.command()
def rollback(
    name: Name,
    to: Annotated[str | None, option("to", "The version to serve. The default is the previous one.", "VERSION")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Serve an earlier version again."""
    _client(url, token).roll_back(name, to)


@app.command()
@with_fit_options
def refit(
    name: Name,
    rows: Annotated[int | None, option("rows", "Fit on exactly this many recent judged rows.", "N")] = None,
    accept_all: Annotated[bool, typer.Option("--accept-all", help="Accept critical incidents without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the incidents that it would accept.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
    *,
    options: dict[str, Any],
) -> None:
    """Accept a change as normal, by fitting a new reference on recent rows.

    It lists the open incidents, and asks before it accepts a critical one. An option of `fit` that you do not give
    stays as the served reference has it.
    """
    if dry_run:
        _client(url, token).preview_refit(name)
    else:
        _client(url, token).refit(name, options | {"rows": rows}, accept_all=accept_all)


@app.command()
@with_fit_options
def learn(
    name: Name,
    rows: Annotated[int | None, option("rows", "Rows to learn from. Default: 5,000, or 20 windows.", "N")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    *,
    options: FitOptions,
) -> None:
    """Add a monitor that learns from the next rows that it is sent."""
    _client(url, token).learn(name, msgspec.to_builtins(options) | {"rows": rows})


@app.command()
def cancel(name: Name, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Cancel a refit, or another change that is under way."""
    _client(url, token).cancel(name)


@app.command()
def remove(name: Name, url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Stop a monitor, and delete its rows, verdicts and incidents."""
    _client(url, token).remove(name)
