"""Explain a text, a photo or a long vector as one column, although the whole-row test sees many.

The limits are in standard deviations of the null. They were chosen by hand, and affect only the explanation.
"""

import math

import numpy as np

from latentwatch.core.content_findings import UNUSABLE, clearest_content
from latentwatch.core.findings import Finding, Subject
from latentwatch.detection.content.cells import State
from latentwatch.detection.content.column import ContentColumn, Description
from latentwatch.detection.content.shares import Share, measure_shares

_CLEAR = 3.5  # A column has about a hundred shares, so a smaller rise may be chance.
_ALONE, _MOST_ALONE = 5.5, 5  # At most this many elements are named, each with at least this score.


def score_as_one(scores: np.ndarray) -> np.ndarray:
    """Return one score for each window from those of a column's parts, less what the largest of many has by chance."""
    return (scores.max(1) - math.sqrt(2 * math.log(scores.shape[1])) + 1).clip(0)


def lone_elements(scores: np.ndarray) -> np.ndarray:
    """Return the few elements of a vector that have changed far more than all the others, if there are such."""
    order = np.argsort(-scores)[: _MOST_ALONE + 1]
    top = scores[order]
    gaps = np.flatnonzero((top[:-1] >= _ALONE) & (top[:-1] >= 1.5 * top[1:]))
    return order[: gaps[-1] + 1 if len(gaps) else 0]


def inspect_content(column: ContentColumn, window: Description) -> tuple[list[Finding], float, np.ndarray]:
    """Return the clearest findings about a column, their evidence, and the rows that show the first, the best first."""
    rows = len(window.states)
    shares = measure_shares(column, window.take(np.arange(rows)[None]))
    usual, reference_rows = column.learned.usual_shares, int(column.learned.state_counts.sum())
    # Anscombe's transform of a rare share depends on the number of rows, so the usual share is transformed alike.
    counts = shares.rows[:, 0]
    effects = np.nan_to_num(shares.angles[:, 0] - 2 * np.arcsin(np.sqrt((usual * counts + 0.375) / (counts + 0.75))))
    evidence = effects / np.sqrt(1 / counts.clip(1) + 1 / reference_rows)
    found: dict[Finding, Share] = {}
    # Cells that cannot be used are worth counting, however few, if the reference has none.
    is_broken = np.array([one.subject.symptom in UNUSABLE for one in shares.each]) & (usual == 0) & (effects > 1e-9)
    for i in np.flatnonzero((evidence >= _CLEAR) | is_broken).tolist():
        share = shares.each[i]
        expected = 1 - usual[i] if share.subject.symptom == "shrunk" else usual[i]
        figures = float(expected if share.values is None else np.nan_to_num(share.usual)), float(shares.observed[i, 0])
        found[Finding(share.subject, *figures, effect=float(effects[i]))] = share
    findings = clearest_content(list(found))
    farthest = np.argsort(-np.where(window.states >= State.MISSING, np.inf, np.nan_to_num(window.distances)))
    if not findings:
        return [Finding(Subject("rows", column.source.name))], 0.0, farthest[:0]
    return findings, float(evidence.max()), farthest[found[findings[0]].marks[0][farthest]]
