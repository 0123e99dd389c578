"""Choose the rows that show one finding. A window's most unusual rows may belong to another incident."""

import numpy as np

from latentwatch.core.findings import Finding
from latentwatch.core.results import OutlierRow
from latentwatch.detection.charts.categories import Categories
from latentwatch.detection.charts.columns import Columns
from latentwatch.detection.charts.comparisons import in_slice, slice_masks
from latentwatch.detection.charts.numbers import Numbers

_ROWS = 5


def example_rows(columns: Columns, finding: Finding) -> tuple[OutlierRow, ...]:
    """Return the rows of a table that show a finding best, or nothing if no row shows it in its own column."""
    name = finding.subject.column
    column, masks = in_slice(columns, name, finding), slice_masks(columns, finding)
    rows = np.flatnonzero(masks[1]) if masks else np.arange(len(columns.items))
    if finding.subject.symptom == "clock" and name in columns.calendar:
        strengths = columns.calendar[name].disagrees(columns.rows)[rows]
    else:
        strengths = _of_numbers(column, finding) if isinstance(column, Numbers) else _of_categories(column, finding)
    strengths = np.nan_to_num(strengths.astype(float))
    best = np.argsort(-strengths, kind="stable")[:_ROWS]
    ids = columns.items.ids
    return tuple(OutlierRow(row, None if ids is None else ids[row]) for row in rows[best[strengths[best] > 0]].tolist())


def _of_numbers(column: Numbers, finding: Finding) -> np.ndarray:
    """Return how well each row shows the finding. A row that does not show it has no more than 0."""
    now, observed, expected = column.now, finding.observed, finding.expected
    match finding.subject.symptom:
        case "missing" | "gaps":
            return np.isnan(now)
        case "stuck" | "one_value" | "absent":
            return np.append(False, now[1:] == now[:-1])
        case "default" if observed is not None:
            return 1 / (1 + np.abs(now - observed))
        case "median":
            return 1 / (1 + np.abs(column.offsets()))
        case "unseen" | "constant":
            return ~np.isin(now, column.before) & ~np.isnan(now)
        case "range" | "spread":
            return np.abs(column.offsets())
        case "drift" if observed is not None:
            return np.sign(observed) * column.offsets()
        case "level" | "relation" | "low" | "high" | "median_shift" | "mean_shift":
            if observed is not None and expected is not None:
                return np.sign(observed - expected) * (now - expected)
    return np.zeros(len(now))


def _of_categories(column: Categories, finding: Finding) -> np.ndarray:
    now, subject = column.now, finding.subject
    match subject.symptom:
        case "missing":
            return np.equal(now, np.array(None))
        case "stuck":
            return np.append(False, now[1:] == now[:-1])
        case "share" if subject.value is not None and (finding.observed or 0) > (finding.expected or 0):
            return now == subject.value
    return np.array(list(map(column.codes.is_new, now)))
