"""Make a new incident of ranked findings: choose what it shows, and what it follows until it resolves."""

from dataclasses import replace

from latentwatch.alarms.causes import follows_from
from latentwatch.alarms.state import Incident, OpenFinding, OpenIncident, ScoredWindow
from latentwatch.alarms.whole_rows import with_blamed
from latentwatch.core.content_findings import clearest_content
from latentwatch.core.findings import CONTENT, Finding, Severity
from latentwatch.core.results import Cause, Feature, Verdict
from latentwatch.core.wording import describe, headline

# These were chosen by hand, to bound the size of the state and of a message.
MAX_TRACKED = 32
_MAX_SHOWN, _MAX_SUMMARISED = 5, 3


def open_incident(
    ranked: list[OpenFinding],
    severity: Severity,
    scored: ScoredWindow,
    strongest: ScoredWindow | None,
    times: dict[int, float | None],
    prefix: str,
) -> OpenIncident:
    """Make one incident of some findings.

    Args:
        ranked: The findings, with the likeliest cause first.
        severity: The highest severity among them.
        scored: The window that opens the incident.
        strongest: The highest-scoring window of the whole-row CUSUM, or None if that has not reached its threshold.
        times: The time of each recent window, by its number.
        prefix: The text that starts the incident's id.
    """
    ranked = _most_specific(ranked, severity)
    firsts: dict[str, Finding] = {}
    for one in ranked:
        firsts.setdefault(one.finding.subject.column, one.finding)
    cause, own = ranked[0].finding, {one.finding.subject.column for one in ranked if not one.is_indirect}
    summarised, listed = _to_show(list(firsts.values()), own, scored.verdict)
    shown = strongest if strongest and cause.subject.symptom == "rows" else scored
    verdict = shown.verdict
    summary, features = (
        _words_of_rows(verdict) if cause.subject.symptom == "rows" else _words(summarised, listed, ranked)
    )
    described = Cause(severity, cause.effect, summary, features, tuple(listed[:MAX_TRACKED]))
    incident = new_incident(f"{prefix}{scored.window}", described, cause, times.get(cause.began_window), scored, shown)
    # Broken relations of other columns do not keep the incident open. They end with the cause, and the next fault may
    # break them again.
    tracked = [one for one in ranked if one.finding.subject.column == cause.subject.column or not one.is_indirect]
    owner = OpenIncident(
        incident=incident,
        tracked=tuple(tracked[:MAX_TRACKED]),
        columns=tuple(firsts),
        is_wide=len(firsts) > MAX_TRACKED,
    )
    return with_blamed(owner, (strongest or scored).verdict)


def new_incident(
    incident_id: str, cause: Cause, first: Finding, began_at: float | None, opened: ScoredWindow, shown: ScoredWindow
) -> Incident:
    """Make the record of an incident. `first` gives its slice and its start, and `shown` its scores and its rows."""
    verdict = shown.verdict
    return Incident(
        id=incident_id,
        severity=cause.severity,
        slice=dict([first.subject.slice]) if first.subject.slice else None,
        findings=cause.findings,
        began_window=first.began_window,
        began_at=began_at,
        opened_window=opened.window,
        opened_at=opened.time,
        reference=verdict.reference,
        rows=verdict.rows,
        score=verdict.score,
        p_value=verdict.p_value,
        effect=cause.effect,
        summary=cause.summary,
        features=cause.features[:_MAX_SHOWN],
        unusual_window=shown.window,
        unusual_rows=verdict.unusual_rows,
    )


def _most_specific(ranked: list[OpenFinding], severity: Severity) -> list[OpenFinding]:
    """Keep only the steps unless the severity rests on a CUSUM, because they say more and resolve sooner."""
    steps = [one for one in ranked if one.position is not None]
    critical = [one for one in ranked if one.finding.severity == "critical"]
    if steps and (not critical or any(one in steps for one in critical)):
        return steps
    # A column's CUSUM that reaches its threshold now is a slow drift, and is not part of a sudden fault.
    return [one for one in ranked if severity == "warning" or one.finding.subject.symptom != "drift"] or ranked


def _to_show(findings: list[Finding], own: set[str], verdict: Verdict) -> tuple[list[Finding], list[Finding]]:
    """Return the findings for the summary, and those for the list of columns.

    `findings` has one for each column, with the cause first. The columns in `own` show more than a broken relation.
    """
    cause, predictors = findings[0], verdict.symptoms.statistics.predictors if verdict.symptoms else {}
    certain = [one for one in findings if one is cause or one.subject.column in own]
    if cause.subject.column not in own:  # The fault may then lie in any of the columns.
        return certain, findings
    unexplained = [one for one in findings if one in certain or not follows_from(cause, one, predictors)]
    return ([_with_values(one, verdict) for one in unexplained],) * 2


def _with_values(step: Finding, verdict: Verdict) -> Finding:
    """Put a step as the verdict does, if that names the value at which its column is stuck, or the new values."""
    plainer = {"stuck": "one_value", "absent": "new_value"}.get(step.subject.symptom)
    for one in verdict.findings:
        if (one.subject.column, one.subject.symptom) == (step.subject.column, plainer):
            return replace(
                one, severity=step.severity, began_window=step.began_window, effect=step.effect, evidence=step.evidence
            )
    return step


def _words(
    summarised: list[Finding], listed: list[Finding], ranked: list[OpenFinding]
) -> tuple[str, tuple[Feature, ...]]:
    def told(first: Finding) -> list[Finding]:
        """Return what is said of a column. One finding alone may not tell what happened to text or photos."""
        if first.subject.symptom not in CONTENT:
            return [first]
        return clearest_content(one.finding for one in ranked if one.finding.subject.column == first.subject.column)

    lines = [headline(told(one)) for one in summarised[:_MAX_SUMMARISED]]
    if len(summarised) > _MAX_SUMMARISED:
        lines.append(f"and {len(summarised) - _MAX_SUMMARISED} more")
    return "; ".join(lines), tuple(
        Feature(one.subject.column, round(one.evidence, 2), describe(told(one))) for one in listed
    )


def _words_of_rows(verdict: Verdict) -> tuple[str, tuple[Feature, ...]]:
    first = "".join(f"{one.name}: {one.change or 'differs from the reference'}" for one in verdict.features[:1])
    return verdict.summary or first, verdict.features
