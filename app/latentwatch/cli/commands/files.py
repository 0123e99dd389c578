"""The commands that read a file."""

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

Decimal = Annotated[str | None, option("decimal", "point or comma, where 1,234 or 1.234 could be either.", "MARK")]
Dates = Annotated[str | None, option("dates", "day-first or month-first, where 01/02/2024 could be either.", "ORDER")]
Header = Annotated[int | None, option("header", "The line that names the columns, or 0 if none does.", "LINE")]
Sheet = Annotated[str | None, option("sheet", "The sheet of a workbook that has several.", "NAME")]
Encoding = Annotated[
    str | None, option("encoding", "The text's encoding, such as cp1252, if the guess is wrong.", "NAME")
]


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

    reading = {"decimal": decimal, "dates": dates, "header": header, "sheet": sheet, "encoding": encoding}
    fit_and_save(file, models, name, device=device, **options.keywords(), **reading)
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
