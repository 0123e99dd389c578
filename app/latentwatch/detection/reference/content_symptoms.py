"""Add the shares of content columns to a window's symptoms, so that the alarm rule looks for steps in them too."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from latentwatch.core.findings import Subject
from latentwatch.core.symptoms import Symptoms, SymptomTable
from latentwatch.detection.content.column import ContentColumn, Description
from latentwatch.detection.content.shares import measure_shares
from latentwatch.detection.symptoms.nulls import FEWEST_ROWS, Nulls, fit_nulls, lengths_for
from latentwatch.detection.symptoms.statistics import Group
from latentwatch.detection.symptoms.terms import ColumnRoles

_LEAST_NOISE = 0.55  # A share that never moved in the reference gets this noise, as that of any other column does.
# These least critical effects were chosen by hand. In time order topics come and go, as the values of a category do.
# A new script is critical from about 6% of the rows. Fewer are still counted as foreign.
_CRITICAL = {False: {"script": 0.4}, True: {"script": 0.4, "grown": 0.6, "shrunk": 0.6}}  # The key is `ordered`.
_JOINED = "noise", "reference_noise", "values", "units", "expected", "observed"


@dataclass(frozen=True)
class ContentSymptoms:
    """The nulls of the shares of all content columns."""

    columns: Sequence[ContentColumn]
    nulls: Nulls
    ordered: bool
    _tables: dict[SymptomTable | None, SymptomTable] = field(default_factory=dict)

    @classmethod
    def fit(
        cls, columns: Sequence[ContentColumn], described: Sequence[Description], window: int, seed: int, ordered: bool
    ) -> Self:
        """Learn the nulls from the descriptions of the reference's rows."""

        def measure(positions: np.ndarray) -> list[Group]:
            groups = []
            for column, description in zip(columns, described, strict=True):
                shares = measure_shares(column, description.take(positions))
                subjects = [one.subject for one in shares.each]
                groups.append(Group(subjects.copy, shares.angles, _LEAST_NOISE, shares.observed))
            return groups

        rows, rng = len(described[0].states), np.random.default_rng(seed)
        nulls = fit_nulls(measure, measure, rows, window, _roles(ordered), {}, rng)
        # A finding reports the share in the whole reference, or the median of its measure.
        whole = [measure_shares(c, one.take(np.arange(rows)[None])) for c, one in zip(columns, described, strict=True)]
        usual = [
            figure if share.values is None else share.usual
            for shares in whole
            for share, figure in zip(shares.each, shares.observed[:, 0], strict=True)
        ]
        return cls(columns, replace(nulls, usual=np.tile(np.array(usual, np.float32), (len(nulls.sizes), 1))), ordered)

    def added_to(self, others: Symptoms | None, described: Sequence[Description]) -> Symptoms | None:
        """Return the symptoms of a window's other columns, if it has any, followed by those of its content columns."""
        if (given := len(described[0].states)) < FEWEST_ROWS:
            return others
        # A window that is larger than any with a null gets the mean of its pieces.
        size = min(given, int(self.nulls.sizes[-1]))
        pieces = np.linspace(0, given - size, -(-given // size)).astype(int)[:, None] + np.arange(size)
        measured = [measure_shares(c, one.take(pieces)) for c, one in zip(self.columns, described, strict=True)]
        angles = np.concatenate([shares.angles for shares in measured]).mean(1, dtype=np.float32)
        figures = np.concatenate([shares.observed for shares in measured])
        with np.errstate(invalid="ignore"):
            observed = (np.nansum(figures, 1) / np.isfinite(figures).sum(1)).astype(np.float32)
        subjects = [one.subject for shares in measured for one in shares.each]
        centres, noise, reference_noise, usual = self.nulls.at(size)
        own = noise, reference_noise, angles - centres, np.ones_like(angles), usual, observed
        table = self._table(others.statistics if others else None, subjects)
        if others is None:
            return Symptoms(table, size, *own, {}, follows_reference=not self.ordered)
        joined = {
            name: np.concatenate([getattr(others, name), one], -1) for name, one in zip(_JOINED, own, strict=True)
        }
        return replace(others, statistics=table, **joined)  # type: ignore[arg-type]

    def _table(self, others: SymptomTable | None, subjects: list[Subject]) -> SymptomTable:
        """Return the description of all the statistics. It is made once, because windows must share it."""
        if others not in self._tables:
            history, lengths = self.nulls.first_history, lengths_for(_roles(self.ordered))
            base = others or SymptomTable((), {}, lengths, history[:, :0], int(self.nulls.first_rows[0]))
            limits, placed = _CRITICAL[self.ordered], enumerate(subjects, len(base.subjects))
            effects = {position: limits[one.symptom] for position, one in placed if one.symptom in limits}
            table = replace(
                base,
                subjects=(*base.subjects, *subjects),
                first_history=np.hstack([base.first_history, history]),
                critical_effects=base.critical_effects | effects,
            )
            self._tables.setdefault(others, table)
        return self._tables[others]


def _roles(ordered: bool) -> ColumnRoles:
    return ColumnRoles(numbers=(), categories=(), calendar_columns=(), periods=(), ordered=ordered, sliced=0)
