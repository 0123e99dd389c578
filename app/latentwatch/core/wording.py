"""Put findings into the words that users read in verdicts and incidents."""

import math
from collections.abc import Sequence

from latentwatch.core.content_wording import content_phrase
from latentwatch.core.digits import write_numbers, write_shares
from latentwatch.core.findings import CONTENT, Finding

# The effect of a factor is its logarithm over the spread of the column's logarithms, which is seldom above this.
_WIDEST_LOG_SPREAD = 2.0


def describe(findings: Sequence[Finding]) -> str:
    """Say what changed in one column, such as "median 41 → 492, missing in 0% → 30% of rows"."""
    return ", ".join(map(_phrase, findings))


def headline(findings: Sequence[Finding]) -> str:
    """Describe the findings of one column, with its name and its slice, such as "carrier = WN: distance × 1.6"."""
    first, line = findings[0], describe(findings)
    if first.subject.symptom != "scatter" or first.partner is None:
        line = f"{first.subject.column}{' ' if _factor(first) else ': '}{line}"
    return "{} = {}: {}".format(*map(shorten, first.subject.slice), line) if first.subject.slice else line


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
    """Say what happened to the finding's column, without its name."""
    subject, observed = finding.subject, finding.observed
    if subject.symptom in CONTENT:
        return content_phrase(finding)
    match subject.symptom:
        case "absent":
            return (
                "holds only its commonest value"
                if subject.value is None
                else f"{_quoted(subject.value)} no longer occurs"
            )
        case "clock":
            return "is out of step with the other columns" if observed is None else "disagrees with the rows' time"
        case "unseen":
            return "holds values that it never took in the reference"
        case "median":
            return "takes the reference's median far more often than usual"
        case "scatter" if finding.partner is None:
            return "does not follow the other columns as it did"
        case "scatter":
            return f"{subject.column} and {finding.partner} no longer move together"
        case "relation" if finding.partner is not None:
            return f"out of step with {finding.partner}"
        case "rows":
            return "differs from the reference"
        case "duplicates":
            return f"one row is repeated {finding.count:,} times in {finding.total:,} rows"
        case "spread":
            ends = write_numbers(*finding.expected_range, *finding.observed_range, tolerance=finding.tolerance)
            return "middle 90% was {} to {}, now {} to {}".format(*ends)
    return "has changed" if observed is None else _phrase_of_figure(finding, observed)


def _phrase_of_figure(finding: Finding, observed: float) -> str:
    """Word a finding that has an observed figure."""
    match finding.subject.symptom:
        case "drift":
            side = "above" if observed > 0 else "below"
            return f"has stayed about {abs(observed):.1f} s.d. {side} its usual level for {finding.count} windows"
        case "default":
            return f"takes the value of about {write_numbers(observed)[0]} far more often than usual"
        case "missing" if finding.subject.slice:
            return f"missing in {write_shares(observed)[0]} of these rows"
        case "new_value":
            value = _quoted(finding.subject.value)
            what = f"new value {value}" if finding.count == 1 else f"{finding.count:,} new values, such as {value},"
            return f"{what} in {write_shares(observed)[0]} of {finding.unit}"
        case "range":
            low, high, extreme = write_numbers(*finding.expected_range, observed, tolerance=finding.tolerance)
            count = f"{finding.count:,} of {finding.total:,} {finding.unit}"
            return f"{count} outside the usual {low} to {high}, as far as {extreme}"
    return "has changed" if finding.expected is None else _phrase_of_change(finding, finding.expected, observed)


def _phrase_of_change(finding: Finding, expected: float, observed: float) -> str:
    """Word a finding that has both figures."""
    symptom, value, unit = finding.subject.symptom, finding.subject.value, finding.unit
    shares = {
        "missing": "missing",
        "gaps": "missing in many short gaps, which start",
        "stuck": "repeats the value before it",
        "rare_share": "rare values",
        "share": "new values" if value is None else _quoted(value),
    }
    if symptom in shares:
        return f"{shares[symptom]} in {' → '.join(write_shares(expected, observed))} of {unit}"
    old, new = write_numbers(expected, observed, tolerance=finding.tolerance)
    match symptom:
        case "vanished":
            return f"{_quoted(value)} has vanished (it was in {write_shares(expected)[0]} of {unit})"
        case "constant":
            return f"was always {old}, now {new} in {write_shares(finding.count / finding.total)[0]} of {unit}"
        case "one_value":
            return f"stuck at {new} (median was {old})"
        case "median_shift":
            return f"median {old} → {new}"
        case "mean_shift":
            return f"mean {old} → {new}"
        case "roughness":
            return f"changes {'more' if observed > expected else 'less'} from row to row than it did"
        case "low" | "high":
            return f"its {symptom}est values are about {new}, and were about {old} in the reference"
    return f"{_factor(finding)}about {new} where {old} is expected"


def _quoted(value: str | None) -> str:
    return repr(shorten(value or ""))


def _factor(finding: Finding) -> str:
    """Return a prefix such as "× 1.6, " if a mean has changed by a factor of at least 1.15, up or down."""
    if finding.subject.symptom not in ("level", "relation") or not finding.expected or finding.observed is None:
        return ""
    ratio = finding.observed / finding.expected
    if ratio <= 0 or abs(math.log(ratio)) > _WIDEST_LOG_SPREAD * finding.effect:
        return ""  # The mean was near zero, so a small shift only looks like a large factor.
    if ratio >= 1.15:
        return f"× {ratio:,.{1 if ratio < 10 else 0}f}, "
    return f"× {ratio:.2g}, " if ratio < 0.87 else ""
