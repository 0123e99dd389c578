"""`check`: the backtest, for people or as JSON."""

from datetime import UTC, datetime
from pathlib import Path

import msgspec

from latentwatch.backtest import Backtest, replay
from latentwatch.cli.terminal import say
from latentwatch.manifest import check_name
from latentwatch.reference import load


def check_file(models: Path, name: str, file: str, budget: str | None, device: str, *, as_json: bool) -> bool:
    """Whether anything would have paged."""
    reference = load(models / check_name(name), device)
    ledger = replay(reference, file, budget)
    if as_json:
        for document in ledger.window_documents():
            print(msgspec.json.encode(document).decode())
    else:
        _tell(ledger, reference.manifest.window_rows, reference.manifest.alpha)
    return bool(ledger.incidents)


def _tell(ledger: Backtest, size: int, alpha: float) -> None:
    def place(number: int) -> str:
        scored = ledger.windows[number]
        time = "" if scored.time is None else f", {datetime.fromtimestamp(scored.time, UTC):%Y-%m-%d %H:%M} UTC"
        first, last = ledger.source_rows[[number * size, number * size + scored.verdict.rows - 1]]
        return f"window {number} (rows {first:,}–{last:,}{time})"

    verdicts = [scored.verdict for scored in ledger.windows]
    judged, drifted = sum(v.status == "judged" for v in verdicts), sum(v.drift for v in verdicts)
    rows = sum(verdict.rows for verdict in verdicts)
    by_chance = f"chance alone gives about {alpha * judged:.1f}"
    say(f"Rows: {rows:,}. Windows judged: {judged:,}. Drifted: {drifted:,} ({by_chance}).")
    for count, incident in enumerate(ledger.incidents, 1):
        say()
        say(f"Incident {count}: would have paged at {place(incident.opened_window)}", "bold red")
        say(f"  What     {incident.summary}")
        say(f"  Began    about {place(incident.began_window)}")
        end = incident.resolved_window
        say(f"  Ended    {'not by the end of the file' if end is None else place(end)}")
        places = ledger.source_rows[incident.unusual_window * size :]
        oddest = (f"row {places[one.row]}" if one.id is None else f"id {one.id}" for one in incident.unusual_rows)
        say(f"  Oddest   {', '.join(oddest)}")
    if (strongest := ledger.state.strongest) and ledger.state.pressure > 0.35:
        say(f"At the end, evidence was {ledger.state.pressure:.0%} of the way to a page: {strongest.verdict.summary}")
    if not ledger.incidents:
        say(
            "Nothing would have paged." if judged else "Too few rows to judge.",
            "bold green" if judged else None,
        )
