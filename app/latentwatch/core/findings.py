"""Define findings: typed records of what changed in the traffic.

Words (`core.wording`) and charts (`detection.explain.charts`) are made from findings, and are never parsed back.
"""

from dataclasses import dataclass
from typing import Literal

Symptom = Literal[
    "missing",  # The share of missing cells went from `expected` to `observed`.
    "share",  # The share of the subject's value, or of all rare values if it names none, changed in the same way.
    "absent",  # The subject's value had the share `expected`, and it does not occur.
    "unseen",  # `count` values that the reference lacks, such as the subject's value, have the share `observed`.
    "constant",  # The column was always `expected`, and `count` of `total` rows have other values, around `observed`.
    "stuck",  # Every row has the value `observed`. The median was `expected`.
    "range",  # `count` of `total` rows lie outside `expected_range`, as far as `observed`.
    "median_shift",  # The median went from `expected` to `observed`.
    "mean_shift",  # The mean went from `expected` to `observed`.
    "spread",  # The 5th and 95th percentiles went from `expected_range` to `observed_range`.
    "relation",  # The column is higher or lower than `partner` predicts.
    "scatter",  # The column follows `partner` less closely.
    "drift",  # The column's mean has been off by `observed` standard deviations for `count` windows.
    "duplicates",  # One whole row occurs `count` times in `total` rows.
]


@dataclass(frozen=True, slots=True)
class Subject:
    """Say what a finding is about: a symptom, its column (None for whole rows), and perhaps one of its values."""

    symptom: Symptom
    column: str | None = None
    value: str | None = None


@dataclass(frozen=True, slots=True)
class Finding:
    """Record one change in one subject. `Symptom` says which figures each kind of finding has.

    Attributes:
        subject: What changed.
        expected: The figure in the reference, in the column's own units or as a share.
        observed: The same figure in the traffic.
        expected_range: The two ends of an interval in the reference.
        observed_range: The two ends of that interval in the traffic.
        count: A number of rows, values or windows.
        total: The number of rows that `count` is a part of.
        unit: What the window is made of. A signal's windows are made of segments.
        partner: The column that says the most about this one, if it is their relation that changed.
        tolerance: The largest difference between two figures that is only rounding error.
    """

    subject: Subject
    expected: float = 0.0
    observed: float = 0.0
    expected_range: tuple[float, float] = (0.0, 0.0)
    observed_range: tuple[float, float] = (0.0, 0.0)
    count: int = 0
    total: int = 0
    unit: Literal["rows", "segments"] = "rows"
    partner: str | None = None
    tolerance: float = 0.0
