"""Carry out `check`: replay a file, and print the result as text or as JSON."""

import math
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from latentwatch.alarms import AlarmState, Incident
from latentwatch.alarms.performance.measure import metrics_of
from latentwatch.backtest import Backtest, join_backtests, replay_batches, replay_in_chunks, windows_to_show
from latentwatch.cli.check_batches import show_batch
from latentwatch.cli.rows_of_files import name_row, warn_if_sorted
from latentwatch.cli.terminal import say
from latentwatch.core.errors import BadInput
from latentwatch.core.quality import write_values
from latentwatch.data.manifest import Manifest, check_name
from latentwatch.data.sorted_columns import OrderCheck
from latentwatch.detection import load
from latentwatch.service.registry.location import open_repository
from latentwatch.service.ui.words import between, clock

_JSON_FIELDS = "id", "severity", "kind", "slice", "summary", "began_window", "opened_window"


def check_files(
    models: str | Path,
    name: str,
    files: Sequence[str],
    budget: str | None,
    device: str,
    *,
    as_batches: bool = False,
    as_json: bool,
    report: Path | None,
    **read_options: Any,
) -> list[Incident]:
    """Replay a file, or judge some batches, against a saved reference. Print the result, and return the incidents."""
    _check_paths(files, report, as_batches=as_batches)
    reference = load(open_repository(models).current_path(check_name(name)), device)
    manifest, names = reference.manifest, ["standard input" if file == "-" else file for file in files]
    summary, order_check = _Summary(manifest), OrderCheck(manifest.schema)
    # A reference that was fitted in order expects neighbouring rows to be alike.
    checks_order = not as_batches and manifest.order != "time" and manifest.segment == 1

    def chunks() -> Iterator[Backtest]:
        if as_batches:
            results = replay_batches(reference, files, budget, **read_options)
        else:
            results = replay_in_chunks(
                reference, files[0], budget, order_check if checks_order else None, **read_options
            )
        for chunk in results:
            summary.add(chunk)
            if as_json:
                print(msgspec.json.Encoder().encode_lines(_json_lines(chunk, summary.incidents)).decode(), end="")
            elif as_batches:
                show_batch(manifest, names, chunk)
            yield chunk

    if report:
        from latentwatch.cli.report import write_report

        write_report(report, name, reference, join_backtests(chunks()), *(Path(one).name for one in names))
    else:
        deque(chunks(), maxlen=0)
    if not as_json and not as_batches:
        summary.show()
    if summary.incidents and checks_order:
        warn_if_sorted(order_check)
    if report and not as_json:
        say(f"Wrote {report}.")
    return list(summary.incidents.values())


def _check_paths(files: Sequence[str], report: Path | None, *, as_batches: bool) -> None:
    if len(files) > 1 and not as_batches:
        raise BadInput("give one file, or add --batch to judge each file as one window")
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise BadInput(f"--report needs a file in a folder that exists, not {report}")
    for file in files:
        if report and report.exists() and Path(file).exists() and report.samefile(file):
            raise BadInput(f"--report would overwrite {file}")


def _json_lines(chunk: Backtest, incidents: dict[str, Incident]) -> Iterator[dict[str, Any]]:
    """Yield each window's verdict, with the incidents that are open after it. The critical ones come first."""
    critical_first = sorted(incidents.values(), key=lambda incident: incident.severity != "critical")
    for document in chunk.window_documents():
        window = document["window"]
        are_open = (one for one in critical_first if one.opened_window <= window < (one.resolved_window or math.inf))
        yield document | {"incidents": [{name: getattr(one, name) for name in _JSON_FIELDS} for one in are_open]}


class _Summary:
    """What the printed summary needs from a backtest: three numbers for each window, and the incidents."""

    def __init__(self, manifest: Manifest) -> None:
        self.incidents: dict[str, Incident] = {}
        self._manifest, self._state = manifest, AlarmState()
        self._rows = self._judged = self._drifted = 0
        self._labelled = np.zeros(0)
        self._places = array("d")  # This holds each window's first row, last row and time.
        self._positions: dict[int, np.ndarray] = {}  # The file positions of some windows' rows.

    def add(self, chunk: Backtest) -> None:
        """Add the results of one chunk."""
        size, self._state = self._manifest.window_rows, chunk.state
        self._labelled = chunk.performance.rows
        self.incidents.update((incident.id, incident) for incident in chunk.changes)
        self._rows += len(chunk.source_rows)
        for index, scored in enumerate(chunk.windows):
            positions = chunk.source_rows[index * size : (index + 1) * size]
            self._places.extend([positions[0], positions[-1], math.nan if scored.time is None else scored.time])
            self._judged += scored.verdict.status == "judged"
            self._drifted += scored.verdict.drift
            if scored.window in chunk.saved_rows:
                self._positions[scored.window] = positions.copy()
        wanted = windows_to_show(self.incidents.values(), chunk.state)
        self._positions = {window: rows for window, rows in self._positions.items() if window in wanted}

    def show(self) -> None:
        """Print the totals and each incident."""
        by_chance = f"chance alone gives about {self._manifest.alpha * self._judged:.1f}"
        say(f"Rows: {self._rows:,}. Windows judged: {self._judged:,}. Drifted: {self._drifted:,} ({by_chance}).")
        if (task := self._manifest.task) and len(self._labelled):
            measured, usual = write_values(metrics_of(task, self._labelled)), write_values(task.reference)
            say(f"The last {len(self._labelled):,} labelled rows have {measured}. The reference has {usual}.")
        for count, incident in enumerate(self.incidents.values(), 1):
            say()
            verb, style = ("paged", "bold red") if incident.severity == "critical" else ("warned", "bold yellow")
            say(f"Incident {count}: would have {verb} at {self._place(incident.opened_window)}", style)
            say(f"  Severity {incident.severity}")
            say(f"  What     {incident.summary}")
            for column, value in (incident.slice or {}).items():
                say(f"  Slice    {column} = {value}")
            say(f"  Began    in about {self._place(incident.began_window, as_range=True)}")
            end = incident.resolved_window
            say(f"  Ended    {'not by the end of the file' if end is None else self._place(end)}")
            places = self._positions[incident.unusual_window]
            outliers = [name_row(self._manifest, one, places) for one in incident.unusual_rows]
            if outliers:
                say(f"  Oddest   {', '.join(outliers)}")
        # The level from which evidence is worth a mention was chosen by hand.
        strongest, ratio = self._state.whole_rows.strongest, self._state.cusum_ratio
        if strongest and ratio > 0.35 and not self._state.incidents:
            say(f"At the end, the evidence was at {ratio:.0%} of the alarm threshold: {strongest.verdict.summary}")
        if not self._judged:
            say("There are too few rows to judge.")
        elif not self.incidents:
            say("Nothing would have paged.", "bold green")

    def _place(self, window: int, *, as_range: bool = False) -> str:
        """Name a window with the time at which it closed or, `as_range`, the times between which it filled."""
        first, last, closed = self._places[3 * window : 3 * window + 3]
        time = between(self._places[3 * window - 1] if window else None, closed) if as_range else clock(closed)
        return f"window {window} (rows {first:,.0f}–{last:,.0f}{time and ', '}{time})"
