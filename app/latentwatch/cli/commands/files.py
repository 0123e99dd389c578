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
from latentwatch.cli.commands.service import Token

app = typer.Typer()

Decimal = Annotated[str | None, option("decimal", "point or comma, where 1,234 or 1.234 could be either.", "MARK")]
Dates = Annotated[str | None, option("dates", "day-first or month-first, where 01/02/2024 could be either.", "ORDER")]
Header = Annotated[int | None, option("header", "The line that names the columns, or 0 if none does.", "LINE")]
Sheet = Annotated[str | None, option("sheet", "The sheet of a workbook that has several.", "NAME")]
Encoding = Annotated[
    str | None, option("encoding", "The text's encoding, such as cp1252, if the guess is wrong.", "NAME")
]


@app.command()
def fit(
    file: File,
    name: Annotated[str, option("name", "What to call the monitor.", "NAME")],
    models: Models = Path("models"),
    window: Annotated[int | None, option("window", "Rows tested together: 256, or 16 segments.", "N")] = None,
    segment: Annotated[int, option("segment", "Successive rows tested as one segment of a signal.", "N")] = 1,
    detector: Annotated[
        str, option("detector", "auto, god2ks, god1ks, ddks, or a variant in docs/fitting.md.", "D")
    ] = "auto",
    flow: Annotated[
        str, option("flow", "auto, identity, whiten, realnvp, spline, glow or paper-realnvp.", "F")
    ] = "auto",
    train_for: Annotated[
        str | None, option("train-for", "A time budget for training the flow, like 10m.", "TIME")
    ] = None,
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
    types: Annotated[
        list[str] | None, option("type", "Read a column as a number, a category or an id. Repeatable.", "COL=TYPE")
    ] = None,
    missing: Annotated[
        list[str] | None,
        option("missing", "A value that means missing, such as -200; COL=VALUE for one column. Repeatable.", "VALUE"),
    ] = None,
    decimal: Decimal = None,
    dates: Dates = None,
    header: Header = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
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
        segment=segment,
        detector=detector,
        flow=flow,
        train_for=train_for,
        alpha=alpha,
        time=time,
        order=order,
        ignore=ignore or (),
        keep=keep or (),
        types={column: kind for column, _, kind in (entry.rpartition("=") for entry in types or ())},
        missing=missing or (),
        decimal=decimal,
        dates=dates,
        header=header,
        sheet=sheet,
        encoding=encoding,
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
    report: Annotated[Path | None, option("report", "Also write a page with the charts.", "FILE.html")] = None,
    decimal: Decimal = None,
    dates: Dates = None,
    header: Header = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    false_alarm_every: FalseAlarmEvery = None,
    device: Device = "auto",
) -> None:
    """Show what would have paged on a file, when and why.

    Exits with 0 for no alarm, 1 for an alarm and 2 for an error.
    """
    from latentwatch.cli.check import check_file

    paged = check_file(
        models,
        name,
        file,
        false_alarm_every,
        device,
        as_json=json,
        report=report,
        decimal=decimal,
        dates=dates,
        header=header,
        sheet=sheet,
        encoding=encoding,
    )
    raise typer.Exit(int(paged))


@app.command()
def send(
    name: Name,
    file: File,
    url: Url = DEFAULT_URL,
    token: Token = None,
    decimal: Decimal = None,
    dates: Dates = None,
    header: Header = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Send a file's rows to a running service."""
    from latentwatch.cli.send import send_rows

    sent = send_rows(
        url, name, file, token, decimal=decimal, dates=dates, header=header, sheet=sheet, encoding=encoding
    )
    print(f"Sent {sent:,} rows to {name}.")
