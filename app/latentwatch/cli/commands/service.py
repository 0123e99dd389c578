"""The commands that run the service."""

from pathlib import Path
from typing import Annotated

import typer

from latentwatch.cli.commands.options import Device, FalseAlarmEvery, Models, setting

app = typer.Typer()

Config = Annotated[Path | None, setting("config", "A TOML file of receivers, and of any option of `serve`.", "FILE")]
Token = Annotated[str | None, setting("token", "For a service that has tokens.", "TOKEN")]


@app.command()
def serve(
    context: typer.Context,
    config: Config = None,
    models: Models = Path("models"),
    host: Annotated[str, setting("host", "The address to listen on.", "HOST")] = "127.0.0.1",
    port: Annotated[int, setting("port", "0 picks a free one.", "PORT")] = 8000,
    redis: Annotated[
        str | None, setting("redis", "Your own Redis. By default a private one is started.", "URL")
    ] = None,
    state: Annotated[Path, setting("state", "Where the private Redis keeps its data.", "DIR")] = Path(".latentwatch"),
    redis_memory: Annotated[
        str | None, setting("redis-memory", "The private Redis's limit. By default a quarter of the memory.", "SIZE")
    ] = None,
    webhook: Annotated[
        list[str] | None, setting("webhook", "Told when drift starts and ends. Repeatable.", "URL")
    ] = None,
    max_window_age: Annotated[str, setting("max-window-age", "A window this old closes, full or not.", "TIME")] = "15m",
    false_alarm_every: FalseAlarmEvery = None,
    device: Device = "auto",
    role: Annotated[str, setting("role", "all, or api or scorer with a shared --redis.", "ROLE")] = "all",
    workers: Annotated[int, setting("workers", "Processes for each of this replica's roles.", "N")] = 1,
    lease: Annotated[str, setting("lease", "A silent scorer's work passes on after this long.", "TIME")] = "10s",
    keep_rows: Annotated[int, setting("keep-rows", "Scored rows that a monitor keeps, for a refit.", "N")] = 20_000,
    keep_rows_for: Annotated[str, setting("keep-rows-for", "And for how long at most.", "TIME")] = "7d",
    ingest_token: Annotated[list[str] | None, setting("ingest-token", "May send rows. Repeatable.", "TOKEN")] = None,
    read_token: Annotated[list[str] | None, setting("read-token", "May read results. Repeatable.", "TOKEN")] = None,
    admin_token: Annotated[list[str] | None, setting("admin-token", "May do everything. Repeatable.", "TOKEN")] = None,
    url_token: Annotated[
        list[str] | None, setting("url-token", "May send events, given as ?token= in the URL. Repeatable.", "TOKEN")
    ] = None,
) -> None:
    """Serve every monitor in the models folder."""
    from latentwatch.service.runtime.serve import serve
    from latentwatch.service.runtime.settings import read_settings

    given = {
        name: str(value) if isinstance(value, Path) else value
        for name, value in context.params.items()
        if name != "config" and getattr(context.get_parameter_source(name), "name", None) != "DEFAULT"
    }
    serve(read_settings(config, given))


@app.command()
def demo(
    stay: Annotated[bool, typer.Option("--stay", help="Keep serving afterwards, until Ctrl-C.")] = False,
) -> None:
    """Fit, serve, break the traffic and get paged, on real data."""
    from latentwatch.cli.demo import run_demo

    run_demo(stay=stay)
