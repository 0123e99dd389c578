"""Define the commands that run the service."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from latentwatch.cli.commands.options import FalseAlarmEvery, setting

app = typer.Typer()

Config = Annotated[Path | None, setting("config", "A TOML file of receivers, and of any option of `serve`.", "FILE")]
Token = Annotated[str | None, setting("token", "The token to send, if the service needs one.", "TOKEN")]


class _ServeCommand(TyperCommand):
    """Show the defaults of `Settings` in the help. They are imported late, so that other commands start quickly."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        from latentwatch.service.runtime.settings import Settings

        ctx.default_map = {name: field.default for name, field in Settings.model_fields.items() if field.default}
        super().format_help(ctx, formatter)


def _repeatable(name: str, help: str, metavar: str = "TOKEN") -> Any:
    return setting(name, f"{help} You may give several.", metavar)


@app.command(cls=_ServeCommand)
def serve(
    context: typer.Context,
    config: Config = None,
    models: Annotated[str | None, setting("models", "The folder or bucket of fitted references.", "DIR|URL")] = None,
    host: Annotated[str | None, setting("host", "The address to listen on.", "HOST")] = None,
    port: Annotated[int | None, setting("port", "The port to listen on. 0 picks a free one.", "PORT")] = None,
    redis: Annotated[str | None, setting("redis", "Your own Redis. By default a private one starts.", "URL")] = None,
    state: Annotated[str | None, setting("state", "The folder for the private Redis's data.", "DIR")] = None,
    redis_memory: Annotated[
        str | None, setting("redis-memory", "The private Redis's limit. By default a quarter of the memory.", "SIZE")
    ] = None,
    webhook: Annotated[list[str] | None, _repeatable("webhook", "Post alerts to this URL.", "URL")] = None,
    max_window_age: Annotated[
        str | None, setting("max-window-age", "Close a window at this age, even if it is not full.", "TIME")
    ] = None,
    false_alarm_every: FalseAlarmEvery = None,
    device: Annotated[str | None, setting("device", "Where to compute: auto, cpu or cuda.", "DEVICE")] = None,
    role: Annotated[str | None, setting("role", "What to run: all or, with --redis, api or scorer.", "ROLE")] = None,
    workers: Annotated[int | None, setting("workers", "The number of processes for each role.", "N")] = None,
    lease: Annotated[str | None, setting("lease", "Reassign a dead scorer's work after this long.", "TIME")] = None,
    keep_rows: Annotated[int | None, setting("keep-rows", "Keep this many scored rows for a refit.", "N")] = None,
    keep_rows_for: Annotated[str | None, setting("keep-rows-for", "Keep scored rows at most so long.", "TIME")] = None,
    keep_predictions: Annotated[
        int | None, setting("keep-predictions", "Keep this many predictions for their labels, and sample beyond.", "N")
    ] = None,
    keep_predictions_for: Annotated[
        str | None, setting("keep-predictions-for", "Wait this long for a prediction's label.", "TIME")
    ] = None,
    max_backlog: Annotated[str | None, setting("max-backlog", "A monitor's limit on unscored rows.", "SIZE")] = None,
    silent_after: Annotated[
        str | None, setting("silent-after", "Report a feed with no rows for this long, or auto, or never.", "TIME")
    ] = None,
    ingest_token: Annotated[list[str] | None, _repeatable("ingest-token", "A token that may send rows.")] = None,
    read_token: Annotated[list[str] | None, _repeatable("read-token", "A token that may read results.")] = None,
    admin_token: Annotated[list[str] | None, _repeatable("admin-token", "A token that may do everything.")] = None,
    url_token: Annotated[list[str] | None, _repeatable("url-token", "A token for events, sent as ?token=.")] = None,
) -> None:
    """Serve every monitor in the models folder or bucket."""
    from latentwatch.service.runtime.serve import serve
    from latentwatch.service.runtime.settings import read_settings

    given = {name: value for name, value in context.params.items() if name != "config" and value not in (None, (), [])}
    serve(read_settings(config, given))


@app.command()
def demo(
    stay: Annotated[bool, typer.Option("--stay", help="Keep serving afterwards, until Ctrl-C.")] = False,
) -> None:
    """Fit a reference on real data, serve it, send it faulty traffic and show the alert."""
    from latentwatch.cli.demo import run_demo

    run_demo(stay=stay)
