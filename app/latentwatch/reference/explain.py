"""Which columns are behind a verdict, and which rows."""

from collections.abc import Iterator

import numpy as np

from latentwatch.records import Feature, UnusualRow
from latentwatch.reference.describe import Describer
from latentwatch.reference.encoding import Encoder, Rows
from latentwatch.reference.panel import Measured, Panel, Span
from latentwatch.reference.parts.repeats import most_repeated
from latentwatch.schema import Batch

MAX_FEATURES = 20
_MAX_DESCRIBED = 5
_MAX_UNUSUAL_ROWS = 5
_STANDS_OUT = 4.5

Explanation = tuple[tuple[Feature, ...], str, tuple[UnusualRow, ...]]


class Explainer:
    def __init__(self, encoder: Encoder, panel: Panel) -> None:
        self._names, self._panel = encoder.names, panel
        self._describe = Describer(encoder, panel)

    def __call__(
        self,
        batches: list[Batch],
        rows: Rows,
        measured: Measured,
        channels: np.ndarray,
        spans: list[Span],
        suspect: np.ndarray,
    ) -> Iterator[Explanation]:
        """Ranked features for every window; words and rows only for the suspect ones, since they cost more."""
        about_columns = [span for span in spans if span.columns is not None]
        by_family = np.stack([self._per_column(channels, span) for span in about_columns])
        relational = np.array([span.name.startswith("relation") for span in about_columns])
        own, related = by_family[~relational].max(0), by_family[relational].max(0, initial=0)
        scores = _blame(own, related)
        ranking = np.argsort(-scores, axis=1, kind="stable")[:, :MAX_FEATURES]
        oddness = self._panel.oddness(measured) if suspect.any() else np.empty(0)
        for i, batch in enumerate(batches):
            columns, shown = ranking[i].tolist(), scores[i, ranking[i]].astype(float).round(2).tolist()
            features = [
                Feature(self._names[column], score) for column, score in zip(columns, shown, strict=True)
            ]
            if not suspect[i]:
                yield tuple(features), "", ()
                continue
            lines = []
            # A faulty column disturbs the relations of its neighbours too, which is no news about them.
            culprits = [r for r, column in enumerate(columns) if r == 0 or own[i, column] > _STANDS_OUT]
            for rank in culprits[:_MAX_DESCRIBED]:
                column = columns[rank]
                strengths = {
                    span.name: float(z)
                    for span, z in zip(about_columns, by_family[:, i, column], strict=True)
                }
                change = self._describe(batch, column, strengths)
                features[rank] = Feature(self._names[column], shown[rank], change)
                lines.append(f"{self._names[column]}: {change}")
            if shown[0] < _STANDS_OUT - 1.5:
                lines[0] = f"no one column explains it; the most changed is {lines[0]}"
            if len(culprits) > _MAX_DESCRIBED:
                lines.append(f"and {(own[i] > _STANDS_OUT).sum() - len(lines)} more columns")
            if any(span.name == "repeats" and channels[i, span.channels][0] > _STANDS_OUT for span in spans):
                copies = most_repeated(rows.hashes.reshape(len(batches), -1)[i : i + 1])[0]
                lines.insert(0, f"one row is repeated {copies:,} times in {len(batch):,} rows")
            oddest = np.argsort(-oddness[i], kind="stable")[:_MAX_UNUSUAL_ROWS].tolist()
            unusual = tuple(UnusualRow(row, None if batch.ids is None else batch.ids[row]) for row in oddest)
            yield tuple(features), "; ".join(lines), unusual

    def _per_column(self, channels: np.ndarray, span: Span) -> np.ndarray:
        """(windows, columns): the largest of a family's channels about each column."""
        assert span.columns is not None
        largest = np.zeros((len(self._names), len(channels)))
        if (np.diff(span.columns) > 0).all():
            largest[span.columns] = channels[:, span.channels].T
        else:
            np.maximum.at(largest, span.columns, channels[:, span.channels].T)
        return largest.T.clip(0)


def _blame(own: np.ndarray, related: np.ndarray) -> np.ndarray:
    """A column that has itself changed goes before those whose relation to it broke."""
    clear = own.max(1, keepdims=True)
    ceiling = np.where(
        clear > _STANDS_OUT + 1, _STANDS_OUT / related.max(1, keepdims=True).clip(_STANDS_OUT), 1
    )
    return np.hypot(own, related * ceiling)
