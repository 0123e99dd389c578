"""Choose the texts, photos or long vectors that show a finding, and set each beside its nearest row of the reference.

The previews are users' data. They go into chart data, and nowhere else.
"""

from typing import Any

import numpy as np

from latentwatch.core.chart_data import ContentExample, ContentExamples, Preview
from latentwatch.core.digits import write_numbers
from latentwatch.core.findings import Finding, Subject
from latentwatch.core.wording import shorten
from latentwatch.data.schema import Batch
from latentwatch.detection.charts.contents import STATES, Content
from latentwatch.detection.content.cells import PREVIEW_LENGTH, preview

_ROWS = 5


def content_examples(content: Content, items: Batch, finding: Finding) -> ContentExamples | None:
    """Return the rows that show a finding best or, for a group that has shrunk, some of its rows in the reference."""
    source, subject = content.column.source, finding.subject
    if subject.symptom == "shrunk":
        examples = _of_group(content, subject)
    else:
        examples = [_of_window(content, items, row, subject) for row in _best_rows(content, subject)]
    return ContentExamples(column=source.name, kind=source.kind, rows=tuple(examples)) if examples else None


def _best_rows(content: Content, subject: Subject) -> list[int]:
    """Return the rows that the subject counts, the clearest first. Copies are left out."""
    now, marks = content.now, content.marks(subject)
    if subject.symptom in ("below", "above"):
        strengths = _measures(content, subject) * (1 if subject.symptom == "above" else -1)
    else:  # A group is best shown by its typical rows.
        strengths = now.distances * (-1 if subject.symptom == "grown" else 1)
    rows = np.argsort(-np.nan_to_num(strengths), kind="stable")
    rows = rows[np.isfinite(now.distances[rows]) if marks is None else marks[rows]]
    # Copies agree in all of these figures. The measures of a cell that cannot be used are NaN, so it is never a copy.
    figures = np.column_stack([now.keys, now.measures, np.nan_to_num(now.distances)])[rows]
    return rows[np.sort(np.unique(figures, axis=0, return_index=True)[1])][:_ROWS].tolist()


def _measures(content: Content, subject: Subject) -> np.ndarray:
    """Return the measure that the subject is about, or else the column's first."""
    names = content.column.measures
    return content.now.measures[:, names.index(subject.value) if subject.value in names else 0]


def _of_window(content: Content, items: Batch, row: int, subject: Subject) -> ContentExample:
    source = content.column.source
    shown = None if source.kind == "vector" else _preview(preview(source.cells(items)[row]))
    note = "" if shown else STATES.get(subject.symptom, "")
    if subject.symptom in ("below", "above", "cut"):
        value = write_numbers(float(_measures(content, subject)[row]))[0]
        note = f"{value} characters" if source.kind == "text" else f"{subject.value} {value}"
    return ContentExample(
        row=row,
        id=None if items.ids is None or items.ids[row] is None else shorten(items.ids[row]),
        note=note,
        shown=shown,
        **_anchor(content, int(content.now.nearest[row])),
    )


def _of_group(content: Content, subject: Subject) -> list[ContentExample]:
    column = content.column
    if column.neighbours is None or subject.value not in column.group_names:
        return []
    anchors = np.flatnonzero(column.neighbours.groups == column.group_names.index(subject.value))
    return [ContentExample(row=None, **_anchor(content, anchor)) for anchor in anchors[:_ROWS].tolist()]


def _anchor(content: Content, anchor: int) -> dict[str, Any]:
    """Return the fields of an example that describe a row of the reference."""
    column = content.column
    if anchor < 0 or column.neighbours is None:
        return {}
    nearest = _preview(column.previews[anchor]) if column.previews else None
    return {"nearest": nearest, "nearest_row": int(column.neighbours.rows[anchor])}


def _preview(shown: str | bytes | None) -> Preview | None:
    if isinstance(shown, bytes):
        return Preview(jpeg=shown)
    return Preview(text=shown + "…" * (len(shown) == PREVIEW_LENGTH)) if shown and not shown.isspace() else None
