"""Say which symptoms also jump when nothing is broken, and so need a larger step to be critical.

People release a canary, add a product, move a shift or start a campaign from one moment to the next. Each limit is
an effect, which for a share is Cohen's h. They were chosen by hand.
"""

from collections.abc import Sequence

from latentwatch.core.findings import Subject
from latentwatch.core.symptoms import NEW_VALUE
from latentwatch.detection.symptoms.terms import ColumnRoles

_NEW_VALUE = 0.9  # New values hold about a quarter of the rows.
_NEW_LABEL = 2.3  # In a label, they hold about 90% of the rows.
_NEW_SCHEDULE = 1.05  # About 30% of the rows are off their schedule.
_NEW_MIX = 0.6  # In time order, a known value goes from about 10% of the rows to 90%.


def critical_effects(subjects: Sequence[Subject], layout: ColumnRoles) -> dict[int, float]:
    """Return the least critical effect of each such statistic, by its position."""
    limits = {Subject("clock", one.name): _NEW_SCHEDULE for one in layout.calendar_columns if one.is_schedule}
    for category in layout.categories:
        limits[Subject("share", category.name, NEW_VALUE)] = _NEW_LABEL if category.is_label else _NEW_VALUE
        if layout.ordered:
            limits |= {Subject("share", category.name, value): _NEW_MIX for value in category.common}
    return {position: limits[subject] for position, subject in enumerate(subjects) if subject in limits}
