"""Add up the evidence of the whole-row test, and detect when its findings end.

The CUSUM (cumulative sum) adds log-likelihood ratios, so healthy traffic takes at least e^threshold windows on average
to reach the threshold (Lorden, 1971). The threshold is therefore the log of the false-alarm budget.

The constants were chosen by hand. Those for opening trade a quick alarm against alarms on short bursts, and those for
recovery trade a quick resolution against an incident that opens again. benchmarks/budget.py measures the false alarms.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from latentwatch.alarms.column_cusum import EFFECT_FLOOR, ColumnCusum
from latentwatch.alarms.state import OpenFinding, OpenIncident, RowsCusum, ScoredWindow
from latentwatch.alarms.steps import MATERIAL_EFFECT, StepTest
from latentwatch.core.findings import Finding, Subject
from latentwatch.core.results import Feature, MeanShifts, Verdict

_NATS_PER_SIGMA = 3.0  # Each standard deviation of evidence adds this much to the CUSUM.
_LARGEST_DROP = 1.0  # A healthy window takes away at most this evidence, so a fault in every other window adds up.
_RECOVERY_MARGIN = 0.75  # Evidence must lie this far below zero to count as recovery.
_LARGEST_RECOVERY_STEP = 1.5
_RECOVERY_THRESHOLD = 4.0
_FULL_POWER = 100.0  # With rows × effect² this large, a window would show the change at ten standard errors.
_STILL_SHIFTED = 0.15  # A column whose CUSUM is above this share of its threshold has not recovered.
_MEMORY = 8  # The recent effect is an average over about this many windows.
_LISTED = 20  # A verdict lists at most this many columns.
# The next two are a verdict's scores for a column, in standard deviations of the null.
_TOUCHED = 3.5  # From this score on, a new incident is taken to explain the column.
_OWN_CAUSE = 6.5  # A column that only follows another one's fault scores at most 4.5.


def fewest_windows_to_alarm(*, autocorrelated: bool) -> int:
    """Return how many windows the strongest possible change takes to open an incident."""
    return math.ceil(1 / _largest_step(autocorrelated=autocorrelated))


def _largest_step(*, autocorrelated: bool) -> float:
    """Return the largest share of the threshold that one window can add, so that no window opens an incident alone.

    It takes two windows, or three if they are autocorrelated, because one burst can then span two.
    """
    return 0.4 if autocorrelated else 0.6


def with_blamed(owner: OpenIncident, verdict: Verdict) -> OpenIncident:
    """Let an incident explain the columns that a verdict blames."""
    touched = [feature for feature in verdict.features if feature.score >= _TOUCHED]
    columns = dict.fromkeys([*owner.columns, *(feature.name for feature in touched if feature.score >= _OWN_CAUSE)])
    followers = dict.fromkeys([*owner.followers, *(feature.name for feature in touched)])
    is_wide = owner.is_wide or len(touched) >= _LISTED
    return replace(owner, columns=tuple(columns), followers=tuple(followers), is_wide=is_wide)


def _explains(owner: OpenIncident, feature: Feature) -> bool:
    return feature.name in owner.columns or (feature.name in owner.followers and feature.score < 2 * _OWN_CAUSE)


def _evidence(verdict: Verdict) -> float:
    """Return a window's evidence. A gross fault counts in full, and a negligible effect counts as clearly healthy."""
    if verdict.gross:
        return math.inf
    return (
        verdict.evidence
        if verdict.effect >= EFFECT_FLOOR
        else min(verdict.evidence, -_RECOVERY_MARGIN - _LARGEST_RECOVERY_STEP)
    )


def _has_stepped(cusum: RowsCusum, verdict: Verdict) -> bool:
    """Say whether the change in a window is material, and far larger than the one in the recent past."""
    # Healthy windows show an effect of about 3 / √rows.
    recent = 3 / math.sqrt(verdict.rows) if cusum.recent_effect is None else cusum.recent_effect
    return verdict.effect >= max(recent + MATERIAL_EFFECT, 1.5 * recent) or (verdict.gross and not cusum.was_gross)


def _unexplained(cusum: RowsCusum, verdict: Verdict, incidents: Sequence[OpenIncident]) -> tuple[float, list[Feature]]:
    """Return the evidence that neither the open incidents nor the context explain, and the columns it may be about."""
    if _has_stepped(cusum, verdict):  # A warning accounts for no step.
        incidents = [one for one in incidents if one.incident.severity == "critical"]
    confounded = verdict.symptoms.confounded if verdict.symptoms and not verdict.gross else ()
    if not incidents and not confounded:
        return _evidence(verdict), list(verdict.features)
    others = [feature for feature in verdict.features if not any(_explains(one, feature) for one in incidents)]
    others = [feature for feature in others if feature.name not in confounded]
    if not others or any(one.is_wide for one in incidents):
        return -math.inf, others
    return min(_evidence(verdict), others[0].score - _OWN_CAUSE), others


def accumulate(cusum: RowsCusum, scored: ScoredWindow, incidents: Sequence[OpenIncident], budget: float) -> RowsCusum:
    """Add the evidence of one window that the open incidents do not explain. `budget` is in windows."""
    verdict = scored.verdict
    evidence, features = _unexplained(cusum, verdict, incidents)
    nats = _NATS_PER_SIGMA * verdict.weight * max(evidence, -_LARGEST_DROP)
    ratio = min(1.0, cusum.ratio + min(_largest_step(autocorrelated=verdict.weight <= 0.99), nats / math.log(budget)))
    if ratio <= 0:
        recent = verdict.effect if cusum.recent_effect is None else cusum.recent_effect
        return RowsCusum(recent_effect=recent + (verdict.effect - recent) / _MEMORY, was_gross=verdict.gross)
    strongest = cusum.strongest
    if strongest is None or verdict.score > strongest.verdict.score:
        # The verdict's own summary begins with its first column, which may belong to another incident.
        summary = verdict.summary if features[:1] == list(verdict.features[:1]) else ""
        shown = replace(verdict, features=tuple(features), summary=summary, levels=MeanShifts(), symptoms=None)
        strongest = replace(scored, verdict=shown)
    began = cusum.began or (scored.window, scored.time)
    return replace(cusum, ratio=ratio, began=began, windows=cusum.windows + 1, strongest=strongest)


def restart(verdict: Verdict) -> RowsCusum:
    """Return an empty sum, for when an incident has opened or resolved. It starts from this window's effect."""
    return RowsCusum(recent_effect=verdict.effect, was_gross=verdict.gross)


def rows_finding(cusum: RowsCusum, incidents: Sequence[OpenIncident], steps: StepTest | None) -> OpenFinding | None:
    """Return the finding of a sum that has reached its threshold."""
    if cusum.ratio < 1 or cusum.strongest is None or cusum.began is None:
        return None
    verdict = cusum.strongest.verdict
    first = verdict.features[0] if verdict.features else Feature("", 0.0)
    is_ordered = verdict.weight <= 0.99
    # Another incident's effect may hide this one's, which then shows only in the score of its column.
    is_sudden = _has_stepped(cusum, verdict) or (bool(incidents) and first.score >= 1.5 * _OWN_CAUSE)
    is_sudden &= cusum.windows <= (4 if is_ordered else 3)
    if steps is None:
        is_sudden |= verdict.gross and not incidents
    elif _is_left_to_steps(verdict, first.name, steps):
        hints = (one.finding for one in steps.hints() if one.finding.subject.symptom != "unseen")
        is_sudden &= any(one.severity == "critical" and one.subject.column == first.name for one in hints)
    if steps and is_ordered:  # Real streams have bursts of unusual rows. Only the steps allow for them.
        is_sudden &= verdict.gross and not cusum.was_gross and not incidents
    finding = Finding(
        subject=Subject("rows", first.name),
        severity="critical" if is_sudden else "warning",
        began_window=cusum.began[0],
        effect=verdict.effect,
        evidence=first.score,
    )
    return OpenFinding(finding=finding)


def _is_left_to_steps(verdict: Verdict, column: str, steps: StepTest) -> bool:
    """Say whether the symptoms measure the change that a verdict describes in a column, and so decide its severity.

    The whole-row test reads ranks, so it cannot tell how large a shift is. Nor can it tell a canary from a fault.
    """
    described = {one.subject.symptom for one in verdict.findings if one.subject.column == column}
    is_shift = not verdict.gross and bool(described & {"median_shift", "mean_shift"})
    return column in steps.statistics.by_column and (is_shift or "new_value" in described)


def follow_rows(
    tracked: OpenFinding, owner: OpenIncident, verdict: Verdict, column_cusums: Sequence[ColumnCusum]
) -> OpenFinding:
    """Add up the whole-row test's evidence that a finding has ended."""
    incident, evidence = owner.incident, _evidence(verdict)
    first = verdict.features[0] if verdict.features else None
    if verdict.symptoms and verdict.symptoms.confounded and not verdict.gross:
        # The test is high because of the context's mix, which leaves only the incident's other columns to judge by.
        others = set(owner.columns) - set(verdict.symptoms.confounded)
        evidence = min(evidence, max((f.score for f in verdict.features if f.name in others), default=0.0) - _OWN_CAUSE)
    if first and not _explains(owner, first) and first.score > _OWN_CAUSE and not owner.is_wide:
        # Another cause keeps the whole-row test high, so this incident is judged by its own columns.
        own = max((feature.score for feature in verdict.features if feature.name in owner.columns), default=0.0)
        evidence = min(evidence, own - _OWN_CAUSE)
    # A window too small to have shown the drift says little about its end.
    power = min(1.0, verdict.rows * max(1 / incident.rows, incident.effect**2 / _FULL_POWER))
    step = math.sqrt(verdict.weight) * min(_LARGEST_RECOVERY_STEP * power, -evidence - _RECOVERY_MARGIN)
    # A drift that took long to detect needs more evidence to resolve. Otherwise its incident would open again.
    build_up = incident.opened_window - tracked.finding.began_window
    recovery = max(
        0.0, tracked.recovery + step / (_RECOVERY_THRESHOLD * min(4.0, max(1.0, build_up * verdict.weight / 2)))
    )
    lingers = any(
        column_cusum.column == tracked.finding.subject.column and column_cusum.cusum_ratio > _STILL_SHIFTED
        for column_cusum in column_cusums
    )
    return replace(tracked, recovery=min(recovery, 0.999) if build_up > 3 and lingers else recovery)
