"""Declare the commands that read a file."""

from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from latentwatch.cli.commands.fit_options import with_fit_options
from latentwatch.cli.commands.options import (
    DEFAULT_URL,
    FILE_HELP,
    Device,
    FalseAlarmEvery,
    File,
    Models,
    Name,
    Url,
    option,
)
from latentwatch.cli.commands.service import Token
from latentwatch.core.errors import BadInput
from latentwatch.fit_options import FitOptions

app = typer.Typer()

Decimal = Annotated[str | None, option("decimal", "The decimal mark, point or comma, if 1,234 is ambiguous.", "MARK")]
Dates = Annotated[str | None, option("dates", "Say day-first or month-first if 01/02/2024 is ambiguous.", "ORDER")]
Header = Annotated[int | None, option("header", "The line that names the columns, or 0 if none does.", "LINE")]
Sheet = Annotated[str | None, option("sheet", "The sheet to read, if a workbook has several.", "NAME")]
Encoding = Annotated[str | None, option("encoding", "The file's text encoding, such as cp1250.", "NAME")]
AsBatch = Annotated[bool, typer.Option("--batch", help="Judge a whole file as one window, in any order of rows.")]
Files = Annotated[list[str], typer.Argument(metavar="FILE", help=f"{FILE_HELP} With --batch, there may be several.")]


class FailOn(StrEnum):
    """The least severity of an incident that makes `check` fail."""

    WARNING = auto()
    CRITICAL = auto()


@app.command()
@with_fit_options
def fit(
    file: File,
    name: Annotated[str, option("name", "What to call the monitor.", "NAME")],
    models: Models = "models",
    decimal: Decimal = None,
    dates: Dates = None,
    header: Header = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    device: Device = "auto",
    *,
    options: FitOptions,
) -> None:
    """Learn a reference from a file of healthy rows."""
    from latentwatch.cli.commands.next_steps import say_next_steps
    from latentwatch.cli.fit import fit_and_save

    read_options = {"decimal": decimal, "dates": dates, "header": header, "sheet": sheet, "encoding": encoding}
    fit_and_save(file, models, name, device=device, **options.keywords(), **read_options)
    say_next_steps(name, models)


@app.command()
def check(
    name: Name,
    files: Files,
    models: Models = "models",
    batch: AsBatch = False,
    fail_on: Annotated[
        FailOn, option("fail-on", "The least severity that gives the exit status 1: warning or critical.", "SEVERITY")
    ] = FailOn.WARNING,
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

    The exit status is 0 for no alarm, 1 for an alarm of at least the severity of --fail-on, and 2 for an error.
    """
    from latentwatch.cli.check import check_files

    read_options = {"decimal": decimal, "dates": dates, "header": header, "sheet": sheet, "encoding": encoding}
    incidents = check_files(
        models, name, files, false_alarm_every, device, as_batches=batch, as_json=json, report=report, **read_options
    )
    raise typer.Exit(int(any(one.severity in ("critical", fail_on) for one in incidents)))


@app.command()
def send(
    name: Name,
    file: File,
    url: Url = DEFAULT_URL,
    token: Token = None,
    batch: AsBatch = False,
    batch_id: Annotated[str | None, option("batch-id", "Name the batch. Each name is stored only once.", "ID")] = None,
    labels: Annotated[bool, typer.Option("--labels", help="Send only the file's labels, for earlier rows.")] = False,
    decimal: Decimal = None,
    dates: Dates = None,
    header: Header = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Send a file's rows, or its labels, or both, to a running service."""
    from latentwatch.cli.send import send_batch, send_file

    read_options = {"decimal": decimal, "dates": dates, "header": header, "sheet": sheet, "encoding": encoding}
    if batch_id is not None and not batch:
        raise BadInput("--batch-id needs --batch")
    if labels and batch:
        raise BadInput("--labels sends no rows, so it cannot go with --batch")
    if not batch:
        print(f"Sent {send_file(url, name, file, token, only_labels=labels, **read_options)} to {name}.")
    elif (sent := send_batch(url, name, file, token, batch_id, **read_options)).is_repeat:
        print(f"{name} already has this batch, so it is not judged again. To repeat it, give it a new --batch-id.")
    else:
        print(f"Sent {sent} to {name} as one batch.")
