"""Printing. Column names and values come from users' files, and must stay text."""

from rich import box
from rich.console import Console
from rich.table import Table

from latentwatch.core.errors import spell

console = Console(markup=False, highlight=False, emoji=False)


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def say(text: str = "", style: str | None = None) -> None:
    console.print(printable(spell(text, "cli")), style=style, soft_wrap=True)


def table(headings: list[str], rows: list[list[str]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*(printable(spell(cell, "cli")) for cell in row))
    console.print(grid)
