"""Which columns are behind a verdict, and which rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from latentwatch.core.results import Feature, OutlierRow
from latentwatch.data.schema import Batch
from latentwatch.detection.detectors.builtin.duplicates import most_repeated
from latentwatch.detection.detectors.ensemble import Ensemble, PlacedGroup, RowFeatures
from latentwatch.detection.explain.wording import Describer, Strengths
from latentwatch.detection.preprocessing import PreparedRows, Preprocessor

MAX_FEATURES = 20
_MAX_DESCRIBED = 5
_MAX_UNUSUAL_ROWS = 5
# In standard deviations of the null:
_FAINT = 3.0
_STANDS_OUT = 4.5
_CERTAIN = 5.5

# Healthy windows repeat a few hundred rounded scores for each column, and a look-up is quicker than a new record.
_plain_feature = lru_cache(maxsize=1 << 15)(Feature)


@dataclass(frozen=True, slots=True)
class Explanation:
    features: tuple[Feature, ...]
    summary: str = ""
    unusual_rows: tuple[OutlierRow, ...] = ()


class Explainer:
    def __init__(self, preprocessor: Preprocessor, ensemble: Ensemble) -> None:
        self._segment = preprocessor.kind.rows_per_item
        self._preprocessor, self._names, self._ensemble = preprocessor, preprocessor.names, ensemble
        self._describe = Describer(preprocessor, ensemble)
        self._groups: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def __call__(
        self,
        batches: list[Batch],
        rows: PreparedRows,
        measured: RowFeatures,
        components: np.ndarray,
        placed_groups: list[PlacedGroup],
        suspect: np.ndarray,
    ) -> Iterator[Explanation]:
        """Ranked features for every window; words and rows only for the suspect ones, since they cost more."""
        strengths = self._strengths(components, placed_groups)
        own = np.maximum.reduce([strengths.shape, strengths.range, strengths.share])
        related = np.maximum(strengths.offset, strengths.scatter)
        clear = own.max(1) > _CERTAIN
        # A column that has itself changed goes before those whose relation to it broke.
        related[clear] *= _STANDS_OUT / related[clear].max(1, keepdims=True).clip(_STANDS_OUT)
        for i in np.flatnonzero(suspect & ~clear & (2 * strengths.scatter.max(1) > strengths.offset.max(1))).tolist():
            related[i] = related[i].max() * self._shares_of_blame(batches[i])
        scores = np.hypot(own, related).round(2)
        ranking = np.argsort(-scores, axis=1, kind="stable")[:, :MAX_FEATURES]
        outlier_score = self._ensemble.outlier_score(measured) if suspect.any() else np.empty(0)

        names, ranked = np.array(self._names, object)[ranking].tolist(), np.take_along_axis(scores, ranking, 1).tolist()
        for i, (batch, shown) in enumerate(zip(batches, ranked, strict=True)):
            features = list(map(_plain_feature, names[i], shown))
            if not suspect[i]:
                yield Explanation(tuple(features))
                continue
            lines, columns = [], ranking[i].tolist()
            culprits = [rank for rank, column in enumerate(columns) if rank == 0 or own[i, column] > _STANDS_OUT]
            for rank in culprits[:_MAX_DESCRIBED]:
                name = self._names[columns[rank]]
                change = self._describe(
                    batch, columns[rank], Strengths(*(kind[i, columns[rank]] for kind in strengths))
                )
                features[rank] = Feature(name, shown[rank], change)
                lines.append(change if change.startswith(f"{name} and ") else f"{name}: {change}")
            if shown[0] < _FAINT:
                lines[0] = f"no one column explains it; the most changed is {lines[0]}"
            if (others := (own[i] > _STANDS_OUT).sum() - len(lines)) > 0:
                lines.append(f"and {others} more column{'s' * int(others > 1)}")
            if any(
                placed.group.name == "repeats" and components[i, placed.components][0] > _STANDS_OUT
                for placed in placed_groups
            ):
                copies = most_repeated(rows.hashes.reshape(len(batches), -1)[i : i + 1])[0]
                lines.insert(0, f"one row is repeated {copies:,} times in {len(batch):,} rows")
            oddest = np.argsort(-outlier_score[i], kind="stable")[:_MAX_UNUSUAL_ROWS].tolist()
            unusual = tuple(
                OutlierRow(row * self._segment, None if batch.ids is None else batch.ids[row]) for row in oddest
            )
            yield Explanation(tuple(features), "; ".join(lines), unusual)

    def _strengths(self, components: np.ndarray, placed_groups: list[PlacedGroup]) -> Strengths[np.ndarray]:
        """For each kind of change, the largest channel about each column, with shape (windows, columns)."""
        self._groups = self._groups or _group_channels(
            placed_groups, len(self._names)
        )  # every batch has the same spans
        order, starts, cells = self._groups
        largest = np.zeros((len(components), len(Strengths._fields) * len(self._names)))
        largest[:, cells] = np.maximum.reduceat(components[:, order], starts, 1).clip(0)
        return Strengths(*largest.reshape(len(components), -1, len(self._names)).swapaxes(0, 1))

    def _shares_of_blame(self, batch: Batch) -> np.ndarray:
        """From 0 to 1 for each column. Every part that has a view gets an equal say."""
        rows = self._preprocessor(batch, len(batch))
        views = [
            view for statistic in self._ensemble.statistics if (view := statistic.column_attribution(rows)) is not None
        ]
        column_attribution = np.sum([(view - np.median(view)) / (np.ptp(view) + 1e-9) for view in views], axis=0)
        return (
            column_attribution.clip(0) / column_attribution.max()
            if column_attribution.max() > 0
            else np.ones(len(self._names))
        )


def _group_channels(placed_groups: list[PlacedGroup], columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The channels in order of kind and column, where each such group starts, and its cell in a table of the two."""
    cells = np.full(placed_groups[-1].components.stop, -1)
    for placed in placed_groups:
        if (attribution := placed.group.attribution) is not None:
            cells[placed.components] = Strengths._fields.index(attribution.kind) * columns + attribution.columns
    order = cells.argsort()[(cells < 0).sum() :]
    distinct, starts = np.unique(cells[order], return_index=True)
    return order, starts, distinct
