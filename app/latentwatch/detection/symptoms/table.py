"""Define the rows that the symptom statistics read, and the roles of their columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

MISSING, NEW, RARE, FIRST_COMMON = range(4)
_MAX_COMMON = 128
_MAX_REMEMBERED = 2000


@dataclass(frozen=True, slots=True)
class Table:
    numbers: np.ndarray  # (rows, numeric columns); what is not finite is missing
    categories: np.ndarray  # (rows, categorical columns), of str or None
    times: np.ndarray | None = None  # (rows,), in Unix seconds; NaN where a row has none

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | np.ndarray) -> "Table":
        return Table(self.numbers[rows], self.categories[rows], None if self.times is None else self.times[rows])

    @staticmethod
    def join(tables: Sequence["Table"]) -> "Table":
        if len(tables) == 1:
            return tables[0]
        times = [np.full(len(table), np.nan) if table.times is None else table.times for table in tables]
        numbers, categories = [table.numbers for table in tables], [table.categories for table in tables]
        return Table(np.concatenate(numbers), np.concatenate(categories), np.concatenate(times))


@dataclass(frozen=True, slots=True)
class Number:
    """Describe one numeric column."""

    name: str
    position: int
    context: bool = False  # it explains other columns, and is not watched itself
    period: float = 0.0  # above 0 if it runs through its values in a cycle, as an hour does
    has_gaps: bool = False
    missing_with: int | None = None  # another of the numbers, which is nearly always missing when this one is


@dataclass(frozen=True, slots=True)
class Category:
    """Describe one categorical column."""

    name: str
    position: int
    common: tuple[str, ...]  # the commonest first
    rare: tuple[str, ...]
    context: bool = False
    watched: int = 0  # so many of the common values have their shares watched
    slices: int = 0  # and so many are slices; if any are, new values form one more

    def codes(self) -> dict[str | None, int]:
        common: dict[str | None, int] = {value: code for code, value in enumerate(self.common, FIRST_COMMON)}
        return {None: MISSING, **dict.fromkeys(self.rare, RARE), **common}


def rank_values(cells: np.ndarray, most: int) -> tuple[tuple[str, ...], tuple[str, ...], np.ndarray]:
    """Return a column's common values, its rare ones, and the shares of the common ones."""
    ranked = [(value, count) for value, count in Counter(cells.tolist()).most_common() if value is not None]
    common = [(value, count) for value, count in ranked[: min(most, _MAX_COMMON)] if count > 2]
    rare = tuple(value for value, _ in ranked[len(common) : _MAX_REMEMBERED])
    return tuple(value for value, _ in common), rare, np.array([count for _, count in common]) / len(cells)


def encode(cells: np.ndarray, codes: dict[str | None, int]) -> np.ndarray:
    return np.fromiter(map(codes.get, cells.tolist(), repeat(NEW)), np.int64, len(cells))
