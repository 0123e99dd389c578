"""Count, in each window, the rows of a content column that show each symptom. Only a rise in a share is a fault."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentwatch.compute.kernels.cpu_rows import compiled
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


@dataclass(frozen=True)
class Shares:
    """All the shares of a column. The arrays have shape (subjects, windows).

    Attributes:
        angles: Anscombe's transform of each share, whose variance is about 1 / rows. A difference is Cohen's h.
        rows: The number of rows that each is a share of.
        observed: The figure that a finding reports: the share, or the measure's mean in the marked rows.
        list_each: A function that lists what was counted. The symptoms of a window do not need that.
    """

    angles: np.ndarray
    rows: np.ndarray
    observed: np.ndarray
    list_each: Callable[[], list[Share]]

    @cached_property
    def each(self) -> list[Share]:
        """Return what was counted."""
        return self.list_each()

    def subjects(self) -> list[Subject]:
        """Say what each share is about."""
        return [one.subject for one in self.each]


def measure_shares(column: ContentColumn, windows: Description) -> Shares:
    """Return the shares in windows that are described by arrays of shape (windows, rows, ...).

    The shares of the groups come last: "grown" and then "shrunk" for each.
    """
    plain, size, familiar = list(_shares(column, windows)), windows.states.shape[1], windows.states == State.FAMILIAR
    names = column.group_names if len(column.group_names) > 1 else ()
    grown, shrunk = slice(len(plain), None, 2), slice(len(plain) + 1, None, 2)
    marks = np.empty((len(plain) + 2 * len(names), *familiar.shape), bool)
    marks[: len(plain)] = [one.marks for one in plain]
    np.equal(windows.groups.astype(np.int8), np.arange(len(names), dtype=np.int8)[:, None, None], marks[grown])
    np.greater(familiar, marks[grown], marks[shrunk])
    counts = _count(marks)
    rows = np.full(counts.shape, size)
    rows[shrunk] = counts[grown] + counts[shrunk]  # Only a familiar row has a group.
    with np.errstate(invalid="ignore", divide="ignore"):
        observed = counts / rows
        observed[shrunk] = 1 - observed[shrunk]  # The rows outside the group are counted, and the group is reported.
        for position, one in enumerate(plain):
            if one.values is not None:
                observed[position] = one.values.sum(1, where=one.marks) / counts[position]
    angles = 2 * np.arcsin(np.sqrt((counts + 0.375) / (rows + 0.75)))
    angles[2 * rows < size] = np.nan  # A share of so few rows is noisier than its null.

    def list_each() -> list[Share]:
        each, name = plain.copy(), column.source.name
        for words, inside, outside in zip(names, marks[grown], marks[shrunk], strict=True):
            each += (
                Share(Subject("grown", name, words), inside),
                Share(Subject("shrunk", name, words), outside, familiar),
            )
        return each

    return Shares(angles, rows, observed, list_each)


@compiled
def _count(marks: np.ndarray) -> np.ndarray:
    """Count the true values along the last of three axes."""
    counts = np.empty(marks.shape[:2], np.int64)
    for subject in range(len(marks)):
        for window in range(marks.shape[1]):
            count = np.int32(0)
            for row in range(marks.shape[2]):
                count = np.int32(count + marks[subject, window, row])
            counts[subject, window] = count
    return counts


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
        yield Share(Subject("unfamiliar", name), states == State.UNFAMILIAR)
        yield Share(
            Subject("distant", name),
            (windows.distances > column.distance_limit(_DISTANT)) & (states <= State.UNFAMILIAR),
        )


def _commonest(lengths: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Mark the different texts that have the window's commonest length. Texts that were cut off all have one length."""
    marks, firsts = np.zeros(len(lengths), bool), np.unique(keys, return_index=True)[1]
    if len(firsts := firsts[np.isfinite(lengths[firsts])]):
        distinct, counts = np.unique(lengths[firsts], return_counts=True)
        marks[firsts] = lengths[firsts] == distinct[counts.argmax()]
    return marks
