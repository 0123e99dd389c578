"""Hold all that is fitted for the symptom statistics, and measure live windows with it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from latentwatch.core.findings import Subject
from latentwatch.core.symptoms import Symptoms, SymptomTable
from latentwatch.data.schema import Batch
from latentwatch.detection.symptoms.calendar import thinning
from latentwatch.detection.symptoms.columns import NEW
from latentwatch.detection.symptoms.nulls import FEWEST_ROWS, Nulls, lengths_for, stack
from latentwatch.detection.symptoms.statistics import Group, Modes, Rows, measure
from latentwatch.detection.symptoms.terms import ColumnRoles, Regression, Scales, encode_rows

_CHUNK_CELLS = 1 << 17  # About this many terms fit the processor's cache.
_LEAST_INFLUENCE = 0.005  # A smaller influence of one column on another, in standard deviations, is not kept.


@dataclass(frozen=True)
class FittedMoments:
    """Hold the means and the spreads of the terms, and the usual number of rows in each hour of the day.

    `term_means` has shape (terms, 1). `hourly_rows` is empty if the reference's times cannot tell the rate.
    """

    term_means: np.ndarray
    term_spreads: np.ndarray
    hourly_rows: np.ndarray


@dataclass(frozen=True)
class SymptomModel:
    """Hold all that is fitted for the symptom statistics of one reference."""

    layout: ColumnRoles
    scales: Scales
    learned: FittedMoments
    regression: Regression
    modes: Modes
    nulls: Nulls

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the model as named arrays. The names are part of the stored format."""
        parts = {name: asdict(getattr(self, name)) for name in ("scales", "learned", "regression", "modes", "nulls")}
        arrays = {f"{part}.{name}": array.copy() for part, named in parts.items() for name, array in named.items()}
        return arrays | {"layout.json": np.frombuffer(msgspec.json.encode(self.layout), np.uint8).copy()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Build a model from what `to_arrays` returned."""
        parts: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, array in arrays.items():
            part, name = key.split(".")
            parts[part][name] = array
        return cls(
            msgspec.json.decode(parts["layout"]["json"].tobytes(), type=ColumnRoles),
            Scales(**parts["scales"]),
            FittedMoments(**parts["learned"]),
            Regression(**parts["regression"]),
            Modes(**parts["modes"]),
            Nulls(**parts["nulls"]),
        )

    def thinning(self, window: Batch) -> int:
        """Return n, such that the symptoms and the whole-row test should read only every n-th row of a window."""
        return thinning(window, self.learned.hourly_rows)

    @cached_property
    def statistics(self) -> SymptomTable:
        """Return the description of the statistics that every window's `Symptoms` share."""
        layout, rows = self.layout, FEWEST_ROWS
        numbers = np.zeros((rows, max(layout.positions, default=0) + 1))
        blank = Batch(numbers, np.full((rows, max((c.position for c in layout.categories), default=0) + 1), None))
        subjects: list[Subject] = [one for group in self._groups(blank, rows)[1] for one in group.subjects()]
        names = [number.name for number in layout.numbers] + [category.name for category in layout.categories]
        by_term = np.square(self.regression.on_row[: layout.watched] * self.learned.term_spreads)
        influences = np.sqrt(by_term @ (layout.owners[:, None] == np.arange(len(names)))).tolist()
        predictors = {
            name: {other: size for other, size in zip(names, sizes, strict=True) if size > _LEAST_INFLUENCE}
            for name, sizes in zip(names, influences, strict=False)
        }
        first_rows = int(self.nulls.first_rows[0])
        return SymptomTable(tuple(subjects), predictors, lengths_for(layout), self.nulls.first_history, first_rows)

    def measure(self, windows: Sequence[Batch]) -> list[Symptoms | None]:
        """Return the symptoms of each window, or None for a window that is too small."""
        by_size = defaultdict(list)
        results: dict[int, Symptoms] = {}
        for position, window in enumerate(windows):
            by_size[len(window)].append(position)
        for size, positions in by_size.items():
            step = max(1, _CHUNK_CELLS // max(1, size * len(self.layout.owners)))
            for start in range(0, len(positions) if size >= FEWEST_ROWS else 0, step):
                some = positions[start : start + step]
                results.update(zip(some, self._measure_equal([windows[i] for i in some]), strict=True))
        return [results.get(position) for position in range(len(windows))]

    def _groups(self, table: Batch, size: int) -> tuple[np.ndarray, list[Group]]:
        """Return the codes of the categorical columns, and the statistics of each window of `size` rows."""
        layout = self.layout
        flat = Rows.of(encode_rows(table, layout, self.scales, self.learned.term_means), self.regression, layout)
        rows = Rows(*(array.reshape(len(array), len(table) // size, size) for array in flat))
        return flat.codes, measure(rows, layout, self.scales, self.modes)

    def _measure_equal(self, windows: list[Batch]) -> list[Symptoms]:
        """Measure windows that all have the same size.

        A window that is larger than the largest size with a null is cut into pieces, and gets the mean of their
        statistics.
        """
        given, table = len(windows[0]), Batch.join(windows)
        size = min(given, int(self.nulls.sizes[-1]))
        pieces = -(-given // size)
        if given % size:
            starts = np.arange(len(windows))[:, None] * given + np.linspace(0, given - size, pieces).astype(int)
            table = table[(starts[..., None] + np.arange(size)).ravel()]
        codes, groups = self._groups(table, size)
        centre, noise, usual = self.nulls.at(size)
        values, units, expected, observed = stack(groups, usual)
        absences = self.statistics.absences
        absent = values[:, absences].reshape(len(windows), pieces, -1).all(1)
        if pieces > 1:
            values, units, expected = (_mean_of_pieces(array, pieces) for array in (values, units, expected))
            observed = observed[pieces - 1 :: pieces]
        values -= centre
        values[:, absences] = absent * self.nulls.absence_rates * given
        new_values: list[dict[str, str]] = [{} for _ in windows]
        for category, is_new in zip(self.layout.categories, codes == NEW, strict=True):
            for i in np.unique(np.flatnonzero(is_new) // (pieces * size)).tolist():
                rows = slice(i * pieces * size, (i + 1) * pieces * size)
                cells = table.categories[rows, category.position][is_new[rows]]
                new_values[i][category.name] = Counter(cells.tolist()).most_common(1)[0][0]
        figures = zip(values, units, expected, observed, new_values, strict=True)
        return [Symptoms(self.statistics, size, noise, *some) for some in figures]


def _mean_of_pieces(array: np.ndarray, pieces: int) -> np.ndarray:
    grouped = array.reshape(-1, pieces, array.shape[1])
    with np.errstate(invalid="ignore"):
        return np.nansum(grouped, 1) / np.isfinite(grouped).sum(1)
