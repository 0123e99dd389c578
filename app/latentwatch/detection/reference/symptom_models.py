"""Measure the symptoms of windows whose rows may or may not carry their time.

A model that knows the calendar expects the daily and weekly cycles. It cannot predict them for rows without a time, so
they would look like faults. Such rows are measured by a second model, which was fitted without the times.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.core.symptoms import Symptoms, SymptomTable
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.task import output_names
from latentwatch.detection.symptoms import SymptomModel, fit_symptoms
from latentwatch.fit_options import FitOptions

STORED_GROUPS = "Symptoms", "SymptomsWithoutTimes"
_MAX_SHORT_VECTOR = 31  # Chosen by hand. A longer vector is an embedding, whose elements mean nothing one by one.
_MOST_OUTPUTS = 16  # Chosen by hand. Further scores of a model would crowd out its inputs.


@dataclass(frozen=True)
class SymptomModels:
    """The symptom model of a table and, if it uses the calendar, a second one for rows without a time."""

    main: SymptomModel
    without_times: SymptomModel | None = None

    @classmethod
    def fit(cls, schema: Schema, batch: Batch, options: FitOptions, *, ordered: bool) -> Self:
        """Fit the models on all rows of a reference. The elements of long vectors are left to the whole-row test."""
        outputs = output_names(schema, options.prediction)[:_MOST_OUTPUTS]
        fit = partial(
            fit_symptoms,
            numeric=schema.numeric,
            categorical=schema.categorical,
            window=int(options.window_size),
            ordered=ordered,
            context=options.context,
            slices=(*options.slices, *outputs),  # A named column is never passed over in a wide table.
            elements=schema.numeric[len(schema.scalars) :],
            seed=int(options.seed),
        )
        components = [name for name in _long_vector_elements(schema) if name not in outputs]
        main = fit(batch, skip=components)
        if not main.layout.periods:
            return cls(main)
        return cls(main, fit(replace(batch, times=None), skip=(*components, *cls(main).calendar_columns)))

    @classmethod
    def restore(cls, groups: dict[str, dict[str, Tensor]]) -> Self | None:
        """Build the models from a reference's groups of tensors. Return None if it has none, as in format 1."""
        arrays = [{key: one.numpy() for key, one in groups[name].items()} for name in STORED_GROUPS if name in groups]
        return cls(*map(SymptomModel.from_arrays, arrays)) if arrays else None

    def tensor_groups(self) -> dict[str, dict[str, Tensor]]:
        """Return what is saved, by the stored name of each model."""
        return {
            name: {key: torch.from_numpy(array) for key, array in model.to_arrays().items()}
            for name, model in zip(STORED_GROUPS, (self.main, self.without_times), strict=True)
            if model
        }

    @property
    def calendar_columns(self) -> tuple[str, ...]:
        """Return the names of the columns that only restate the time."""
        return tuple(column.name for column in self.main.layout.calendar_columns)

    def measure(self, windows: Sequence[Batch]) -> list[Symptoms | None]:
        """Measure each window. If most of its rows have a time, those rows are measured, and otherwise all of them."""
        if self.without_times is None:
            return self.main.measure(windows)
        timed = list(map(_timed_rows, windows))
        with_times = iter(self.main.measure([rows for rows in timed if rows is not None]))
        others = iter(
            self.without_times.measure([one for one, rows in zip(windows, timed, strict=True) if rows is None])
        )
        return [self._aligned(next(others)) if rows is None else next(with_times) for rows in timed]

    @cached_property
    def _alignment(self) -> tuple[np.ndarray, SymptomTable]:
        """Return where each statistic of the main model lies in the second one, or -1, and the aligned description."""
        assert self.without_times is not None
        own, subjects = self.without_times.statistics, self.main.statistics.subjects
        found = {subject: position for position, subject in enumerate(own.subjects)}
        positions = np.array([found.get(subject, -1) for subject in subjects], int)
        history, effects = _take(own.first_history, positions, 0), self.main.statistics.critical_effects
        return positions, replace(own, subjects=subjects, first_history=history, critical_effects=effects)

    def _aligned(self, symptoms: Symptoms | None) -> Symptoms | None:
        """Put the second model's statistics in the main model's order, since the alarm rule knows them by position."""
        if symptoms is None:
            return None
        positions, statistics = self._alignment
        blanks = dict.fromkeys(("values", "units", "expected", "observed"), np.nan)
        blanks |= dict.fromkeys(("noise", "reference_noise"), np.inf)
        figures: dict[str, Any] = {
            name: _take(getattr(symptoms, name), positions, blank) for name, blank in blanks.items()
        }
        return replace(symptoms, statistics=statistics, without_times=True, **figures)


def has_symptoms(schema: Schema) -> bool:
    """Say whether a table has any column whose symptoms are measured."""
    return bool(schema.categorical) or len(_long_vector_elements(schema)) < len(schema.numeric)


def _long_vector_elements(schema: Schema) -> list[str]:
    return [name for vector in schema.vectors if len(vector.elements) > _MAX_SHORT_VECTOR for name in vector.elements]


def _timed_rows(window: Batch) -> Batch | None:
    """Return the rows that have a time, or None if at most half of them have one."""
    if window.times is None or 2 * (count := np.count_nonzero(known := np.isfinite(window.times))) <= len(window):
        return None
    return window if count == len(window) else window[known]


def _take(array: np.ndarray, positions: np.ndarray, blank: float) -> np.ndarray:
    return np.where(positions < 0, blank, array[..., positions])
