"""`fit`: its progress and its summary."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

import latentwatch
from latentwatch.cli.terminal import say, table
from latentwatch.data.manifest import Manifest, check_name

_LISTED_NUMBERS = 40


def fit_and_save(rows: Any, models: Path, name: str, **options: Any) -> None:
    folder = models / check_name(name)
    with _progress() as report:
        reference = latentwatch.fit(rows, progress=report, **options)
    reference.save(folder)
    _summarise(reference.manifest)
    say(f"Saved {folder} (version {reference.manifest.version}).", "bold green")


@contextmanager
def _progress() -> Iterator[Callable[[str, float], None]]:
    """A bar on a terminal, and a line per stage in a log."""
    console, shown = Console(stderr=True), {"Reading the rows"}  # quick, and where an error is the only line
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=1)

        def report(stage: str, done: float) -> None:
            bar.update(task, description=stage, completed=done)
            if not console.is_terminal and stage not in shown:
                shown.add(stage)
                console.print(f"{stage}...", highlight=False)

        yield report


def _summarise(manifest: Manifest) -> None:
    schema = manifest.schema
    if schema.image:
        say(f"Read {manifest.rows:,} images of {' × '.join(map(str, schema.image))}.")
    else:
        many = len(schema.scalars) > _LISTED_NUMBERS and not schema.named
        unlisted = {column.name for column in schema.scalars[5:] if many and not column.missing and column.unit is None}
        rows = [
            [column.name, column.kind if column.monitored else "left out", column.note]
            for column in schema.columns
            if column.name not in unlisted
        ]
        table(["Column", "Read as", ""], rows + [[f"{len(unlisted):,} more", "number", ""]] * bool(unlisted))
    if any(column.kind in ("id", "time") and column.name != schema.time for column in schema.columns):
        say("If a column was wrongly left out as an id or a time, give --keep COLUMN.")
    for note in schema.notes:
        say(note)
    unit = "rows" if manifest.segment == 1 else f"segments of {manifest.segment:,} rows"
    losses = ", ".join(f"{name} {loss:,.2f}" for name, loss in manifest.flow_losses.items())
    say()
    say(f"Reference {manifest.rows:,} {unit}, of which {manifest.bank_rows:,} form the bank")
    say(f"Order     {manifest.order}: {manifest.order_reason} (--order overrides this)")
    say(f"Flow      {manifest.flow}" + f" (held-out loss: {losses})" * bool(losses))
    say(f"Detector  {manifest.detector}, on windows of {manifest.window:,} {unit}, at alpha {manifest.alpha:g}")
    say()
    for line in manifest.outlook:
        say(line)
