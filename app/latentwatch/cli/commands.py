"""The commands and their options."""

from pathlib import Path
from typing import Annotated, Any

import typer

import latentwatch

app = typer.Typer(
    help="Watch the inputs of a production model, and say when and how they change.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(name: str, help: str, metavar: str, *, from_environment: bool = False) -> Any:
    variable = f"LATENTWATCH_{name.upper().replace('-', '_')}" if from_environment else None
    return typer.Option(f"--{name}", help=help, metavar=metavar, envvar=variable)


def _setting(name: str, help: str, metavar: str) -> Any:
    return _option(name, help, metavar, from_environment=True)


File = Annotated[str, typer.Argument(metavar="FILE", help="CSV, Parquet, .npy or .npz (FILE.npz:KEY picks an array).")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The monitor.")]
Models = Annotated[Path, _setting("models", "The folder of fitted references.", "DIR")]
Device = Annotated[str, _setting("device", "auto, cpu or cuda.", "DEVICE")]
FalseAlarmEvery = Annotated[
    str | None,
    _setting(
        "false-alarm-every",
        "The budget for false pages: a number of windows, or a time like 90d. By default what `fit` was given, "
        "or the stricter of 100,000 windows and 30 days.",
        "BUDGET",
    ),
]


def _show_version(asked: bool) -> None:
    if asked:
        print(latentwatch.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
def fit(
    file: File,
    name: Annotated[str, _option("name", "What to call the monitor.", "NAME")],
    models: Models = Path("models"),
    window: Annotated[int, _option("window", "Rows tested together.", "N")] = 256,
    detector: Annotated[str, _option("detector", "auto, god2ks or ddks.", "D")] = "auto",
    flow: Annotated[str, _option("flow", "auto, identity, whiten or realnvp.", "F")] = "auto",
    alpha: Annotated[float, _option("alpha", "The share of healthy windows that may count as drifted.", "A")] = 0.01,
    time: Annotated[str | None, _option("time", "The column that orders the rows.", "COL")] = None,
    order: Annotated[
        str,
        _option("order", "time if neighbouring rows resemble each other, shuffle if not, or auto.", "ORDER"),
    ] = "auto",
    ignore: Annotated[
        list[str] | None, _option("ignore", "Leave a column out, such as the label. Repeatable.", "COL")
    ] = None,
    keep: Annotated[
        list[str] | None,
        _option("keep", "Monitor a column that looks like an id or a time. Repeatable.", "COL"),
    ] = None,
    false_alarm_every: FalseAlarmEvery = None,
    projections: Annotated[int, _option("projections", "Directions for GOD2KS.", "K")] = 200,
    seed: Annotated[int, _option("seed", "Fixes the split, the flow and the calibration.", "N")] = 0,
    device: Device = "auto",
) -> None:
    """Learn a reference from the rows that the model was built on."""
    from latentwatch.cli.fit import fit_and_save

    fit_and_save(
        file,
        models,
        name,
        window=window,
        detector=detector,
        flow=flow,
        alpha=alpha,
        time=time,
        order=order,
        ignore=ignore or (),
        keep=keep or (),
        false_alarm_every=false_alarm_every,
        projections=projections,
        seed=seed,
        device=device,
    )
    print(f"\nNext: latentwatch serve{'' if models == Path('models') else f' --models {models}'}")


@app.command()
def check(
    name: Name,
    file: File,
    models: Models = Path("models"),
    json: Annotated[bool, typer.Option("--json", help="One line of JSON for each window.")] = False,
    false_alarm_every: FalseAlarmEvery = None,
    device: Device = "auto",
) -> None:
    """Show what would have paged on a file, when and why.

    Exits with 0 for no alarm, 1 for an alarm and 2 for an error.
    """
    from latentwatch.cli.check import check_file

    raise typer.Exit(int(check_file(models, name, file, false_alarm_every, device, as_json=json)))


@app.command()
def serve(
    models: Models = Path("models"),
    host: Annotated[str, _setting("host", "The address to listen on.", "HOST")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="LATENTWATCH_PORT", min=0, max=65535, help="0 picks a free one.")] = 8000,
    redis: Annotated[
        str | None, _setting("redis", "Your own Redis. By default a private one is started.", "URL")
    ] = None,
    state: Annotated[Path, _setting("state", "Where the private Redis keeps its data.", "DIR")] = Path(".latentwatch"),
    webhook: Annotated[
        list[str] | None, _setting("webhook", "Told when drift starts and ends. Repeatable.", "URL")
    ] = None,
    max_window_age: Annotated[
        str, _setting("max-window-age", "A window this old closes, full or not.", "TIME")
    ] = "15m",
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
def send(
    name: Name,
    file: File,
    url: Annotated[str, _setting("url", "Where `serve` listens.", "URL")] = "http://127.0.0.1:8000",
) -> None:
    """Send a file's rows to a running service."""
    from latentwatch.cli.send import send_rows

    print(f"Sent {send_rows(url, name, file):,} rows to {name}.")


@app.command()
def demo(
    stay: Annotated[bool, typer.Option("--stay", help="Keep serving afterwards, until Ctrl-C.")] = False,
) -> None:
    """Fit, serve, break the traffic and get paged, on real data."""
    from latentwatch.cli.demo import run_demo

    run_demo(stay=stay)
