"""Draw a categorical column of a window against the reference."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from latentwatch.core.chart_data import Bar, Cell
from latentwatch.core.wording import shorten
from latentwatch.detection.preprocessing.category_codes import FIRST_COMMON, MISSING, CategoryCodes

_BARS = 7


@dataclass(frozen=True)
class Categories:
    """A categorical column. `before` has the reference's codes, and `now` has the window's values."""

    codes: CategoryCodes
    before: np.ndarray
    now: np.ndarray

    def within(self, before: np.ndarray, now: np.ndarray) -> Self:
        """Return the column in the rows that the masks select."""
        return replace(self, before=self.before[before], now=self.now[now])

    def rows_with(self, value: str) -> tuple[np.ndarray, np.ndarray]:
        """Mark the rows of the reference and of the window that have a value. A side with none gives all its rows."""
        code = self.codes(np.array([value], object))[0]
        before, now = (self.before == code) & (code >= FIRST_COMMON), self.now == value
        return before if before.any() else ~before, now if now.any() else ~now

    def bars(self, named: str | None = None) -> tuple[Bar, ...]:
        """Return a bar for the `named` value and those that changed most, and one for each kind of other value."""
        before, counts = self._shares, Counter(self.now.tolist())
        new = list(filter(self.codes.is_new, counts))
        pairs = {value: np.array([before.get(value, 0.0), counts[value] / len(self.now)]) for value in [*before, *new]}
        ranked = sorted(
            (v for v in pairs if pairs[v].any()), key=lambda v: (not named or v != named, -np.ptp(pairs[v]))
        )
        shown = sorted(ranked if len(ranked) == _BARS + 1 else ranked[:_BARS], key=lambda value: -pairs[value][0])
        bars = [("(missing)" if value is None else shorten(value), pairs[value]) for value in shown]
        rest = {
            "(others)": sum((pairs[value] for value in before if value not in shown), np.zeros(2)),
            "(rare values)": 1 - sum(pairs.values(), np.zeros(2)),
            "(new values)": sum((pairs[value] for value in new if value not in shown), np.zeros(2)),
        }
        bars += [(label, pair) for label, pair in rest.items() if pair.max() > 1e-6]
        return tuple(Bar(label, *pair.clip(0).round(4).tolist()) for label, pair in bars)

    def usual(self) -> str:
        """Return the reference's most frequent value and its share, as text."""
        commonest = max(self._shares, key=self._shares.__getitem__)
        return f"{'missing' if commonest is None else shorten(commonest)} ({self._shares[commonest]:.0%})"

    def cell(self, row: int) -> Cell:
        """Return a row's cell."""
        value = self.now[row]
        return Cell(None, not self._shares[None]) if value is None else Cell(shorten(value), self.codes.is_new(value))

    @cached_property
    def _shares(self) -> dict[str | None, float]:
        """Return the reference's share of each common value, and of missing values."""
        shares = (np.bincount(self.before, minlength=self.codes.levels) / len(self.before)).tolist()
        common = {self.codes.value_of(code): shares[code] for code in range(FIRST_COMMON, len(shares))}
        return common | {None: shares[MISSING]}
