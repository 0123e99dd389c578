"""Put findings into the words that users read in verdicts and incidents."""

from collections.abc import Sequence
from typing import assert_never

from latentwatch.core.digits import write_numbers, write_shares
from latentwatch.core.findings import Finding


def describe(findings: Sequence[Finding]) -> str:
    """Say what changed in one column, such as "median 41 → 492, missing in 0% → 30% of rows"."""
    return ", ".join(map(_phrase, findings))


def headline(findings: Sequence[Finding]) -> str:
    """Describe the findings of one column, and start with the column's name unless the words already have it."""
    subject = findings[0].subject
    is_named = subject.column is None or subject.symptom == "scatter"
    return describe(findings) if is_named else f"{subject.column}: {describe(findings)}"


def summarise(by_column: Sequence[Sequence[Finding]], whole_rows: Sequence[Finding], others: int, faint: bool) -> str:
    """Return a verdict's summary, in one line.

    Args:
        by_column: The findings of each column that is described, with the most changed column first.
        whole_rows: The findings that are about no single column.
        others: How many more columns stand out.
        faint: Whether even the most changed column hardly stands out.
    """
    lines = [headline(findings) for findings in by_column]
    if faint:
        lines[0] = f"no one column explains it; the most changed is {lines[0]}"
    if others > 0:
        lines.append(f"and {others} more {'column' if others == 1 else 'columns'}")
    return "; ".join([*map(_phrase, whole_rows), *lines])


def shorten(text: str, length: int = 60) -> str:
    """Cut a user's text to `length` characters and an ellipsis. The default was chosen to fit a table's cell."""
    return text if len(text) <= length else text[:length] + "…"


def _phrase(finding: Finding) -> str:
    subject, expected, observed, unit = finding.subject, finding.expected, finding.observed, finding.unit
    value = "rare values" if subject.value is None else repr(subject.value)

    def numbers(*values: float) -> list[str]:
        return write_numbers(*values, tolerance=finding.tolerance)

    match subject.symptom:
        case "missing" | "share":
            what = "missing" if subject.symptom == "missing" else value
            return f"{what} in {' → '.join(write_shares(expected, observed))} of {unit}"
        case "absent":
            return f"{value} has vanished (it was in {write_shares(expected)[0]} of {unit})"
        case "unseen":
            what = f"new value {value}" if finding.count == 1 else f"{finding.count:,} new values, such as {value},"
            return f"{what} in {write_shares(observed)[0]} of {unit}"
        case "constant":
            always, now = numbers(expected, observed)
            return f"was always {always}, now {now} in {write_shares(finding.count / finding.total)[0]} of {unit}"
        case "stuck":
            return "stuck at {} (median was {})".format(*numbers(observed, expected))
        case "range":
            low, high, extreme = numbers(*finding.expected_range, observed)
            count = f"{finding.count:,} of {finding.total:,} {unit}"
            return f"{count} outside the usual {low} to {high}, as far as {extreme}"
        case "median_shift":
            return "median {} → {}".format(*numbers(expected, observed))
        case "mean_shift":
            return "mean {} → {}".format(*numbers(expected, observed))
        case "spread":
            ends = numbers(*finding.expected_range, *finding.observed_range)
            return "middle 90% was {} to {}, now {} to {}".format(*ends)
        case "relation":
            return f"out of step with {finding.partner}"
        case "scatter":
            return f"{subject.column} and {finding.partner} no longer move together"
        case "drift":
            side = "above" if observed > 0 else "below"
            return f"has stayed about {abs(observed):.1f} s.d. {side} its usual level for {finding.count} windows"
        case "duplicates":
            return f"one row is repeated {finding.count:,} times in {finding.total:,} rows"
    assert_never(subject.symptom)
