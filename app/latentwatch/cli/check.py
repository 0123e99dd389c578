"""`check`: the backtest, for people or as JSON."""

import math
from array import array
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from latentwatch.alarms import AlarmState, Incident
from latentwatch.backtest import Backtest, join_parts, replay_in_parts
from latentwatch.cli.terminal import say
from latentwatch.core.errors import BadInput
from latentwatch.data.manifest import Manifest, check_name
from latentwatch.detection import load


def check_file(
    models: Path,
    name: str,
    file: str,
    budget: str | None,
    device: str,
    *,
    as_json: bool,
    report: Path | None,
    **reading: Any,
) -> bool:
    """Whether anything would have paged."""
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise BadInput(f"--report needs a file in a folder that exists, not {report}")
    if report and report.exists() and Path(file).exists() and report.samefile(file):
        raise BadInput(f"--report would overwrite {file}")
    reference = load(models / check_name(name), device)
    story = _Story(reference.manifest)

    def parts() -> Iterator[Backtest]:
        for part in replay_in_parts(reference, file, budget, **reading):
            story.follow(part)
            if as_json:
                print(msgspec.json.Encoder().encode_lines(part.window_documents()).decode(), end="")
            yield part

    if report:
        from latentwatch.cli.report import write_report

        write_report(report, name, reference, join_parts(parts()), "standard input" if file == "-" else Path(file).name)
    else:
        deque(parts(), maxlen=0)
    if not as_json:
        story.tell()
        if report:
            say(f"Wrote {report}.")
    return bool(story.incidents)


class _Story:
    """All that the summary needs of a backtest: three numbers for each window, and the incidents."""

    def __init__(self, manifest: Manifest) -> None:
        self.incidents: dict[str, Incident] = {}
        self._manifest, self._state = manifest, AlarmState()
        self._rows = self._judged = self._drifted = 0
        self._places = array("d")  # first row, last row, time
        self._positions: dict[int, np.ndarray] = {}  # of the rows of a few windows, in the file

    def follow(self, part: Backtest) -> None:
        size, self._state = self._manifest.window_rows, part.state
        self.incidents.update((incident.id, incident) for incident in part.changes)
        self._rows += len(part.source_rows)
        for index, scored in enumerate(part.windows):
            positions = part.source_rows[index * size : (index + 1) * size]
            self._places.extend([positions[0], positions[-1], math.nan if scored.time is None else scored.time])
            self._judged += scored.verdict.status == "judged"
            self._drifted += scored.verdict.drift
            if scored.window in part.kept:
                self._positions[scored.window] = positions.copy()
        wanted = {incident.unusual_window for incident in self.incidents.values()}
        wanted.add(part.state.strongest.window if part.state.strongest else -1)
        self._positions = {window: rows for window, rows in self._positions.items() if window in wanted}

    def tell(self) -> None:
        by_chance = f"chance alone gives about {self._manifest.alpha * self._judged:.1f}"
        say(f"Rows: {self._rows:,}. Windows judged: {self._judged:,}. Drifted: {self._drifted:,} ({by_chance}).")
        for count, incident in enumerate(self.incidents.values(), 1):
            say()
            say(f"Incident {count}: would have paged at {self._place(incident.opened_window)}", "bold red")
            say(f"  What     {incident.summary}")
            say(f"  Began    about {self._place(incident.began_window)}")
            end = incident.resolved_window
            say(f"  Ended    {'not by the end of the file' if end is None else self._place(end)}")
            places = self._positions[incident.unusual_window]
            oddest = [f"row {places[one.row]}" if one.id is None else f"id {one.id}" for one in incident.unusual_rows]
            if oddest:
                say(f"  Oddest   {', '.join(oddest)}")
        if (strongest := self._state.strongest) and (pressure := self._state.cusum_ratio) > 0.35:
            say(f"At the end, evidence was {pressure:.0%} of the way to a page: {strongest.verdict.summary}")
        if not self._judged:
            say("Too few rows to judge.")
        elif not self.incidents:
            say("Nothing would have paged.", "bold green")

    def _place(self, window: int) -> str:
        first, last, seconds = self._places[3 * window : 3 * window + 3]
        time = "" if math.isnan(seconds) else f", {datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
        return f"window {window} (rows {first:,.0f}–{last:,.0f}{time})"
