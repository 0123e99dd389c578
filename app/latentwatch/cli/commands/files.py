"""Declare the commands that read a file."""

from pathlib import Path
from typing import Annotated

import typer

from latentwatch.cli.commands.fit_options import with_fit_options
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
from latentwatch.fit_options import FitOptions

app = typer.Typer()

Decimal = Annotated[str | None, option("decimal", "The decimal mark, point or comma, if 1,234 is ambiguous.", "MARK")]
Dates = Annotated[str | None, option("dates", "Say day-first or month-first if 01/02/2024 is ambiguous.", "ORDER")]
Header = Annotated[int | None, option("header", "The line that names the columns, or 0 if none does.", "LINE")]
Sheet = Annotated[str | None, option("sheet", "The sheet to read, if a workbook has several.", "NAME")]
Encoding = Annotated[str | None, option("encoding", "The file's text encoding, such as cp1250.", "NAME")]


@app.command()
@with_fit_options
def fit(
    file: File,
    name: Annotated[str, option("name", "What to call the monitor.", "NAME")],
    models: Models = Path("models"),
    decimal: Decimal = None,
    dates: Dates = None,
    header: Header = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    device: Device = "auto",
    *,
    options: FitOptions,
) -> None:
    """Learn a reference from the rows that the model was built on."""
    from latentwatch.cli.fit import fit_and_save
    from latentwatch.cli.next_steps import say_next_steps

    read_options = {"decimal": decimal, "dates": dates, "header": header, "sheet": sheet, "encoding": encoding}
    fit_and_save(file, models, name, device=device, **options.keywords(), **read_options)
    say_next_steps(name, models)


@app.command()
def check(
    name: Name,
    file: File,
    models: Models = Path("models"),
    json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each window.")] = False,
    report: Annotated[Path | None, option("report", "Also write a page with the charts.", "FILE.html")] = None,
    decimal: Decimal = None,
    dates: Dates = None,
    header: Header = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    false_alarm_every: FalseAlarmEvery = None,
    device: Device = "auto",
) -> None:
    """Replay a file, and show when and why it would have raised an alarm.

    The exit status is 0 for no alarm, 1 for an alarm of any severity, and 2 for an error.
    """
    from latentwatch.cli.check import check_file

    read_options = {"decimal": decimal, "dates": dates, "header": header, "sheet": sheet, "encoding": encoding}
    paged = check_file(models, name, file, false_alarm_every, device, as_json=json, report=report, **read_options)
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

    read_options = {"decimal": decimal, "dates": dates, "header": header, "sheet": sheet, "encoding": encoding}
    print(f"Sent {send_rows(url, name, file, token, **read_options):,} rows to {name}.")
