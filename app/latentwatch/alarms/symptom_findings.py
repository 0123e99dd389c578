"""Make the finding of one symptom statistic, and add up the evidence that a rare value has disappeared."""

import math
from dataclasses import replace

from latentwatch.alarms.state import OpenFinding
from latentwatch.core.findings import Finding
from latentwatch.core.steps import HISTORY
from latentwatch.core.symptoms import NEW_VALUE, Symptoms
from latentwatch.core.wording import shorten

SHARE_OF_BUDGET = 0.02  # Steps get this share, and so do absences. It is small because their tails are not Gaussian.


def finding_at(symptoms: Symptoms, position: int, began: int, effect: float, evidence: float) -> Finding:
    """Return the finding of the statistic at `position`. A new value is named by its commonest text in this window."""
    subject = symptoms.statistics.subjects[position]
    if subject.slice and subject.slice[1] == NEW_VALUE:
        subject = replace(subject, slice=(subject.slice[0], symptoms.new_values.get(subject.slice[0], NEW_VALUE)))
    expected, observed = (float(figures[position]) for figures in (symptoms.expected, symptoms.observed))
    if subject.value == NEW_VALUE:
        commonest = symptoms.new_values.get(subject.column)
        subject = replace(subject, value=commonest and shorten(commonest))
    predictors = symptoms.statistics.predictors.get(subject.column, {}) if subject.symptom == "scatter" else {}
    return Finding(
        subject=subject,
        partner=max(predictors, key=predictors.__getitem__, default=None),
        began_window=began,
        effect=effect,
        evidence=float(evidence),
        expected=expected if math.isfinite(expected) else None,
        observed=observed if math.isfinite(observed) else None,
    )


def count_absences(
    absences: dict[int, tuple[float, int]], symptoms: Symptoms, window: int, budget: float
) -> tuple[dict[int, tuple[float, int]], list[OpenFinding]]:
    """Add up the evidence for each value that is absent. Any window that has the value clears its sum."""
    positions = symptoms.statistics.absences
    after, gone = {}, []
    for position in positions[symptoms.values[positions] > 0].tolist():
        before, windows = absences.get(position, (0.0, 0))
        nats, needed = before + float(symptoms.values[position]), math.log(len(positions) * budget / SHARE_OF_BUDGET)
        after[position] = nats, windows + 1
        if nats >= needed and windows >= symptoms.statistics.lengths[0] - 1:
            finding = finding_at(symptoms, position, window - windows, 1.0, math.sqrt(2 * nats))
            # A value whose absence took this long to become clear may only be out of season.
            finding = replace(finding, severity="critical" if windows < HISTORY else "warning")
            gone.append(OpenFinding(finding=finding, position=position))
    return after, gone
