"""Add the shares of content columns to a window's symptoms, so that the alarm rule looks for steps in them too."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from latentwatch.core.symptoms import Symptoms, SymptomTable
from latentwatch.detection.content.column import ContentColumn, Description
from latentwatch.detection.content.shares import Shares, measure_shares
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
                groups.append(Group(shares.subjects, shares.angles, _LEAST_NOISE, shares.observed))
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

    def added_to(
        self, others: Sequence[Symptoms | None], described: Sequence[Sequence[Description]]
    ) -> list[Symptoms | None]:
        """Follow the symptoms of each window's other columns, if it has any, by those of its content columns.

        The windows must be equally large. `described` holds the description of each column for each of them.
        """
        if (given := len(described[0][0].states)) < FEWEST_ROWS:
            return list(others)
        # A window that is larger than any with a null gets the mean of its pieces.
        size = min(given, int(self.nulls.sizes[-1]))
        pieces = -(-given // size)
        stacked = [Description.stack(windows) for windows in zip(*described, strict=True)]
        if pieces > 1:
            windows = np.arange(len(others)).repeat(pieces)[:, None]
            starts = np.tile(np.linspace(0, given - size, pieces).astype(int), len(others))
            stacked = [one.take((windows, starts[:, None] + np.arange(size))) for one in stacked]
        measured = list(map(measure_shares, self.columns, stacked))
        angles = np.concatenate([shares.angles for shares in measured]).T.astype(np.float32, order="C")
        observed = np.concatenate([shares.observed for shares in measured]).T.astype(np.float32, order="C")
        if pieces > 1:
            angles, figures = (array.reshape(len(others), pieces, -1) for array in (angles, observed))
            with np.errstate(invalid="ignore"):
                angles, observed = angles.mean(1), np.nansum(figures, 1) / np.isfinite(figures).sum(1, dtype=np.float32)
        centres, noise, reference_noise, usual = self.nulls.at(size)
        units = np.ones(len(centres), np.float32)
        added: list[Symptoms | None] = []
        for other, values, figures in zip(others, angles - centres, observed, strict=True):
            own = noise, reference_noise, values, units, usual, figures
            table = self._table(other.statistics if other else None, measured)
            added.append(
                _joined(other, table, own)
                if other
                else Symptoms(table, size, *own, {}, follows_reference=not self.ordered)
            )
        return added

    def _table(self, others: SymptomTable | None, measured: list[Shares]) -> SymptomTable:
        """Return the description of all the statistics. It is made once, because windows must share it."""
        if others not in self._tables:
            subjects = [subject for shares in measured for subject in shares.subjects()]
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


def _joined(others: Symptoms, table: SymptomTable, own: tuple[np.ndarray, ...]) -> Symptoms:
    joined = {name: np.concatenate([getattr(others, name), one], -1) for name, one in zip(_JOINED, own, strict=True)}
    return replace(others, statistics=table, **joined)  # type: ignore[arg-type]


def _roles(ordered: bool) -> ColumnRoles:
    return ColumnRoles(numbers=(), categories=(), calendar_columns=(), periods=(), ordered=ordered, sliced=0)
