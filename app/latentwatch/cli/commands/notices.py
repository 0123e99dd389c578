"""Declare the commands that test receivers and silence monitors."""

from typing import Annotated

import typer

from latentwatch.cli.commands.options import DEFAULT_URL, Url, option, setting
from latentwatch.cli.commands.service import Config, Token

app = typer.Typer()
notify = typer.Typer(help="Test the receivers of alerts.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(notify, name="notify")


@notify.command("test")
def send_test(
    receivers: Annotated[list[str] | None, typer.Argument(metavar="[RECEIVER]...", help="The default is all.")] = None,
    config: Config = None,
    webhook: Annotated[list[str] | None, setting("webhook", "A webhook's URL to test. Repeatable.", "URL")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Send a test message to each receiver.

    With --config or --webhook, this command sends the message itself. Otherwise the running service sends it. On
    PagerDuty it opens an alert and resolves it. The exit status is 1 unless every receiver accepted the message.
    """
    from latentwatch.cli.notices import try_receivers

    raise typer.Exit(int(not try_receivers(receivers or [], config, webhook or [], url, token)))


@app.command()
def silence(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Names of monitors, or patterns such as 'eu-*'.")
    ] = None,
    length: Annotated[str | None, option("for", "How long the silence lasts, such as 30m, 4h or 2d.", "TIME")] = None,
    columns: Annotated[
        list[str] | None, option("column", "Silence only the incidents of this column. Repeatable.", "COL")
    ] = None,
    reason: Annotated[str, option("reason", "A reason to show on the status page.", "TEXT")] = "",
    end: Annotated[bool, typer.Option("--end", help="End the silence of each --column, or all silences.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Stop the alerts of a monitor, or of some columns, for a time. With no name, list the silences.

    An incident that also names another column is not silenced. If an incident is still open when the silence ends, its
    alert is sent then.
    """
    from latentwatch.cli.notices import change_silences, list_silences

    if names or length or end or columns:
        change_silences(names or [], columns or [], length, reason, url, token, end=end)
    else:
        list_silences(url, token)
