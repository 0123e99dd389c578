"""Print to the terminal. Column names and values come from users' files, so nothing is treated as markup."""

from rich import box
from rich.console import Console
from rich.table import Table

from latentwatch.core.errors import spell

console = Console(markup=False, highlight=False, emoji=False)


def printable(text: str) -> str:
    """Return the text with its options spelled as flags, and with its control characters escaped."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in spell(text, "cli"))


def say(text: str = "", style: str | None = None) -> None:
    """Print one line, in a style of `rich` if one is given."""
    console.print(printable(text), style=style, soft_wrap=True)


def table(headings: list[str], rows: list[list[str]]) -> None:
    """Print rows of text under their headings."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*map(printable, row))
    console.print(grid)
