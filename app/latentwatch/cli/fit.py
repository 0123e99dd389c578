"""Carry out the `fit` command: show its progress, save the reference and print a summary."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

import latentwatch
from latentwatch.cli.terminal import say, table
from latentwatch.data.manifest import Manifest, check_name
from latentwatch.service.registry.location import open_repository

_LISTED_NUMBERS = 40  # Chosen by hand, as about one screen. More unnamed numeric columns are listed only in part.


def fit_and_save(rows: Any, models: str | Path, name: str, **options: Any) -> None:
    """Fit a reference with the keywords of `latentwatch.fit`, and save it in `models` under `name`."""
    with open_repository(models).replacing(check_name(name)) as folder, _progress() as report:
        reference = latentwatch.fit(rows, progress=report, **options)
        reference.save(folder)
    _summarise(reference.manifest)
    say(f"Saved {os.path.join(models, name)} (version {reference.manifest.version}).", "bold green")


@contextmanager
def _progress() -> Iterator[Callable[[str, float], None]]:
    """Yield a progress callback, which draws a bar on a terminal and otherwise prints one line for each stage."""
    # This is not logged, so that a read error stands alone.
    console, shown = Console(stderr=True), {"Reading the rows"}
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=1)

        def report(stage: str, done: float) -> None:
            bar.update(task, description=stage, completed=done)
            if not console.is_terminal and stage not in shown:
                shown.add(stage)
                console.print(f"{stage}...", highlight=False)

        yield report


def _summarise(manifest: Manifest) -> None:
    """Print how each column was read, what was fitted, and the sensitivity report."""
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
        if unlisted:
            rows.append([f"{len(unlisted):,} more", "number", ""])
        table(["Column", "Read as", ""], rows)
    if any(column.kind in ("id", "time") and column.name != schema.time for column in schema.columns):
        say("If a column was wrongly left out as an id or a time, give --keep COLUMN.")
    for note in schema.notes:
        say(note)
    unit = "rows" if manifest.segment == 1 else f"segments of {manifest.segment:,} rows"
    losses = ", ".join(f"{name} {loss:,.2f}" for name, loss in manifest.flow_losses.items())
    say()
    say(f"Reference {manifest.rows:,} {unit}, of which {manifest.bank_rows:,} form the bank")
    say(f"Order     {manifest.order}: {manifest.order_reason} (--order overrides this)")
    say(f"Flow      {manifest.flow}" + (f" (held-out loss: {losses})" if losses else ""))
    if manifest.context:
        say(f"Context   {', '.join(manifest.context)}: these explain the other columns, and may change freely")
    if calendar := [name for name in manifest.whole_row_skips if name not in manifest.context]:
        say(f"Calendar  {', '.join(calendar)}: these are only checked against {schema.time}")
    say(f"Detector  {manifest.detector}, on windows of {manifest.window:,} {unit}, at alpha {manifest.alpha:g}")
    say()
    for line in manifest.outlook:
        say(line)
