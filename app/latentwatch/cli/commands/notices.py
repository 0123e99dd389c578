"""The commands about who is told, and when."""

from typing import Annotated

import typer

from latentwatch.cli.commands.options import DEFAULT_URL, Url, option, setting
from latentwatch.cli.commands.service import Config, Token

app = typer.Typer()
notify = typer.Typer(help="Try out the receivers.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(notify, name="notify")


@notify.command("test")
def send_test(
    receivers: Annotated[list[str] | None, typer.Argument(metavar="[RECEIVER]...", help="By default, all.")] = None,
    config: Config = None,
    webhook: Annotated[list[str] | None, setting("webhook", "A plain URL to try. Repeatable.", "URL")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Send a test message to each receiver.

    With --config or --webhook it is sent from here, and otherwise by the running service. On PagerDuty it opens an
    alert and resolves it. Exits with 1 unless every receiver took it.
    """
    from latentwatch.cli.notices import try_receivers

    raise typer.Exit(int(not try_receivers(receivers or [], config, webhook or [], url, token)))


@app.command()
def silence(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Monitors, or patterns like 'eu-*'.")
    ] = None,
    length: Annotated[str | None, option("for", "How long, like 30m, 4h or 2d.", "TIME")] = None,
    reason: Annotated[str, option("reason", "Shown on the status page.", "TEXT")] = "",
    end: Annotated[bool, typer.Option("--end", help="End the silence now.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Hold back a monitor's pages for a while. With no name, list the silences.

    An incident that is still open when the silence ends is told then.
    """
    from latentwatch.cli.notices import change_silences, list_silences

    if names or length or end:
        change_silences(names or [], length, reason, url, token, end=end)
    else:
        list_silences(url, token)
