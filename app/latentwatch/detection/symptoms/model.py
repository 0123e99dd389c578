"""Hold all that is fitted for the symptom statistics, and measure live windows with it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from latentwatch.core.symptoms import Symptoms, SymptomTable
from latentwatch.data.schema import Batch
from latentwatch.detection.symptoms.calendar import thinning
from latentwatch.detection.symptoms.columns import NEW
from latentwatch.detection.symptoms.figures import EXPECTED, OBSERVED, UNIT, VALUE
from latentwatch.detection.symptoms.modes import Modes
from latentwatch.detection.symptoms.nulls import FEWEST_ROWS, Nulls, lengths_for
from latentwatch.detection.symptoms.scales import Scales
from latentwatch.detection.symptoms.severity import critical_effects
from latentwatch.detection.symptoms.statistics import Rows, Statistics
from latentwatch.detection.symptoms.terms import ColumnRoles, Regression, encode_rows

_CHUNK_CELLS = 1 << 17  # About this many terms fit the processor's cache.
_CHANGED_MIX = 0.1  # A context has changed if the mean of one of its terms has moved by this many standard deviations.
_LEAST_INFLUENCE = 0.005  # A smaller influence of one column on another, in standard deviations, is not kept.
_CACHED_SIZES = 8  # Windows that close by time have any size, so what is kept for each size must be bounded.


class _ForSize(NamedTuple):
    """Hold what depends only on the number of rows in a window. Its values are (statistics − centres) × factors."""

    blank: np.ndarray
    centres: np.ndarray
    factors: np.ndarray
    noise: np.ndarray
    reference_noise: np.ndarray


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
        layout, subjects = self.layout, self._measures.subjects()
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
        results: list[Symptoms | None] = [None] * len(windows)
        for position, window in enumerate(windows):
            by_size[len(window)].append(position)
        for size, positions in by_size.items():
            step = max(1, _CHUNK_CELLS // max(1, size * len(self.layout.owners)))
            for start in range(0, len(positions) if size >= FEWEST_ROWS else 0, step):
                some = positions[start : start + step]
                for position, symptoms in zip(some, self._measure_equal([windows[i] for i in some]), strict=True):
                    results[position] = symptoms
        return results

    @cached_property
    def _measures(self) -> Statistics:
        return Statistics(self.layout, self.scales, self.modes)

    @cached_property
    def _sizes(self) -> dict[int, _ForSize]:
        return {}

    def _for_size(self, rows: int) -> _ForSize:
        if (known := self._sizes.get(rows)) is None:
            centres, noise, reference_noise, usual = self.nulls.at(rows)
            centres, factors, absences = centres.copy(), np.ones_like(centres), self.statistics.absences
            centres[absences], factors[absences] = 0, self.nulls.absence_rates * rows
            if len(self._sizes) >= _CACHED_SIZES:
                self._sizes.clear()
            known = self._sizes[rows] = _ForSize(self._measures.blank(usual), centres, factors, noise, reference_noise)
        return known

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
        blank, centres, factors, noise, reference_noise = self._for_size(given)
        encoded = encode_rows(table, self.layout, self.scales, self.learned.term_means)
        shape = -1, len(windows) * pieces, size
        rows = Rows._make([array.reshape(shape) for array in Rows.of(encoded, self.regression, self.layout)])
        figures = self._measures.measure(rows, blank)
        if pieces > 1:
            figures = _mean_of_pieces(figures, pieces, self.statistics.absences)
        values = figures[VALUE]
        values -= centres
        values *= factors
        new_values = self._new_values(table, encoded.codes, len(windows))
        confounded = self._confounded(encoded.terms, len(windows))
        return [
            Symptoms(
                self.statistics,
                size,
                noise,
                reference_noise,
                values[i],
                figures[UNIT, i],
                figures[EXPECTED, i],
                figures[OBSERVED, i],
                new_values[i],
                self._follows_reference(window),
                confounded[i],
            )
            for i, window in enumerate(windows)
        ]

    def _new_values(self, table: Batch, codes: np.ndarray, windows: int) -> list[dict[str, str]]:
        """Return each column's commonest new value, for each of the equal windows of a table."""
        new_values: list[dict[str, str]] = [{} for _ in range(windows)]
        if NEW in codes.tobytes():
            is_new = (codes == NEW).reshape(len(codes), windows, -1)
            for j, i in np.argwhere(is_new.any(2)).tolist():
                category = self.layout.categories[j]
                cells = table.categories[:, category.position].reshape(windows, -1)[i, is_new[j, i]]
                new_values[i][category.name] = Counter(cells.tolist()).most_common(1)[0][0]
        return new_values


def _mean_of_pieces(figures: np.ndarray, pieces: int, absences: np.ndarray) -> np.ndarray:
    """Return the figures of whole windows. A value must be absent in every piece, and the last piece is reported."""
    grouped = figures.reshape(len(figures), figures.shape[1] // pieces, pieces, figures.shape[2])
    with np.errstate(invalid="ignore", over="ignore"):
        means = np.nansum(grouped, 2) / np.isfinite(grouped).sum(2, dtype=np.float32)
    means[VALUE][:, absences], means[OBSERVED] = grouped[VALUE][..., absences].all(1), grouped[OBSERVED, :, -1]
    return means
