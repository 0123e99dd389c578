"""The commands that run the service."""

from pathlib import Path
from typing import Annotated

import typer

from latentwatch.cli.commands.options import (
    Device,
    FalseAlarmEvery,
    Models,
    setting,
)

app = typer.Typer()


@app.command()
def serve(
    models: Models = Path("models"),
    host: Annotated[str, setting("host", "The address to listen on.", "HOST")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="LATENTWATCH_PORT", min=0, max=65535, help="0 picks a free one.")] = 8000,
    redis: Annotated[
        str | None, setting("redis", "Your own Redis. By default a private one is started.", "URL")
    ] = None,
    state: Annotated[Path, setting("state", "Where the private Redis keeps its data.", "DIR")] = Path(".latentwatch"),
    webhook: Annotated[
        list[str] | None, setting("webhook", "Told when drift starts and ends. Repeatable.", "URL")
    ] = None,
    max_window_age: Annotated[str, setting("max-window-age", "A window this old closes, full or not.", "TIME")] = "15m",
    false_alarm_every: FalseAlarmEvery = None,
    device: Device = "auto",
) -> None:
    """Serve every monitor in the models folder."""
    from latentwatch.durations import parse_duration
    from latentwatch.runtime.serve import Settings, serve

    serve(
        Settings(
            models=models,
            host=host,
            port=port,
            redis=redis,
            state=state,
            webhooks=webhook or [],
            max_window_age=parse_duration(max_window_age),
            false_alarm_every=false_alarm_every,
            device=device,
        )
    )


@app.command()
def demo(
    stay: Annotated[bool, typer.Option("--stay", help="Keep serving afterwards, until Ctrl-C.")] = False,
) -> None:
    """Fit, serve, break the traffic and get paged, on real data."""
    from latentwatch.cli.demo import run_demo

    run_demo(stay=stay)
