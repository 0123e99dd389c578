"""Open an incident for each cause in a batch, and resolve it with the first batch that lacks the cause.

Batches and streamed windows do not affect each other's incidents, because they are different traffic.
"""

from dataclasses import replace

from msgspec import structs

from latentwatch.alarms.batch_causes import is_direct
from latentwatch.alarms.budget import FalseAlarmBudget
from latentwatch.alarms.opening import new_incident
from latentwatch.alarms.rule import MAX_OPEN, AlarmUpdate, reset, update_alarm
from latentwatch.alarms.state import AlarmState, Incident, OpenFinding, OpenIncident, ScoredWindow
from latentwatch.alarms.steps import MATERIAL_EFFECT
from latentwatch.core.content_findings import UNUSABLE
from latentwatch.core.findings import Finding
from latentwatch.core.results import Cause

_SUDDEN = 1.5  # Chosen by hand. A change that has grown by this factor since the last batch is no longer gradual.


def update_with_batches(state: AlarmState, scored: ScoredWindow, budget: FalseAlarmBudget, prefix: str) -> AlarmUpdate:
    """Take one window into account, whether it is a batch or was streamed."""
    verdict = scored.verdict
    if verdict.status != "judged" or (verdict.sampled_rows is None and not any(one.of_batch for one in state.open)):
        return update_alarm(state, scored, budget, prefix)
    replaced: tuple[Incident, ...] = ()
    if state.reference not in (None, verdict.reference):
        state, replaced = reset(state, scored.window, scored.time)
    of_batches = tuple(one for one in state.open if one.of_batch)
    state = structs.replace(
        state, reference=verdict.reference, open=tuple(one for one in state.open if not one.of_batch)
    )
    if verdict.sampled_rows is None:
        state, changes = update_alarm(state, scored, budget, prefix)
    else:
        of_batches, changes = _after_batch(of_batches, scored, prefix)
    oldest_first = sorted(state.open + of_batches, key=lambda one: one.incident.opened_window)
    return AlarmUpdate(structs.replace(state, open=tuple(oldest_first)), replaced + changes)


def _after_batch(
    before: tuple[OpenIncident, ...], scored: ScoredWindow, prefix: str
) -> tuple[tuple[OpenIncident, ...], tuple[Incident, ...]]:
    """Return the incidents that are open after a batch, and those that it has resolved or opened."""
    causes, lasting, changes = scored.verdict.causes, [], []
    for owner in before:
        if cause := next((one for one in causes if _is_same(owner, one)), None):
            lasting.append(replace(owner, tracked=(replace(owner.tracked[0], step=cause.effect),)))
        else:
            changes.append(
                replace(owner.incident, resolved_window=scored.window, resolved_at=scored.time, ending="recovered")
            )
    for number, cause in enumerate(causes):
        owners = [owner for owner in before if _is_same(owner, cause)]
        is_known = any(not _is_worse(owner, cause) for owner in owners) and not _has_spread(owners, cause)
        if not is_known and sum(one.incident.severity == cause.severity for one in lasting) < MAX_OPEN[cause.severity]:
            lasting.append(_open(cause, scored, f"{prefix}{scored.window}{f'-{number + 1}' if number else ''}"))
            changes.append(lasting[-1].incident)
    return tuple(lasting), tuple(changes)


def _is_same(owner: OpenIncident, cause: Cause) -> bool:
    """Say whether a cause still has the finding for which an incident was opened."""
    return _kind(owner.tracked[0].finding) in map(_kind, cause.findings)


def _kind(finding: Finding) -> tuple[str, str]:
    """Return a finding's column and its kind of fault. One fault may show different symptoms in different batches."""
    return finding.subject.column, "missing" if finding.subject.symptom in UNUSABLE else "values"


def _is_worse(owner: OpenIncident, cause: Cause) -> bool:
    """Say whether a cause that was a warning has become critical. A drift that only creeps on stays a warning."""
    if owner.incident.severity == "critical" or cause.severity == "warning":
        return False
    earlier = owner.tracked[0].step
    return is_direct(cause.findings[0]) or cause.effect >= max(earlier + MATERIAL_EFFECT, _SUDDEN * earlier)


def _has_spread(owners: list[OpenIncident], cause: Cause) -> bool:
    """Say whether a cause has broken a column that none of its incidents names."""
    named = {column for owner in owners for column in owner.columns}
    return any(
        is_direct(one) and one.severity == "critical" and one.subject.column not in named for one in cause.findings
    )


def _open(cause: Cause, scored: ScoredWindow, incident_id: str) -> OpenIncident:
    """Make the incident of a cause. Its one tracked finding has the cause's latest effect as its `step`."""
    features = cause.features
    findings = tuple(replace(one, began_window=scored.window) for one in cause.findings[: max(1, len(features))])
    incident = new_incident(incident_id, replace(cause, findings=findings), findings[0], scored.time, scored, scored)
    tracked = (OpenFinding(finding=findings[0], step=cause.effect),)
    return OpenIncident(incident=incident, tracked=tracked, columns=tuple(one.name for one in features), of_batch=True)
