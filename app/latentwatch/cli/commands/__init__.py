"""Declare the commands and their options. A command imports its implementation only when it runs."""

from typing import Annotated

import typer

import latentwatch
from latentwatch.cli.commands import files, monitors, notices, service

app = typer.Typer(
    help="Watch the inputs of a production model, and say when and how they change.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in files, service, notices, monitors:
    app.add_typer(group.app)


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
