"""The commands that read a file."""

from pathlib import Path
from typing import Annotated

import typer

from latentwatch.cli.commands.options import (
    DEFAULT_URL,
    Device,
    FalseAlarmEvery,
    File,
    Models,
    Name,
    Url,
    option,
)

app = typer.Typer()


@app.command()
def fit(
    file: File,
    name: Annotated[str, option("name", "What to call the monitor.", "NAME")],
    models: Models = Path("models"),
    window: Annotated[int, option("window", "Rows tested together.", "N")] = 256,
    detector: Annotated[str, option("detector", "auto, god2ks or ddks.", "D")] = "auto",
    flow: Annotated[str, option("flow", "auto, identity, whiten or realnvp.", "F")] = "auto",
    alpha: Annotated[float, option("alpha", "The share of healthy windows that may count as drifted.", "A")] = 0.01,
    time: Annotated[str | None, option("time", "The column that orders the rows.", "COL")] = None,
    order: Annotated[
        str,
        option("order", "time if neighbouring rows resemble each other, shuffle if not, or auto.", "ORDER"),
    ] = "auto",
    ignore: Annotated[
        list[str] | None, option("ignore", "Leave a column out, such as the label. Repeatable.", "COL")
    ] = None,
    keep: Annotated[
        list[str] | None,
        option("keep", "Monitor a column that looks like an id or a time. Repeatable.", "COL"),
    ] = None,
    false_alarm_every: FalseAlarmEvery = None,
    projections: Annotated[int, option("projections", "Directions for GOD2KS.", "K")] = 200,
    seed: Annotated[int, option("seed", "Fixes the split, the flow and the calibration.", "N")] = 0,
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
def send(
    name: Name,
    file: File,
    url: Url = DEFAULT_URL,
) -> None:
    """Send a file's rows to a running service."""
    from latentwatch.cli.send import send_rows

    print(f"Sent {send_rows(url, name, file):,} rows to {name}.")
