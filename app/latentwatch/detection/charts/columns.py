"""Give each column's values in the reference and in one window, whichever part of the reference holds them."""

import numpy as np
from torch import Tensor

from latentwatch.data.schema import Batch
from latentwatch.data.schema.unreadable import is_unreadable
from latentwatch.detection.charts.categories import Categories
from latentwatch.detection.charts.contents import Content
from latentwatch.detection.charts.numbers import Numbers
from latentwatch.detection.content.cells import read_vectors
from latentwatch.detection.content.column import ContentColumn
from latentwatch.detection.content.kind import LOGARITHMIC, ContentInput, DescribedBatch
from latentwatch.detection.preprocessing.category_codes import CategoryCodes, fit_vocabulary
from latentwatch.detection.reference import Reference

Column = Numbers | Categories

_VECTORS = 2000  # The norms of at most this many vectors of the reference are drawn.


class Columns:
    """The columns of one window, by name.

    Attributes:
        rows: The window's rows as they were sent.
        items: The items that were tested.
        names: The numeric and categorical columns that can be drawn.
        content_names: The columns of text, photos and long vectors, each with its position among those.
        calendar: The columns that restate the time, by name.
    """

    def __init__(self, reference: Reference, rows: Batch) -> None:
        self._reference, self._preprocessor = reference, reference.fitted.preprocessor.unrounded
        self.rows, self.items = rows, self._preprocessor.kind.to_items(rows)
        self._values = self._preprocessor(self.items, len(self.items)).values
        self._numbers = self._preprocessor.kind.numeric_columns(self.items)
        self._is_unreadable = is_unreadable(reference.manifest.schema, self.items)
        kind, own = self._preprocessor.kind, set(reference.manifest.schema.monitored)
        contents = kind.contents if isinstance(kind, ContentInput) else ()
        self.content_names = {one.source.name: position for position, one in enumerate(contents)}
        # The numbers that stand for a text or a photo mean nothing to a reader.
        tested = (name for name in self._preprocessor.names if not contents or name in own)
        self.names = dict.fromkeys([*tested, *reference.manifest.whole_row_skips])
        self._read: dict[str, Column] = {}
        symptoms = reference.fitted.symptoms
        self.calendar = {one.name: one for one in symptoms.main.layout.calendar_columns} if symptoms else {}

    def __getitem__(self, name: str) -> Column:
        if name not in self._read:
            is_skipped = name in self._reference.manifest.whole_row_skips
            self._read[name] = self._skipped(name) if is_skipped else self._tested(name)
        return self._read[name]

    def content(self, name: str) -> Content:
        """Return a column of text, photos or long vectors."""
        kind, position = self._preprocessor.kind, self.content_names[name]
        assert isinstance(kind, ContentInput)
        assert isinstance(self.items, DescribedBatch)
        column = kind.contents[position]
        return Content(column, self._measures(column, kind.parts[position]), self.items.descriptions[position])

    def _measures(self, column: ContentColumn, parts: np.ndarray) -> np.ndarray:
        """Restore a content column's measures in the reference, with shape (rows, measures)."""
        values = self._preprocessor.scaling.values
        if column.source.kind == "vector":
            rows = np.random.default_rng(0).permutation(values.shape[1])[:_VECTORS]
            return read_vectors(self._restored(values[:, rows], parts).T).measures
        stored = self._restored(values, parts[: len(column.measures)])
        restored = (
            np.exp(one) if name in LOGARITHMIC else one for name, one in zip(column.measures, stored, strict=True)
        )
        return np.column_stack(list(restored))

    def _restored(self, values: Tensor, positions: np.ndarray) -> np.ndarray:
        """Restore some numeric columns from standardised `values`, with shape (columns, rows). Missing ones are NaN."""
        scaling = self._preprocessor.scaling
        parts = values, scaling.centre, scaling.scale, scaling.missing_sentinel
        own, centre, scale, missing = (one[positions].cpu().numpy().reshape(len(positions), -1) for one in parts)
        return np.where(own == missing, np.nan, own.astype(float) * scale + centre)

    def _tested(self, name: str) -> Column:
        """Restore a column from its standardised values."""
        preprocessor, scaling = self._preprocessor, self._preprocessor.scaling
        position = preprocessor.names.index(name)
        centre, scale = float(scaling.centre[position]), float(scaling.scale[position])
        if (category := position - preprocessor.numeric) >= 0:
            codes = preprocessor.category_codes[category]
            before = scaling.values[position].cpu().numpy().astype(float) * scale + centre
            return Categories(codes, before.round().astype(int), self.items.categories[:, category])
        before, now = (self._restored(side, np.array([position]))[0] for side in (scaling.values, self._values))
        now, given = (np.where(self._is_unreadable, np.nan, one) for one in (now, self._numbers[:, position]))
        return Numbers.of(before, now, given, scale)

    def _skipped(self, name: str) -> Column:
        manifest, skipped = self._reference.manifest, self._reference.fitted.skipped
        assert skipped is not None
        is_number = name in manifest.schema.numeric
        names = manifest.schema.numeric if is_number else manifest.schema.categorical
        kept, position = [one for one in names if one in manifest.whole_row_skips].index(name), names.index(name)
        if is_number:
            before, now = skipped.rows.numbers[:, kept].astype(float), self.rows.numbers[:, position].astype(float)
            known = before[np.isfinite(before)].clip(-1e150, 1e150)
            return Numbers.of(before, now, now, (known.std() if len(known) else 0) or 1.0)
        values = skipped.rows.categories[:, kept]
        codes = CategoryCodes(fit_vocabulary(values, np.ones(len(values), bool)))
        return Categories(codes, codes(values), self.rows.categories[:, position])
