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
from latentwatch.detection.symptoms.modes import Modes
from latentwatch.detection.symptoms.nulls import FEWEST_ROWS, Nulls, lengths_for, stack
from latentwatch.detection.symptoms.severity import critical_effects
from latentwatch.detection.symptoms.statistics import Group, Rows, measure
from latentwatch.detection.symptoms.terms import ColumnRoles, Encoded, Regression, Scales, encode_rows

_CHUNK_CELLS = 1 << 17  # About this many terms fit the processor's cache.
_CHANGED_MIX = 0.1  # A context has changed if the mean of one of its terms has moved by this many standard deviations.
_LEAST_INFLUENCE = 0.005  # A smaller influence of one column on another, in standard deviations, is not kept.


@dataclass(frozen=True)
class FittedMoments:
    """Hold what is learned about the reference's terms and times.

    Attributes:
        term_means: The means of the terms, with shape (terms, 1).
        term_spreads: Their standard deviations.
        hourly_rows: The usual number of rows in each hour of the day. It is empty if the times cannot tell the rate.
        recent_times: The first and the last time at which a window has the reference's end as its recent past.
        depend_on_context: The columns that depend on the user's context, as positions in `ColumnRoles.names`.
    """

    term_means: np.ndarray
    term_spreads: np.ndarray
    hourly_rows: np.ndarray
    recent_times: np.ndarray
    depend_on_context: np.ndarray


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
        names = layout.names
        by_term = np.square(self.regression.on_row[: layout.watched] * self.learned.term_spreads)
        influences = np.sqrt(by_term @ (layout.owners[:, None] == np.arange(len(names)))).tolist()
        predictors = {
            name: {other: size for other, size in zip(names, sizes, strict=True) if size > _LEAST_INFLUENCE}
            for name, sizes in zip(names, influences, strict=False)
        }
        first, effects = (self.nulls.first_history, int(self.nulls.first_rows[0])), critical_effects(subjects, layout)
        return SymptomTable(tuple(subjects), predictors, lengths_for(layout), *first, effects)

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

    def _groups(self, table: Batch, size: int) -> tuple[Encoded, list[Group]]:
        """Return the encoded rows, and the statistics of each window of `size` rows."""
        encoded = encode_rows(table, self.layout, self.scales, self.learned.term_means)
        flat = Rows.of(encoded, self.regression, self.layout)
        rows = Rows(*(array.reshape(len(array), len(table) // size, size) for array in flat))
        return encoded, measure(rows, self.layout, self.scales, self.modes)

    def _follows_reference(self, window: Batch) -> bool:
        first, last = self.learned.recent_times.tolist()
        return not self.layout.ordered or (window.times is not None and first <= float(window.times[0]) <= last)

    def _confounded(self, terms: np.ndarray, windows: int) -> list[tuple[str, ...]]:
        """Return the columns that depend on the context, for each window in which the context's mix has changed."""
        named = self.layout.named_context_terms
        if not len(named):
            return [()] * windows
        shifts = np.abs(terms[named].reshape(len(named), windows, -1).mean(-1)).T
        has_changed = (shifts > _CHANGED_MIX * self.learned.term_spreads[named]).any(1)
        columns = tuple(self.layout.names[j] for j in self.learned.depend_on_context)
        return [columns if changed else () for changed in has_changed]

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
        encoded, groups = self._groups(table, size)
        centre, noise, reference_noise, usual = self.nulls.at(size)
        values, units, expected, observed = stack(groups, usual)
        absences = self.statistics.absences
        absent = values[:, absences].reshape(len(windows), pieces, -1).all(1)
        if pieces > 1:
            values, units, expected = (_mean_of_pieces(array, pieces) for array in (values, units, expected))
            observed = observed[pieces - 1 :: pieces]
        values -= centre
        values[:, absences] = absent * self.nulls.absence_rates * given
        new_values: list[dict[str, str]] = [{} for _ in windows]
        for category, is_new in zip(self.layout.categories, encoded.codes == NEW, strict=True):
            for i in np.unique(np.flatnonzero(is_new) // (pieces * size)).tolist():
                rows = slice(i * pieces * size, (i + 1) * pieces * size)
                cells = table.categories[rows, category.position][is_new[rows]]
                new_values[i][category.name] = Counter(cells.tolist()).most_common(1)[0][0]
        follows, confounded = map(self._follows_reference, windows), self._confounded(encoded.terms, len(windows))
        figures = zip(values, units, expected, observed, new_values, follows, confounded, strict=True)
        return [Symptoms(self.statistics, size, noise, reference_noise, *some) for some in figures]


def _mean_of_pieces(array: np.ndarray, pieces: int) -> np.ndarray:
    grouped = array.reshape(-1, pieces, array.shape[1])
    with np.errstate(invalid="ignore"):
        return np.nansum(grouped, 1) / np.isfinite(grouped).sum(1)
