"""Judge a batch as one window. `check --batch` and the service both call `judge_batch`."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr

from latentwatch.alarms.batch_causes import HINT, BatchSymptoms, find_causes
from latentwatch.alarms.budget import FalseAlarmBudget, WindowRate
from latentwatch.alarms.steps import MATERIAL_EFFECT, threshold
from latentwatch.core.content_findings import UNUSABLE
from latentwatch.core.findings import Finding, Severity, Subject, Symptom
from latentwatch.core.results import MeanShifts, Verdict
from latentwatch.core.steps import standard_errors
from latentwatch.core.symptoms import NEW_VALUE, Symptoms
from latentwatch.core.wording import shorten
from latentwatch.data.schema import Batch, Schema
from latentwatch.detection.explain.attribution import MAX_FEATURES
from latentwatch.detection.reference import Reference
from latentwatch.detection.reference.batch_null import measure_batches
from latentwatch.detection.reference.scoring import P_FLOOR

# Chosen by hand. With more rows, the whole-row test would only find changes that are too small to report.
_WHOLE_ROW_ITEMS = 4096
_CENTRE_WINDOWS = 256  # The centre of a statistic is its mean in this many random windows, so it has that error too.
_STRAY_ROWS, _LARGEST_RESIDUAL = 3, 2.0  # This many rows may break a relation, each by the most that one row counts.
_SAME_ROWS = 0.9  # Two columns are missing in the same rows if this share of those rows lacks both.
_IGNORED = "gaps", "roughness", "unseen"  # The first two are about the order of rows, and the last is harmless alone.


def judge_batch(reference: Reference, sample: Batch, total: int, budget: FalseAlarmBudget) -> Verdict:
    """Return the verdict on a batch of `total` rows, from the rows that `sample_batch` took.

    The verdict has drifted if it has `causes`. Its unusual rows are positions in the sample.
    """
    manifest, batches = reference.manifest, budget.in_windows(WindowRate())
    ordered = manifest.order == "time"
    # In time order, the whole-row test knows only how far windows of about the usual size wander.
    items = manifest.window if ordered else _WHOLE_ROW_ITEMS
    (verdict,) = reference.test_many([replace(sample[: items * manifest.segment], times=None)])
    whole_rows, verdict = verdict, replace(verdict, rows=total, sampled_rows=len(sample), symptoms=None)
    if verdict.status != "judged":
        return verdict
    if quality := reference.fitted.quality:  # The estimates use the whole sample.
        verdict = replace(verdict, performance=quality.add_to([verdict], [sample])[0].performance)
    symptoms = _with_unusable_cells(_compare(reference, sample, batches), reference, whole_rows)
    causes = find_causes(symptoms, whole_rows, batches, ordered=ordered)
    changed = {one.name: one for cause in reversed(causes) for one in cause.features}
    named = dict.fromkeys(one.name for cause in causes for one in cause.features)
    others = [replace(one, change="") for one in verdict.features if one.name not in changed]
    evidence = [one.evidence for cause in causes for one in cause.findings if one.subject.symptom != "rows"]
    by_symptoms = -(log_ndtr(-max(evidence, default=0)) + math.log(2 * symptoms.tests)) / math.log(10)
    score = max(verdict.score, float(by_symptoms))
    return replace(
        verdict,
        score=score,
        p_value=max(P_FLOOR, 10**-score),
        drift=bool(causes),
        effect=max((cause.effect for cause in causes), default=verdict.effect),
        features=(*map(changed.__getitem__, named), *others)[:MAX_FEATURES],
        summary="; ".join(cause.summary for cause in causes),
        unusual_rows=verdict.unusual_rows if causes else (),
        findings=tuple(one for one in verdict.findings if changed.get(one.subject.column) in verdict.features),
        levels=MeanShifts(),
        causes=causes,
    )


def _compare(reference: Reference, sample: Batch, budget: float) -> BatchSymptoms:
    """Compare a batch's symptom statistics with those of healthy batches."""
    models, null, schema = reference.fitted.symptoms, reference.fitted.batch_null, reference.manifest.schema
    if models is None or null is None or (measured := measure_batches(models, [sample])[0]) is None:
        return BatchSymptoms()
    (symptoms, windows), table = measured, measured[0].statistics
    multiplicity, error = _multiplicity(reference), _error_of_mean(reference, symptoms, symptoms.rows, windows)
    independent_rows = reference.manifest.rows / multiplicity
    centres, spreads = null.at(sample, without_times=symptoms.without_times)
    deviations = symptoms.values - centres
    deviations -= deviations.clip(0, _usual_new_values(reference, symptoms, null.usual))
    deviations = np.where(table.rising, deviations.clip(0), np.abs(deviations))
    deviations = (deviations - _stray_rows(symptoms, 1 / len(sample) + 1 / independent_rows)).clip(0)
    evidence = np.nan_to_num(deviations / np.maximum(error, spreads)).min(0)
    effects = np.nan_to_num(deviations.min(0) * symptoms.units)
    # A series that has only just left its usual range may be following the season, so that is a warning.
    beyond = (deviations - threshold(len(table.subjects), budget) * spreads).min(0) * symptoms.units
    is_critical = np.where(table.rising, effects, np.nan_to_num(beyond)) >= MATERIAL_EFFECT
    nats = null.absence_evidence(sample, symptoms, multiplicity)
    # Nats are turned into the standard deviations that have the same tail probability, or a larger one.
    evidence[table.absences] = np.sqrt((2 * nats - np.log(4 * np.pi * nats.clip(1))).clip(0))
    effects[table.absences], is_critical[table.absences] = 1, True

    findings = []
    for i in np.flatnonzero(evidence >= HINT).tolist():
        if finding := _finding(reference, sample, symptoms, i):
            severity: Severity = "critical" if is_critical[i] else "warning"
            findings.append(replace(finding, severity=severity, effect=float(effects[i]), evidence=float(evidence[i])))
    lacking = dict.fromkeys(one.subject.column for one in findings if one.subject.symptom == "missing")
    missing_with = _missing_together({name: _is_missing(schema, sample, name) for name in lacking})
    return BatchSymptoms(findings, len(table.subjects), table.by_column.keys(), table.predictors, missing_with)


def _with_unusable_cells(others: BatchSymptoms, reference: Reference, whole_rows: Verdict) -> BatchSymptoms:
    """Add the findings about texts, photos and long vectors that are missing, empty or unreadable.

    Their shares come from the rows of the whole-row test, so that no cell is encoded twice.
    """
    contents, symptoms = reference.fitted.contents, whole_rows.symptoms
    if contents is None or contents.symptoms is None or symptoms is None:
        return others
    size = min(whole_rows.rows, int(contents.symptoms.nulls.sizes[-1]))
    error = _error_of_mean(reference, symptoms, size, whole_rows.rows / size)
    if contents.symptoms.ordered:
        error = np.maximum(error, symptoms.reference_noise[0])
    names, findings, tests = {column.source.name for column in contents.columns}, list(others.findings), others.tests
    for i, subject in enumerate(symptoms.statistics.subjects):
        if subject.column in names and subject.symptom in UNUSABLE:
            tests, effect = tests + 1, float(symptoms.values[i])
            if (evidence := effect / float(error[i])) >= HINT:
                severity: Severity = "critical" if effect >= MATERIAL_EFFECT else "warning"
                shares = float(symptoms.expected[i]), float(symptoms.observed[i])
                findings.append(Finding(subject, *shares, severity=severity, effect=effect, evidence=evidence))
    return replace(others, findings=findings, tests=tests)


def _multiplicity(reference: Reference) -> float:
    """Return how often a typical row of the reference occurs in it."""
    return float(reference.fitted.calibration.arrays["bank"][1])


def _error_of_mean(reference: Reference, symptoms: Symptoms, size: int, windows: float) -> np.ndarray:
    """Return the standard error of each statistic's mean over some windows of `size` rows."""
    # However large the batch is, the error of the reference remains. Repeated rows in the reference add to it.
    of_reference = size * _multiplicity(reference) / reference.manifest.rows + 1 / _CENTRE_WINDOWS
    in_one_window = symptoms.noise[-1] / standard_errors(symptoms.statistics.lengths)[-1]
    return in_one_window * math.sqrt(1 / windows + of_reference)


def _stray_rows(symptoms: Symptoms, one_row: float) -> np.ndarray:
    """Return how far a few rows can move each statistic of a relation or a slice. `one_row` is the share of one row.

    A healthy row with a category that the reference lacks breaks an exact relation, and the null has no such row.
    In a small slice, two rows from a long tail look like a fault.
    """
    shift = _STRAY_ROWS * _LARGEST_RESIDUAL * one_row
    kinds = np.array(["slice" if one.slice else one.symptom for one in symptoms.statistics.subjects])
    # The scatter is a logarithm, and its unit is the size of the errors.
    of_scatter = -np.log1p(-(shift / symptoms.units.clip(1e-9)).clip(max=0.99))
    # A slice's statistic is a sum of values of at most 1, divided by √(rows of the window × (rows of the slice + 4)).
    of_slice = _STRAY_ROWS * one_row * math.sqrt(symptoms.rows / (_STRAY_ROWS + 4))
    return np.select([kinds == "relation", kinds == "scatter", kinds == "slice"], [shift, of_scatter, of_slice], 0.0)


def _usual_new_values(reference: Reference, symptoms: Symptoms, usual: np.ndarray) -> np.ndarray:
    """Return how far each statistic may rise because healthy rows have categories that the reference lacks.

    Their share is about that of the values which the reference has only once (Good and Turing). Those are all rare.
    """
    assert reference.fitted.symptoms is not None
    rare = {category.name: len(category.rare) for category in reference.fitted.symptoms.main.layout.categories}
    allowance = np.zeros(len(usual))
    for i, subject in enumerate(symptoms.statistics.subjects):
        if subject.symptom == "share" and subject.value == NEW_VALUE:
            shares = np.array([0, rare[subject.column] / reference.manifest.rows]) + np.nan_to_num(usual[i])
            allowance[i] = np.diff(2 * np.arcsin(np.sqrt(shares.clip(0, 1))))[0]
    return allowance


def _finding(reference: Reference, sample: Batch, symptoms: Symptoms, position: int) -> Finding | None:
    """Describe the statistic at `position`, or return None if it says nothing about a batch."""
    schema, null, subject = (
        reference.manifest.schema,
        reference.fitted.batch_null,
        symptoms.statistics.subjects[position],
    )
    assert null is not None
    expected, observed = float(symptoms.expected[position]), float(symptoms.observed[position])
    if subject.symptom in _IGNORED or (subject.symptom == "stuck" and subject.column not in schema.numeric):
        return None
    if subject.symptom == "stuck":  # The order of a batch means nothing, so name the value that rows share.
        cells = sample.numbers[:, column := schema.numeric.index(subject.column)]
        values, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
        symptom: Symptom = "one_value" if len(values) == 1 else "default"
        return Finding(Subject(symptom, subject.column), float(null.medians[column]), float(values[counts.argmax()]))
    if subject.symptom in ("missing", "share") and not subject.slice:
        expected = float(null.usual[position])
    if subject.slice and subject.slice[1] == NEW_VALUE:
        subject = replace(subject, slice=(subject.slice[0], symptoms.new_values.get(subject.slice[0], NEW_VALUE)))
    if subject.value == NEW_VALUE:
        value, share = _commonest_new_value(reference, sample, subject.column)
        if 2 * share > observed - expected:  # This one value is most of the change.
            return Finding(replace(subject, value=shorten(value)), 0.0, share)
        subject = replace(subject, value=None)
    predictors = symptoms.statistics.predictors.get(subject.column, {}) if subject.symptom == "scatter" else {}
    figures = (figure if math.isfinite(figure) else None for figure in (expected, observed))
    return Finding(
        subject, next(figures), next(figures), partner=max(predictors, key=predictors.__getitem__, default=None)
    )


def _commonest_new_value(reference: Reference, sample: Batch, column: str) -> tuple[str, float]:
    """Return the commonest value that the reference lacks in a categorical column, and its share of the rows."""
    assert reference.fitted.symptoms is not None
    category = next(one for one in reference.fitted.symptoms.main.layout.categories if one.name == column)
    known, counts = category.codes, Counter(sample.categories[:, category.position].tolist())
    value, count = next(((value, count) for value, count in counts.most_common() if value not in known), ("", 0))
    return value, count / len(sample)


def _is_missing(schema: Schema, rows: Batch, name: str) -> np.ndarray:
    if name in schema.categorical:
        return np.array([cell is None for cell in rows.categories[:, schema.categorical.index(name)]])
    return ~np.isfinite(rows.numbers[:, schema.numeric.index(name)])


def _missing_together(masks: dict[str, np.ndarray]) -> dict[str, str]:
    """Map each column to the first one that is missing in the same rows, which may be the column itself."""
    firsts: dict[str, str] = {}
    for name, mask in masks.items():
        known = dict.fromkeys(firsts.values())
        same = (one for one in known if (mask & masks[one]).sum() >= _SAME_ROWS * (mask | masks[one]).sum())
        firsts[name] = next(same, name)
    return firsts
