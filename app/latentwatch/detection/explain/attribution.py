"""Find the columns and the rows that are behind a verdict.

The limits are in standard deviations of the null. They were chosen by hand, and trade a complete explanation against
one that names columns by chance. They do not affect whether a window has drifted.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from latentwatch.core.findings import Finding, Subject
from latentwatch.core.results import Feature, OutlierRow
from latentwatch.core.wording import describe, summarise
from latentwatch.data.schema import Batch
from latentwatch.detection.content.kind import ContentInput, DescribedBatch
from latentwatch.detection.detectors.builtin.duplicates import Duplicates
from latentwatch.detection.detectors.ensemble import Ensemble, PlacedGroup
from latentwatch.detection.explain.column_findings import ColumnInspector, Strengths
from latentwatch.detection.explain.content_findings import inspect_content, lone_elements, score_as_one
from latentwatch.detection.preprocessing import Preprocessor

MAX_FEATURES = 20
_MAX_DESCRIBED = 5
_MAX_UNUSUAL_ROWS = 5
_FAINT, _STANDS_OUT, _CERTAIN = 3.0, 4.5, 5.5

# Healthy windows repeat a few hundred rounded scores for each column, and a look-up is quicker than a new record.
_plain_feature = lru_cache(maxsize=1 << 15)(Feature)


class Explanation(NamedTuple):
    """Hold the fields of a `Verdict` that explain it."""

    features: tuple[Feature, ...]
    summary: str = ""
    unusual_rows: tuple[OutlierRow, ...] = ()
    findings: tuple[Finding, ...] = ()


class _Inspected(NamedTuple):
    """Hold the findings about one content column in one window, and the rows that show them best."""

    findings: list[Finding]
    rows: np.ndarray


class Explainer:
    """Explain the verdicts of one reference."""

    def __init__(self, preprocessor: Preprocessor, ensemble: Ensemble) -> None:
        self._preprocessor, self._names, self._ensemble = preprocessor, preprocessor.names, ensemble
        self._inspect = ColumnInspector(ensemble)
        self._content = preprocessor.kind if isinstance(preprocessor.kind, ContentInput) else None
        # Each content column is listed once, after the columns that the statistics see.
        contents = self._content.contents if self._content else ()
        self._listed = np.array([*self._names, *(one.source.name for one in contents)], object)
        self._index: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def __call__(
        self,
        batches: list[Batch],
        outlier_scores: np.ndarray,
        hashes: np.ndarray,
        components: np.ndarray,
        placed_groups: list[PlacedGroup],
        suspect: np.ndarray,
    ) -> Iterator[Explanation]:
        """Rank the columns of every window. Only suspect windows get findings and unusual rows, which cost more.

        Args:
            batches: The windows, all of one size.
            outlier_scores: How unusual each row is, with shape (windows, rows).
            hashes: The hash of each row, with the same shape.
            components: The components in standard deviations of the null, with shape (windows, components).
            placed_groups: Where each group lies among the components.
            suspect: A mask of the windows that are explained in full.
        """
        strengths = self._strengths(components, placed_groups)
        own = np.maximum(np.maximum(strengths.shape, strengths.range), strengths.share)
        scores = np.hypot(own, self._relation_scores(batches, strengths, own, suspect)).round(2)
        inspected: dict[tuple[int, int], _Inspected] = {}
        if self._content:
            scores, own, inspected = self._join_parts(self._content, batches, scores, own, suspect)
        ranking = (-scores).argsort(1, "stable")[:, :MAX_FEATURES]
        names, ranked = self._listed[ranking].tolist(), scores[np.arange(len(scores))[:, None], ranking].tolist()
        for i, (batch, shown) in enumerate(zip(batches, ranked, strict=True)):
            shown = [score for score in shown if score >= 0] if self._content else shown
            features = list(map(_plain_feature, names[i], shown))
            if not suspect[i]:
                yield Explanation(tuple(features))
                continue
            by_column, columns = [], ranking[i].tolist()
            culprits = [rank for rank, column in enumerate(columns) if rank == 0 or own[i, column] > _STANDS_OUT]
            for rank in culprits[:_MAX_DESCRIBED]:
                column = columns[rank]
                if (i, column) in inspected:
                    by_column.append(inspected[i, column].findings)
                else:
                    found = self._inspect(batch, column, Strengths(*(kind[i, column] for kind in strengths)))
                    by_column.append(list(map(self._with_listed_partner, found)))
                features[rank] = Feature(names[i][rank], shown[rank], describe(by_column[-1]))
            whole_rows = []
            if _has_duplicate_rows(components[i], placed_groups):
                count = int(np.unique(hashes[i], return_counts=True)[1].max())
                whole_rows = [Finding(Subject("duplicates"), count=count, total=len(batch))]
            others = int((own[i] > _STANDS_OUT).sum()) - len(by_column)
            summary = summarise(by_column, whole_rows, others, faint=shown[0] < _FAINT)
            first = inspected.get((i, columns[0]))
            best = first.rows if first and len(first.rows) else np.argsort(-outlier_scores[i], kind="stable")
            unusual = self._unusual_rows(batch, best)
            yield Explanation(tuple(features), summary, unusual, tuple(chain(whole_rows, *by_column)))

    def _join_parts(
        self, kind: ContentInput, batches: list[Batch], scores: np.ndarray, own: np.ndarray, suspect: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[tuple[int, int], _Inspected]]:
        """Add one score for each content column, and give its parts a negative one, so that they are not listed.

        The few elements of a vector that alone have changed keep their scores, since their names say where to look.
        """
        joined, inspected = np.column_stack([score_as_one(scores[:, parts]) for parts in kind.parts]), {}
        is_listed = np.ones(scores.shape, bool)
        for j, (column, parts) in enumerate(zip(kind.contents, kind.parts, strict=True)):
            is_listed[:, parts] = False
            for i in np.flatnonzero(suspect).tolist():
                batch = batches[i]
                assert isinstance(batch, DescribedBatch)
                findings, evidence, rows = inspect_content(column, batch.descriptions[j])
                inspected[i, len(self._names) + j] = _Inspected(findings, rows)
                if column.source.kind == "vector" and len(alone := lone_elements(own[i, parts])):
                    is_listed[i, parts[alone]] = True
                    joined[i, j] = score_as_one(np.delete(scores[i, parts], alone)[None])[0]
                joined[i, j] = max(joined[i, j], evidence)
        scores, own = (np.hstack([np.where(is_listed, some, -1), joined.round(2)]) for some in (scores, own))
        return scores, own, inspected

    def _with_listed_partner(self, finding: Finding) -> Finding:
        if self._content and finding.partner in self._content.owners:
            return replace(finding, partner=self._content.owners[finding.partner])
        return finding

    def _unusual_rows(self, batch: Batch, ranked: np.ndarray) -> tuple[OutlierRow, ...]:
        rows, step = ranked[:_MAX_UNUSUAL_ROWS], self._preprocessor.kind.rows_per_item
        return tuple(OutlierRow(row * step, None if batch.ids is None else batch.ids[row]) for row in rows.tolist())

    def _strengths(self, components: np.ndarray, placed_groups: list[PlacedGroup]) -> Strengths[np.ndarray]:
        """Return the largest component about each column, for each kind of evidence, with shape (windows, columns)."""
        self._index = self._index or _index_components(placed_groups, len(self._names))  # It is the same in each batch.
        order, starts, cells = self._index
        largest = np.zeros((len(components), len(Strengths._fields) * len(self._names)))
        largest[:, cells] = np.maximum(np.maximum.reduceat(components.take(order, 1), starts, 1), 0)
        return Strengths(*largest.reshape(len(components), -1, len(self._names)).swapaxes(0, 1))

    def _relation_scores(
        self, batches: list[Batch], strengths: Strengths[np.ndarray], own: np.ndarray, suspect: np.ndarray
    ) -> np.ndarray:
        """Return how far each column's relation to the others has changed, with shape (windows, columns).

        A column that has itself clearly changed must come before those whose relation to it broke, so these scores
        are then scaled down. If only a relation broke, the score goes to the columns that are most at fault.
        """
        scores, clear = np.maximum(strengths.offset, strengths.scatter), own.max(1) > _CERTAIN
        if not (clear | suspect).any():
            return scores
        scores[clear] *= _STANDS_OUT / scores[clear].max(1, keepdims=True).clip(_STANDS_OUT)
        for i in np.flatnonzero(suspect & ~clear & (2 * strengths.scatter.max(1) > strengths.offset.max(1))).tolist():
            scores[i] = scores[i].max() * self._column_attribution(batches[i])
        return scores

    def _column_attribution(self, batch: Batch) -> np.ndarray:
        """Return how much each column is at fault, from 0 to 1. All statistics that can tell have equal weight."""
        rows = self._preprocessor(batch, len(batch))
        views = (statistic.column_attribution(rows) for statistic in self._ensemble.statistics)
        total = np.sum([(view - np.median(view)) / (np.ptp(view) + 1e-9) for view in views if view is not None], axis=0)
        return total.clip(0) / total.max() if total.max() > 0 else np.ones(len(self._names))


def _has_duplicate_rows(components: np.ndarray, placed_groups: list[PlacedGroup]) -> bool:
    """Say whether the component of `Duplicates` that is about whole rows, and not a column, stands out."""
    own = (placed for placed in placed_groups if placed.statistic is Duplicates and placed.group.attribution is None)
    return any(components[placed.components.start] > _STANDS_OUT for placed in own)


def _index_components(placed_groups: list[PlacedGroup], columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Assign the components to the cells of a table of kinds of evidence by columns.

    Returns:
        The components in the order of their cells, where each cell's components start in that order, and those cells.
    """
    cells = np.full(placed_groups[-1].components.stop, -1)
    for placed in placed_groups:
        if (attribution := placed.group.attribution) is not None:
            cells[placed.components] = Strengths._fields.index(attribution.kind) * columns + attribution.columns
    order = cells.argsort()[(cells < 0).sum() :]
    distinct, starts = np.unique(cells[order], return_index=True)
    return order, starts, distinct
