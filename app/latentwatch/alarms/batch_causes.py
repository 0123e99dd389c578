"""Decide which changes in a batch are real, and sort them into causes. docs/batch.md explains the rule to users.

A batch is judged once, so no evidence is added up over time. The constants were chosen by hand.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from latentwatch.alarms.causes import follows_from, rank
from latentwatch.alarms.column_cusum import EFFECT_FLOOR
from latentwatch.alarms.state import OpenFinding
from latentwatch.alarms.steps import MATERIAL_EFFECT, threshold
from latentwatch.core.content_findings import UNUSABLE
from latentwatch.core.findings import CONTENT, DIRECT, INDIRECT, Finding, Severity, Subject
from latentwatch.core.results import Cause, Feature, Verdict
from latentwatch.core.wording import describe, headline

HINT = 3.0  # A finding with less evidence, in standard deviations, plays no part.

# The whole-row test gets a share of the budget. Beside the symptoms it is small, because two rows with a new category
# can give a small batch a tiny p-value.
_SHARE_ALONE, _SHARE_WITH_SYMPTOMS = 0.5, 0.01
_OWN_SCORE = 6.5  # From this score on, the whole-row test blames a column for a change of its own.
_RELATED, _CLOSE = 0.1, 0.4  # These are influences of one column on another, in standard deviations.
_MOST_SHIFTED = 3  # If more columns than this have moved, the population has changed, and that is one cause.
_MAX_SUMMARISED, _MAX_FINDINGS = 3, 32
_LEVELS = "level", "low", "high"
_OF_USABLE_CELLS = set(CONTENT) - set(UNUSABLE)


@dataclass(frozen=True, slots=True)
class BatchSymptoms:
    """Hold what the symptom statistics show in a batch. It is empty for a reference that has none.

    Attributes:
        findings: The differences from the reference whose evidence is at least `HINT`.
        tests: The number of statistics that were compared.
        columns: The columns that they cover.
        predictors: For each column, how far a change of one standard deviation in another moves its prediction.
        missing_with: For a column that has gone missing, the first column that is missing in the same rows.
    """

    findings: Sequence[Finding] = ()
    tests: int = 1
    columns: Collection[str] = ()
    predictors: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    missing_with: Mapping[str, str] = field(default_factory=dict)

    def link(self, one: str, other: str) -> float:
        """Return the larger of two columns' influences on each other."""
        return max(self.predictors.get(a, {}).get(b, 0.0) for a, b in ((one, other), (other, one)))


def find_causes(symptoms: BatchSymptoms, whole_rows: Verdict, budget: float, *, ordered: bool) -> tuple[Cause, ...]:
    """Return the causes of change in a batch, the critical ones first. A healthy batch has none.

    Args:
        symptoms: What the symptom statistics show.
        whole_rows: The verdict of the whole-row test on some of the batch's rows.
        budget: The least mean number of healthy batches between false alarms.
        ordered: Whether the reference was fitted in time order.
    """
    limit = threshold(symptoms.tests, budget)
    by_column: dict[str, list[Finding]] = defaultdict(list)
    for one in symptoms.findings:
        if one.evidence >= limit and one.effect >= EFFECT_FLOOR:
            by_column[one.subject.column].append(one)
    groups = _group(by_column, symptoms)
    repeated = [
        one for one in whole_rows.findings if one.subject.symptom == "duplicates" and len(groups) > _MOST_SHIFTED
    ]
    if repeated:  # One repeated row makes every column look stuck.
        groups = [list(by_column)]
    causes = [_cause_of_symptoms([one for name in group for one in by_column[name]], symptoms) for group in groups]
    if repeated:
        causes = [replace(causes[0], summary=f"{describe(repeated)}; {causes[0].summary}")]
    share = _SHARE_WITH_SYMPTOMS if symptoms.columns else _SHARE_ALONE
    if whole_rows.gross or (whole_rows.p_value <= share / budget and whole_rows.effect >= EFFECT_FLOOR):
        # In a text, a photo or a long vector, the symptoms account only for the cells that cannot be used.
        changed = {one.subject.column for one in whole_rows.findings if one.subject.symptom in _OF_USABLE_CELLS}
        covered = {*symptoms.columns, *by_column.keys() - changed}
        causes += _causes_of_rows(whole_rows, covered, is_alone=not causes, ordered=ordered)
    return tuple(sorted(causes, key=lambda cause: (cause.severity != "critical", -cause.effect)))


def _group(by_column: Mapping[str, list[Finding]], symptoms: BatchSymptoms) -> list[list[str]]:
    """Return the columns of each cause. A column that only follows another one's fault is in none."""
    broken: dict[str, list[str]] = defaultdict(list)
    shifted: list[list[str]] = []
    others = []
    for column, findings in by_column.items():
        kinds = {one.subject.symptom for one in findings}
        if any(map(is_direct, findings)):
            broken[symptoms.missing_with.get(column, column)].append(column)
        elif kinds.intersection(_LEVELS) and kinds.intersection(INDIRECT):  # The other columns do not explain it.
            close = [group for group in shifted if any(symptoms.link(column, one) > _CLOSE for one in group)]
            shifted = [*(group for group in shifted if group not in close), [*chain(*close), column]]
        else:
            others.append(column)
    moved = [column for group in shifted for column in group]
    faults = [one for group in (*broken.values(), moved) for column in group for one in by_column[column]]
    rest = [column for column in others if not all(_follows(one, faults, moved, symptoms) for one in by_column[column])]
    if len(moved) > _MOST_SHIFTED:
        shifted, rest = [], moved + rest
    return [group for group in (*broken.values(), *shifted, rest) if group]


def is_direct(finding: Finding) -> bool:
    """Say whether only a fault in the finding's own column can cause it."""
    symptom = finding.subject.symptom
    return symptom in DIRECT or symptom == "one_value" or (symptom == "share" and _is_new_value(finding))


def _is_new_value(finding: Finding) -> bool:
    return finding.subject.value is None or not finding.expected


def _follows(finding: Finding, faults: Sequence[Finding], moved: Sequence[str], symptoms: BatchSymptoms) -> bool:
    """Say whether a finding is a side effect of the faults in other columns."""
    subject = finding.subject
    if subject.slice and any(subject.slice[0] == fault.subject.column for fault in faults):
        return True
    if subject.symptom in INDIRECT and any(follows_from(fault, finding, symptoms.predictors) for fault in faults):
        return True
    return not subject.slice and any(symptoms.link(subject.column, column) > _RELATED for column in moved)


def _cause_of_symptoms(findings: list[Finding], symptoms: BatchSymptoms) -> Cause:
    """Make one cause of the findings in some columns, and describe each column by its clearest finding."""

    def blame(column: str) -> float:
        """A broken relation shows in all of its columns, but only the faulty one's own values move."""
        own = [one for one in symptoms.findings if one.subject.column == column]
        levels = [one.effect for one in own if one.subject.symptom not in INDIRECT]
        return 1 + max(levels) if levels else max(one.evidence for one in own) / 1e6

    # "one_value" is the batch's form of "stuck", and is ranked as that.
    stuck = {one.subject.column: one for one in findings if one.subject.symptom == "one_value"}
    known = [replace(one, subject=Subject("stuck", name)) for name, one in stuck.items()]
    known += [one for one in findings if one.subject.column not in stuck or one.subject.symptom == "missing"]
    ranked = [one.finding for one in rank([OpenFinding(finding=one, step=one.evidence) for one in known], [], blame)]
    ranked = [stuck[one.subject.column] if one.subject.symptom == "stuck" else one for one in ranked]
    firsts: dict[str, Finding] = {}
    for one in ranked:
        firsts.setdefault(one.subject.column, one)
    shown = [one for one in firsts.values() if one is ranked[0] or one.subject.symptom not in INDIRECT]
    told = {name: [one, *_replacement(one, ranked)] for name, one in firsts.items()}
    return Cause(
        severity="critical" if any(one.severity == "critical" for one in ranked) else "warning",
        effect=max(one.effect for one in ranked),
        summary=_listed([headline(told[one.subject.column]) for one in shown]),
        features=tuple(Feature(name, round(one.evidence, 2), describe(told[name])) for name, one in firsts.items()),
        findings=(*firsts.values(), *(one for one in ranked if one not in firsts.values()))[:_MAX_FINDINGS],
    )


def _replacement(finding: Finding, findings: Sequence[Finding]) -> list[Finding]:
    """Return the finding of the value that has gained the most, if a value of the same column has gone."""

    def gain(one: Finding) -> float:
        return (one.observed or 0) - (one.expected or 0)

    shares = [one for one in findings if (one.subject.symptom, one.subject.column) == ("share", finding.subject.column)]
    best = max(shares, key=gain, default=None)
    return [best] if finding.subject.symptom == "absent" and best and gain(best) > 0 else []


def _causes_of_rows(verdict: Verdict, covered: Collection[str], *, is_alone: bool, ordered: bool) -> list[Cause]:
    """Return the cause that the whole-row test has found, unless the symptoms account for it."""
    features = [one for one in verdict.features if one.change]
    if not is_alone:
        features = [one for one in features if one.name not in covered and one.score >= _OWN_SCORE]
        if not features:
            return []
    # Real series have spells of unusual rows, and only the symptoms allow for them.
    is_material = verdict.effect >= MATERIAL_EFFECT and not (ordered and covered)
    severity: Severity = "critical" if verdict.gross or is_material else "warning"
    findings = tuple(
        Finding(Subject("rows", one.name), severity=severity, effect=verdict.effect, evidence=one.score)
        for one in features or [Feature("", 0.0)]
    )
    summary = verdict.summary if is_alone else _listed([f"{one.name}: {one.change}" for one in features])
    return [Cause(severity, verdict.effect, summary, tuple(features), findings)]


def _listed(lines: Sequence[str]) -> str:
    more = len(lines) - _MAX_SUMMARISED
    return "; ".join([*lines[:_MAX_SUMMARISED], *([f"and {more} more"] if more > 0 else [])])
