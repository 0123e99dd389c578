"""Define findings: typed records of what changed in the traffic.

A suspect verdict has findings about its own window, and the alarm rule makes findings from several windows. Words
(`core.wording`) and charts (`detection.charts`) are made from both, and are never parsed back.
"""

from dataclasses import dataclass
from typing import Literal, get_args

Severity = Literal["critical", "warning"]

# The symptom statistics measure these in every window, and the alarm rule looks for a step in each.
Measured = Literal[
    "clock",  # The column disagrees with the row's time, or a cycle is out of phase with the other columns.
    "missing",  # The share of missing cells.
    "gaps",  # The share of rows at which a run of missing cells starts.
    "stuck",  # The share of rows that equal the row before.
    "default",  # How much more often than usual the column returns to one value, which is `observed`.
    "median",  # The share of rows at the reference's median, which is what imputers fill in.
    "unseen",  # The share of values that a discrete column never took. It only supports a level or a relation.
    "absent",  # The subject's value does not occur. For a numeric column, only its commonest value occurs.
    "share",  # The share of the subject's value, or of all new values if it names none.
    "level",  # The mean, given the calendar and the context.
    "low",  # The mean of the lowest values.
    "high",  # The mean of the highest values.
    "roughness",  # The size of the changes from row to row.
    "relation",  # The mean, given the rest of the row as well.
    "scatter",  # The size of the errors, given the rest of the row.
]
# The alarm rule's two kinds of CUSUM find these.
Accumulated = Literal[
    "rows",  # The whole-row test has drifted. The subject's column is the one that it blames most.
    "drift",  # The column's mean has been off by `observed` standard deviations for `count` windows.
]
# These only explain one window's verdict, which may also have "missing", "share", "relation" and "scatter".
Described = Literal[
    "rare_share",  # The share of all the values that are rare in the reference.
    "vanished",  # The subject's value had the share `expected`, and the window lacks it.
    "new_value",  # `count` values that the reference lacks, such as the subject's value, have the share `observed`.
    "constant",  # The column was always `expected`, and `count` of `total` rows have other values, around `observed`.
    "one_value",  # Every row has the value `observed`. The median was `expected`.
    "range",  # `count` of `total` rows lie outside `expected_range`, as far as `observed`.
    "median_shift",  # The median went from `expected` to `observed`.
    "mean_shift",  # The mean went from `expected` to `observed`.
    "spread",  # The 5th and 95th percentiles went from `expected_range` to `observed_range`.
    "duplicates",  # One whole row occurs `count` times in `total` rows.
]
# These are the shares of rows that are measured in a text, a photo or a long vector, which may also have "missing".
Content = Literal[
    "empty",  # The text is missing or blank.
    "zero",  # The vector is all zeros.
    "unreadable",  # The photo cannot be decoded.
    "cut",  # Different texts have one length, which is `observed`.
    "script",  # The text is in the script that the subject's value names.
    "foreign",  # Most of the text's words are not in the reference.
    "unfamiliar",  # The embedding is far from every row of the reference.
    "distant",  # It is further from them than most of their own are.
    "grown",  # It belongs to the group that the subject's value names by its typical words, or by a number.
    "shrunk",  # It belongs to another group. The figures are the shares of this one.
    "below",  # The measure that the subject's value names is low. It is about `observed`, and `expected` is its median.
    "above",  # The same measure is high.
]
CONTENT: tuple[Content, ...] = get_args(Content)
Symptom = Literal[Measured, Accumulated, Described, Content]

# Only a fault in the column itself causes the direct symptoms. A fault in another column can cause the indirect ones.
DIRECT: tuple[Symptom, ...] = "clock", "missing", "gaps", "stuck", "default", "median", "unseen", "absent", *CONTENT
INDIRECT: tuple[Symptom, ...] = "relation", "scatter"


@dataclass(frozen=True, slots=True)
class Subject:
    """Say what a finding or a statistic is about.

    Attributes:
        symptom: The kind of change.
        column: The column's name. It is empty if the subject is whole rows.
        value: One of the column's values, if the symptom is about one.
        slice: A categorical column and one of its values, if only the rows that have that value are meant.
    """

    symptom: Symptom
    column: str = ""
    value: str | None = None
    slice: tuple[str, str] | None = None


@dataclass(frozen=True, slots=True)
class Finding:
    """Record one change in one subject. `Symptom` says which figures each kind of finding has.

    Attributes:
        subject: What changed.
        expected: The figure in the reference, in the column's own units or as a share. It is None if unknown.
        observed: The same figure in the traffic.
        expected_range: The two ends of an interval in the reference.
        observed_range: The two ends of that interval in the traffic.
        count: A number of rows, values or windows.
        total: The number of rows that `count` is a part of.
        unit: What the window is made of. A signal's windows are made of segments.
        partner: The column that says the most about this one, if it is their relation that changed.
        tolerance: The largest difference between two figures that is only rounding error.
        severity: How urgent the change is. The alarm rule sets this field and the next three.
        began_window: The window in which the change most likely began.
        effect: Its size, in the column's own spread. For a share it is Cohen's h.
        evidence: How far it stands out, in standard deviations of what healthy traffic shows.
    """

    subject: Subject
    expected: float | None = None
    observed: float | None = None
    expected_range: tuple[float, float] = (0.0, 0.0)
    observed_range: tuple[float, float] = (0.0, 0.0)
    count: int = 0
    total: int = 0
    unit: Literal["rows", "segments"] = "rows"
    partner: str | None = None
    tolerance: float = 0.0
    severity: Severity = "warning"
    began_window: int = 0
    effect: float = 0.0
    evidence: float = 0.0
