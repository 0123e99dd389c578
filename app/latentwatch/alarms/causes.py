"""Decide which findings an open incident accounts for, and which of a new incident's findings is its cause.

The rules and their constants were set by hand on the tuning streams of benchmarks/replay.py. They trade a second
incident for the same cause against a new cause that goes unreported.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from latentwatch.alarms.state import OpenFinding, OpenIncident
from latentwatch.core.content_findings import content_weight, is_side_effect
from latentwatch.core.findings import CONTENT, DIRECT, Finding, Subject
from latentwatch.core.steps import LONGEST

Predictors = Mapping[str, Mapping[str, float]]  # This is the type of `SymptomTable.predictors`.

# A column's findings are listed in this order, so that the symptom which best describes the fault comes first.
_CLEAREST_FIRST = (
    *("clock", "missing", "gaps", "stuck", "absent", "median", "default", "share", "relation", "level"),
    *("high", "low", "scatter", "roughness", "unseen", "rows", "drift"),
)
_FAMILIES = ("missing", "gaps"), ("stuck", "default", "median")  # One fault shows the symptoms of a family together.
_TOTAL = "stuck", "clock"  # After one of these, nothing else that the column shows means anything.
# Both are in standard deviations. A hint with more evidence than the first may be named as a cause. A step with more
# than the second is unlikely to be a side effect.
_STRONG_HINT, _CLEAR = 4.0, 10.0
# These faults move their column by up to this many standard deviations, whatever their effect is. A missing value is
# replaced by the column's mean, but a column may be stuck anywhere up to where its scores are clipped.
_SHIFTS = {"missing": 1.0, "gaps": 1.0, "stuck": 12.0}
_SLICE_HINT = 3.5  # A column has dozens of slices, so one of them often shows less evidence than this by chance.
_FAR_LARGER = 2.0  # A change must be this many times the open incident's to count as another fault in the same column.


def accounts_for(owner: OpenIncident, found: OpenFinding, predictors: Predictors) -> bool:
    """Say whether a finding is only a later sign of an open incident's cause."""
    new, subject, incident = found.finding, found.finding.subject, owner.incident
    if incident.severity == "warning" or found.position is None:
        # A warning hides nothing critical, and the whole-row sum has counted only what no incident explains.
        return new.severity == "warning" and (owner.is_wide or subject.column in _covered_columns(owner, found))
    if owner.is_wide and (new.severity == "warning" or new.began_window <= incident.opened_window + LONGEST):
        return True  # A wide incident tracks only some of its findings, and the others last as steps and as far levels.
    is_slight_or_soon = new.severity == "warning" or new.began_window <= incident.opened_window + 1
    if is_side_effect(new) and is_slight_or_soon and subject.column in _broken_columns(owner):
        return True
    side_effect = _side_effect(owner, new, predictors) if found.is_indirect else 0.0
    return new.effect < max(_own_effect(owner, subject), side_effect)


def _covered_columns(owner: OpenIncident, found: OpenFinding) -> set[str]:
    """Return the columns in which an incident stands for a warning like this one. The vaguer that is, the more."""
    if found.is_indirect or found.finding.subject.symptom == "drift" or owner.incident.severity == "critical":
        return {*owner.columns, *owner.followers}
    return set(owner.columns) if found.position is None else {one.finding.subject.column for one in owner.tracked}


def _broken_columns(owner: OpenIncident) -> set[str]:
    """Return the columns in which an incident's fault lies."""
    direct = {one.finding.subject.column for one in owner.tracked if one.is_direct}
    return direct | {finding.subject.column for finding in owner.incident.findings[:1]}


def _own_effect(owner: OpenIncident, subject: Subject) -> float:
    """Return the largest effect in a subject that an incident's findings in the same column explain."""
    known = [one.finding for one in owner.tracked if one.finding.subject.column == subject.column]
    if subject.symptom in DIRECT:  # Only a fault of the same family, in the same rows or more, explains these.
        family = next((some for some in _FAMILIES if subject.symptom in some), (subject.symptom,))
        known = [one for one in known if one.subject.symptom in family and one.subject.value == subject.value]
        known = [one for one in known if one.subject.slice in (None, subject.slice)]
    elif subject.column in _broken_columns(owner):
        if subject.symptom in ("scatter", "roughness") or any(one.subject.symptom in _TOTAL for one in known):
            return math.inf
        known = known or [owner.incident.findings[0]]
    return _FAR_LARGER * max((one.effect for one in known), default=0.0)


def _side_effect(owner: OpenIncident, new: Finding, predictors: Predictors) -> float:
    """Return the largest effect that an incident explains in the relation of a column that it has not broken."""
    subject, broken = new.subject, _broken_columns(owner)
    if subject.column in broken:
        return 0.0
    if new.began_window <= owner.incident.opened_window + 1:
        return math.inf
    # Predictions from a column that is only offset are as steady as before, so a clear step is a new fault.
    is_steady = all(one.finding.subject.symptom not in (*_TOTAL, "missing") for one in owner.tracked)
    if is_steady and subject == Subject("relation", subject.column) and new.evidence >= _CLEAR:
        return 0.0
    influence = sum(predictors.get(subject.column, {}).get(column, 0.0) for column in broken)
    return _FAR_LARGER**2 * influence * max(1.0, owner.incident.effect)


def follows_from(cause: Finding, other: Finding, predictors: Predictors) -> bool:
    """Say whether a fault in the cause's column is enough to explain another column's broken relation."""
    influence = predictors.get(other.subject.column, {}).get(cause.subject.column, 0.0)
    shift = _SHIFTS.get(cause.subject.symptom, _FAR_LARGER * max(1.0, cause.effect))
    is_in_its_slice = cause.subject.slice is not None and other.subject.slice == cause.subject.slice
    return is_in_its_slice or other.effect < _FAR_LARGER * influence * shift


def began_with(owner: OpenIncident, new: Finding) -> bool:
    """Say whether a new finding began at about the same time as an open incident, and before that incident opened."""
    incident = owner.incident
    is_in_time = incident.began_window - 2 <= new.began_window < incident.opened_window
    return is_in_time and (incident.severity == "critical" or new.severity == "warning")


def rank(
    findings: Sequence[OpenFinding], support: Sequence[OpenFinding], blame: Callable[[str], float]
) -> list[OpenFinding]:
    """Order findings with the likeliest cause first, and keep a slice only if the change is confined to it.

    A fault in one column also changes the relations of the others. So direct symptoms come first, and then the
    columns with the most `blame`. The findings in `support` are below the threshold, and only say where to look.
    """
    support = [one for one in support if one.finding.subject.symptom != "unseen"]  # These count only in `blame`.
    findings = _with_likely_causes(findings, [one for one in support if one.finding.evidence > _STRONG_HINT], blame)
    columns = {one.finding.subject.column for one in findings}
    support = [one for one in support if one.finding.subject.column in columns]
    kept = [*(one for one in findings if not _has_slice(one)), *_confined_slices(findings, support)] or findings
    direct = {one.finding.subject.column: 1 for one in kept if one.is_direct}
    direct |= {one.finding.subject.column: 2 for one in kept if one.finding.subject.symptom == "clock"}
    slicing = {one.finding.subject.slice[0] for one in kept if one.finding.subject.slice}
    blames = {column: blame(column) for column in columns}

    def key(one: OpenFinding) -> tuple:
        column, symptom = one.finding.subject.column, one.finding.subject.symptom
        by_column = column in slicing, -direct.get(column, 0), -blames[column], column
        if symptom in CONTENT:  # These come after "missing", and among themselves by their size.
            return *by_column, True, _CLEAREST_FIRST.index("gaps"), -content_weight(one.finding)
        return *by_column, not _has_slice(one), _CLEAREST_FIRST.index(symptom), -one.finding.evidence

    return sorted(kept, key=key)


def _with_likely_causes(
    findings: Sequence[OpenFinding], hints: list[OpenFinding], blame: Callable[[str], float]
) -> list[OpenFinding]:
    """Add the strong hints that may describe the cause better than the findings that reached the threshold first."""
    # A new value opens an incident at once, and a change in its slice is the likelier cause.
    values = {(one.finding.subject.column, one.finding.subject.value) for one in findings}
    in_slices = [one for one in hints if one.finding.subject.slice in values]
    # The first sign of a change in text or photos may not be the one that describes it best.
    contents = {one.finding.subject.column for one in findings if one.finding.subject.symptom in CONTENT}
    found = [*findings, *in_slices, *(one for one in hints if one.finding.subject.column in contents)]
    if all(one.is_indirect for one in found):
        places = {None, *(one.finding.subject.slice for one in found)}
        most = max(map(blame, {one.finding.subject.column for one in found}))
        hints = [one for one in hints if one.finding.subject.slice in places]
        found += [one for one in hints if one.is_direct or blame(one.finding.subject.column) > most]
    return found


def _confined_slices(findings: list[OpenFinding], support: list[OpenFinding]) -> list[OpenFinding]:
    """Return, for each column whose change is confined to a slice, the finding of the slice with the largest step."""
    whole = [one.finding for one in (*findings, *support) if not _has_slice(one)]
    hints = [one for one in support if one.finding.evidence >= _SLICE_HINT]
    sliced = list(filter(_has_slice, (*findings, *hints)))
    confined = sorted((one for one in sliced if _is_confined(one.finding, whole)), key=lambda one: abs(one.step))
    critical = {
        one.finding.subject.column for one in findings if _has_slice(one) and one.finding.severity == "critical"
    }
    chosen = []
    for column, one in {one.finding.subject.column: one for one in confined}.items():
        if (
            one.finding.subject.symptom == "scatter"
        ):  # A factor also moves the slice's mean, which says it more plainly.
            mean = replace(one.finding.subject, symptom="relation")
            one = next((other for other in sliced if other.finding.subject == mean), one)
        chosen.append(one.with_severity("critical") if column in critical else one)
    return chosen


def _has_slice(one: OpenFinding) -> bool:
    return one.finding.subject.slice is not None


def _is_confined(sliced: Finding, whole: Sequence[Finding]) -> bool:
    """Say whether the change in a slice is far larger than any that all the rows of its column show."""
    if sliced.subject.symptom == "missing":
        return (sliced.observed or 0) > 3 * (sliced.expected or 0) + 0.25
    own = [one for one in whole if one.subject.column == sliced.subject.column]
    if any(one.subject.symptom in ("missing", "gaps") and one.evidence > sliced.evidence for one in own):
        return False
    broad = "level", "relation", "scatter", "roughness", "stuck", "default", "median"
    # A change in a slice is diluted in the whole column, so the column seldom shows it more clearly than the slice.
    shares = [(one, 0.3 if one.evidence > sliced.evidence else 0.6) for one in own if one.subject.symptom in broad]
    return all(one.effect < share * sliced.effect for one, share in shares)
