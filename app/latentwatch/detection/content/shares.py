"""Count, in each window, the rows of a content column that show each symptom. Only a rise in a share is a fault."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from latentwatch.core.findings import Subject, Symptom
from latentwatch.detection.content.cells import ContentKind, State
from latentwatch.detection.content.column import ContentColumn, Description
from latentwatch.detection.content.words import SCRIPTS

_BLANK: dict[ContentKind, Symptom] = {"text": "empty", "image": "unreadable", "vector": "zero"}
_DISTANT = 0.05  # Chosen by hand. This share of the reference's own rows counts as somewhat far from the others.


class Share(NamedTuple):
    """One symptom of a content column, in windows of equal size.

    Attributes:
        subject: What is counted.
        marks: The rows that show the symptom, with shape (windows, rows).
        among: The rows that they are a share of, or None for all rows.
        values: If the finding reports a measure and not the share, that measure in each row.
        usual: The measure's median in the reference.
    """

    subject: Subject
    marks: np.ndarray
    among: np.ndarray | None = None
    values: np.ndarray | None = None
    usual: float = np.nan


class Shares(NamedTuple):
    """All the shares of a column. The arrays have shape (subjects, windows).

    Attributes:
        each: What was counted.
        angles: Anscombe's transform of each share, whose variance is about 1 / rows. A difference is Cohen's h.
        rows: The number of rows that each is a share of.
        observed: The figure that a finding reports: the share, or the measure's mean in the marked rows.
    """

    each: list[Share]
    angles: np.ndarray
    rows: np.ndarray
    observed: np.ndarray


def measure_shares(column: ContentColumn, windows: Description) -> Shares:
    """Return the shares in windows that are described by arrays of shape (windows, rows, ...)."""
    each = list(_shares(column, windows))
    counts = np.array([one.marks for one in each]).sum(2)
    rows = np.full(counts.shape, windows.states.shape[1])
    for position, one in enumerate(each):
        if one.among is not None:
            rows[position] = one.among.sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        observed = counts / rows
        for position, one in enumerate(each):
            if one.values is not None:
                observed[position] = np.where(one.marks, one.values, 0).sum(1) / counts[position]
            elif one.subject.symptom == "shrunk":  # The rows outside the group are counted, and the group is reported.
                observed[position] = 1 - observed[position]
    angles = 2 * np.arcsin(np.sqrt((counts + 0.375) / (rows + 0.75)))
    angles[2 * rows < windows.states.shape[1]] = np.nan  # A share of so few rows is noisier than its null.
    return Shares(each, angles, rows, observed)


def with_usual_shares(column: ContentColumn, reference: Description) -> ContentColumn:
    """Return the column with the shares that the reference's own rows have."""
    shares = measure_shares(column, reference.take(np.arange(len(reference.states))[None]))
    usual = np.array([one.marks.sum() for one in shares.each]) / shares.rows[:, 0].clip(1)
    return replace(column, learned=replace(column.learned, usual_shares=usual))


def _shares(column: ContentColumn, windows: Description) -> Iterator[Share]:
    name, kind, states = column.source.name, column.source.kind, windows.states
    yield Share(Subject(_BLANK[kind], name), states == State.BLANK)
    if kind == "text":
        lengths = windows.measures[..., 0]
        yield Share(Subject("foreign", name), states == State.FOREIGN)
        yield Share(Subject("cut", name), np.array(list(map(_commonest, lengths, windows.keys))), values=lengths)
        for code, script in enumerate(SCRIPTS):
            yield Share(Subject("script", name, script), (windows.scripts == code) & (states != State.BLANK))
    else:
        yield Share(Subject("missing", name), states == State.MISSING)
    for j, (measure, (low, median, high)) in enumerate(zip(column.measures, column.learned.limits.T, strict=True)):
        values = windows.measures[..., j]
        yield Share(Subject("below", name, measure), values < low, values=values, usual=median)
        yield Share(Subject("above", name, measure), values > high, values=values, usual=median)
    if column.neighbours:
        familiar = states == State.FAMILIAR
        yield Share(Subject("unfamiliar", name), states == State.UNFAMILIAR)
        yield Share(
            Subject("distant", name),
            (windows.distances > column.distance_limit(_DISTANT)) & (familiar | (states == State.UNFAMILIAR)),
        )
        for group, words in enumerate(column.group_names if len(column.group_names) > 1 else ()):
            inside = windows.groups == group
            yield Share(Subject("grown", name, words), inside)
            yield Share(Subject("shrunk", name, words), familiar & ~inside, familiar)


def _commonest(lengths: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Mark the different texts that have the window's commonest length. Texts that were cut off all have one length."""
    marks, firsts = np.zeros(len(lengths), bool), np.unique(keys, return_index=True)[1]
    if len(firsts := firsts[np.isfinite(lengths[firsts])]):
        distinct, counts = np.unique(lengths[firsts], return_counts=True)
        marks[firsts] = lengths[firsts] == distinct[counts.argmax()]
    return marks
