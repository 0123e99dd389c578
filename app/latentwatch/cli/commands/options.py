"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(name: str, help: str, metavar: str, *, from_environment: bool = False) -> Any:
    variable = f"LATENTWATCH_{name.upper().replace('-', '_')}" if from_environment else None
    return typer.Option(f"--{name}", help=help, metavar=metavar, envvar=variable)


def setting(name: str, help: str, metavar: str) -> Any:
    return option(name, help, metavar, from_environment=True)


File = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="CSV, TSV, JSON Lines, Parquet, xlsx, .npy or .npz (FILE.npz:KEY picks an array), gzipped or not; "
        "a folder of images; or - for standard input.",
    ),
]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The monitor.")]
Models = Annotated[Path, setting("models", "The folder of fitted references.", "DIR")]
Device = Annotated[str, setting("device", "auto, cpu or cuda.", "DEVICE")]
FalseAlarmEvery = Annotated[
    str | None,
    setting(
        "false-alarm-every",
        "The budget for false pages: a number of windows, or a time like 90d. By default what `fit` was given, "
        "or the stricter of 100,000 windows and 30 days.",
        "BUDGET",
    ),
]
Url = Annotated[str, setting("url", "Where `serve` listens.", "URL")]
DEFAULT_URL = "http://127.0.0.1:8000"
