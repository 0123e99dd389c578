"""List the symptom statistics in order. Their nulls are stored by position, so the order is part of the format."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from latentwatch.core.findings import Subject, Symptom
from latentwatch.core.symptoms import NEW_VALUE
from latentwatch.detection.symptoms.modes import Modes
from latentwatch.detection.symptoms.of_slices import LEAST_SLICE_NOISE
from latentwatch.detection.symptoms.terms import ColumnRoles

# A statistic that never moved in the reference is given at least this noise, times 1 / √rows.
_LEAST_SHARE_NOISE, _LEAST_NOISE = 0.55, 0.15
_LEAST_UNSEEN_NOISE = 1.2  # The reference has no unseen values to show this noise.
_TAIL_UNIT = 0.75
_MIX_UNIT = 0.3  # In time order, the effect of a change in a known value's share is multiplied by this.
_PHASE_UNIT = 0.35  # With this, summer time, which moves the day by 0.26 radians, is too small to report.


class Block(NamedTuple):
    """Describe the consecutive statistics of one symptom.

    Attributes:
        length: How many they are.
        subjects: A function that says what each is about.
        least_noise: A floor on their noise, before it is divided by √rows.
        unit: The effect of a change of 1 in a value, unless that depends on the window.
    """

    length: int
    subjects: Callable[[], list[Subject]]
    least_noise: float
    unit: float = 1.0


def list_blocks(layout: ColumnRoles, modes: Modes) -> dict[str, Block]:
    """Return every block by name. One that does not apply to this reference is empty."""
    numbers = layout.names[: layout.watched]
    in_order = numbers if layout.ordered else []
    watched = [category for category in layout.categories if not category.context]
    categories, values = [one.name for one in watched], [(c.name, v) for c in watched for v in c.common[: c.watched]]
    slices = [(c.name, v) for c in layout.categories if c.slices for v in (*c.common[: c.slices], NEW_VALUE)]

    def of_columns(symptom: Symptom, names: Sequence[str], noise: float = _LEAST_SHARE_NOISE, unit: float = 1) -> Block:
        return Block(len(names), lambda: [Subject(symptom, name) for name in names], noise, unit)

    def of_values(symptom: Symptom, pairs: Sequence[tuple[str, str]], noise: float, unit: float = 1) -> Block:
        return Block(len(pairs), lambda: [Subject(symptom, *pair) for pair in pairs], noise, unit)

    def of_slices(symptom: Symptom, *, applies: bool = True) -> Block:
        names = numbers[: layout.sliced] if applies else []
        return Block(
            len(slices) * len(names),
            lambda: [Subject(symptom, name, slice=one) for one in slices for name in names],
            LEAST_SLICE_NOISE[symptom],
        )

    return {
        "missing": of_columns("missing", numbers),
        "gaps": of_columns("gaps", in_order),
        "stuck": of_columns("stuck", numbers),
        "median": of_columns("median", numbers),
        "unseen": of_columns("unseen", [numbers[j] for j in modes.discrete], _LEAST_UNSEEN_NOISE),
        "absent": of_columns("absent", numbers, np.inf),
        "default": of_columns("default", numbers),
        "level": of_columns("level", numbers, _LEAST_NOISE),
        "relation": of_columns("relation", numbers, _LEAST_NOISE),
        "low": of_columns("low", numbers, 2 * _LEAST_NOISE, _TAIL_UNIT),
        "high": of_columns("high", numbers, 2 * _LEAST_NOISE, _TAIL_UNIT),
        "scatter": of_columns("scatter", numbers, 2 * _LEAST_NOISE),
        "roughness": of_columns("roughness", in_order, 2 * _LEAST_NOISE),
        "slice missing": of_slices("missing"),
        "slice unseen": of_slices("unseen", applies=bool((modes.discrete < layout.sliced).any())),
        "slice scatter": of_slices("scatter"),
        "slice relation": of_slices("relation"),
        "category missing": of_columns("missing", categories),
        "category stuck": of_columns("stuck", categories),
        "new share": of_values("share", [(name, NEW_VALUE) for name in categories], _LEAST_SHARE_NOISE),
        "share": of_values("share", values, _LEAST_SHARE_NOISE, _MIX_UNIT if layout.ordered else 1),
        "value absent": of_values("absent", values, np.inf),
        "clock": of_columns("clock", [column.name for column in layout.calendar_columns]),
        "phase": of_columns("clock", [layout.names[j] for j in layout.cycles], 4 * _LEAST_NOISE, _PHASE_UNIT),
    }
