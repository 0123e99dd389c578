"""Declare the options that several commands share."""

from typing import Annotated, Any

import typer


def option(name: str, help: str, metavar: str, *, from_environment: bool = False) -> Any:
    """Declare a flag. With `from_environment`, the variable LATENTWATCH_<NAME> can set it too."""
    variable = f"LATENTWATCH_{name.upper().replace('-', '_')}" if from_environment else None
    return typer.Option(f"--{name}", help=help, metavar=metavar, envvar=variable)


def setting(name: str, help: str, metavar: str) -> Any:
    """Declare a flag that an environment variable can set too."""
    return option(name, help, metavar, from_environment=True)


FILE_HELP = (
    "A CSV, TSV, JSON Lines, Parquet, xlsx, .npy or .npz file, which may be gzipped, or a folder of images. "
    "FILE.npz:KEY picks one array, and - reads standard input."
)
File = Annotated[str, typer.Argument(metavar="FILE", help=FILE_HELP)]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The monitor's name.")]
Models = Annotated[str, setting("models", "The folder or bucket of fitted references.", "DIR|URL")]
Device = Annotated[str, setting("device", "The device to compute on: auto, cpu or cuda.", "DEVICE")]
FalseAlarmEvery = Annotated[
    str | None,
    setting(
        "false-alarm-every",
        "The mean interval between false alarms, as a number of windows or a time such as 90d. The default is the "
        "value that `fit` was given, or else the stricter of 100,000 windows and 30 days.",
        "BUDGET",
    ),
]
Url = Annotated[str, setting("url", "The address of the running service.", "URL")]
DEFAULT_URL = "http://127.0.0.1:8000"
