"""Print the results of `check --batch`."""

from collections.abc import Sequence

from latentwatch.backtest import Backtest
from latentwatch.cli.rows_of_files import name_row
from latentwatch.cli.terminal import say
from latentwatch.data.manifest import Manifest


def show_batch(manifest: Manifest, files: Sequence[str], result: Backtest) -> None:
    """Print the verdict on one of the `files`, the incidents that are open after it, and those that it has resolved."""
    (scored,) = result.windows
    verdict, incidents = scored.verdict, result.state.incidents
    if scored.window:
        say()
    sampled = f" ({verdict.sampled_rows:,} sampled)" if verdict.sampled_rows != verdict.rows else ""
    head = f"{files[scored.window]}: {verdict.rows:,} rows{sampled}."
    if verdict.status != "judged":
        say(f"{head} There are too few rows to judge.")
        return
    if not verdict.causes:
        say(f"{head} Healthy.", "bold green")
    else:
        is_critical = any(one.severity == "critical" for one in incidents)
        say(f"{head} Would have {'paged' if is_critical else 'warned'}.", f"bold {'red' if is_critical else 'yellow'}")
    for incident in incidents:
        since = "" if incident.opened_window == scored.window else f" (open since {files[incident.opened_window]})"
        say(f"  {incident.severity.capitalize():8} {incident.summary}{since}")
    for incident in result.changes:
        if not incident.is_open:
            say(f"  Resolved {incident.summary}")
    if oddest := [name_row(manifest, one, result.source_rows) for one in verdict.unusual_rows]:
        say(f"  Oddest   {', '.join(oddest)}")
