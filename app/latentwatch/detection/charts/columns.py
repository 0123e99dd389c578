"""Give each column's values in the reference and in one window, whichever part of the reference holds them."""

import numpy as np

from latentwatch.data.schema import Batch
from latentwatch.detection.charts.categories import Categories
from latentwatch.detection.charts.numbers import Numbers
from latentwatch.detection.preprocessing.category_codes import CategoryCodes, fit_vocabulary
from latentwatch.detection.reference import Reference

Column = Numbers | Categories


class Columns:
    """The columns of one window, by name.

    Attributes:
        rows: The window's rows as they were sent.
        items: The items that were tested.
        names: The columns that can be drawn.
        calendar: The columns that restate the time, by name.
    """

    def __init__(self, reference: Reference, rows: Batch) -> None:
        self._reference, self._preprocessor = reference, reference.fitted.preprocessor.unrounded
        self.rows, self.items = rows, self._preprocessor.kind.to_items(rows)
        self._values = self._preprocessor(self.items, len(self.items)).values
        self._numbers = self._preprocessor.kind.numeric_columns(self.items)
        self.names = dict.fromkeys([*self._preprocessor.names, *reference.manifest.whole_row_skips])
        self._read: dict[str, Column] = {}
        symptoms = reference.fitted.symptoms
        self.calendar = {one.name: one for one in symptoms.main.layout.calendar_columns} if symptoms else {}

    def __getitem__(self, name: str) -> Column:
        if name not in self._read:
            is_skipped = name in self._reference.manifest.whole_row_skips
            self._read[name] = self._skipped(name) if is_skipped else self._tested(name)
        return self._read[name]

    def _tested(self, name: str) -> Column:
        """Restore a column from its standardised values."""
        preprocessor, scaling = self._preprocessor, self._preprocessor.scaling
        position = preprocessor.names.index(name)
        centre, scale = float(scaling.centre[position]), float(scaling.scale[position])
        sides = [side[position].cpu().numpy() for side in (scaling.values, self._values)]
        before, now = (side.astype(float) * scale + centre for side in sides)
        if (category := position - preprocessor.numeric) >= 0:
            codes = preprocessor.category_codes[category]
            return Categories(codes, before.round().astype(int), self.items.categories[:, category])
        for values, standardised in zip((before, now), sides, strict=True):
            values[standardised == float(scaling.missing_sentinel[position])] = np.nan
        return Numbers.of(before, now, self._numbers[:, position], scale)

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
