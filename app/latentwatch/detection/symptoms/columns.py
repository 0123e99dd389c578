"""Define the roles that the columns have in the symptom statistics, and the codes of categorical values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np

MISSING, NEW, RARE, FIRST_COMMON = range(4)
_MAX_COMMON = 128  # A code must fit in one byte.
_MAX_REMEMBERED = 2000


@dataclass(frozen=True, slots=True)
class Number:
    """Describe one numeric column. The fields are stored under their names.

    Attributes:
        name: The column's name.
        position: Its position among a batch's numbers.
        context: Whether it only explains other columns, and is not watched itself.
        period: Its period if it runs through its values in a cycle, as an hour does, and otherwise 0.
        has_gaps: Whether the reference has missing values in it.
        missing_with: The index in `Layout.numbers` of another column that is nearly always missing when this one is.
    """

    name: str
    position: int
    context: bool = False
    period: float = 0.0
    has_gaps: bool = False
    missing_with: int | None = None


@dataclass(frozen=True)
class Category:
    """Describe one categorical column. The fields are stored under their names.

    Attributes:
        name: The column's name.
        position: Its position among a batch's categories.
        common: The values that have an indicator each, the commonest first.
        rare: The other values that are known.
        context: Whether it only explains other columns, and is not watched itself.
        watched: How many of the common values have their shares watched.
        slices: How many of the common values are slices. If any are, all new values form one more slice.
        is_label: Whether it only says where rows come from, as a model's version does. That is assumed if the user
            slices by it, or if the reference has only one value.
    """

    name: str
    position: int
    common: tuple[str, ...]
    rare: tuple[str, ...]
    context: bool = False
    watched: int = 0
    slices: int = 0
    is_label: bool = False

    @cached_property
    def codes(self) -> dict[str | None, int]:
        """Return the code of each known value."""
        common: dict[str | None, int] = {value: code for code, value in enumerate(self.common, FIRST_COMMON)}
        return {None: MISSING, **dict.fromkeys(self.rare, RARE), **common}


def rank_values(cells: np.ndarray, most: int) -> tuple[tuple[str, ...], tuple[str, ...], np.ndarray]:
    """Return a column's common values, its rare ones, and the shares of the common ones."""
    ranked = [(value, count) for value, count in Counter(cells.tolist()).most_common() if value is not None]
    common = [(value, count) for value, count in ranked[: min(most, _MAX_COMMON)] if count > 2]
    rare = tuple(value for value, _ in ranked[len(common) : _MAX_REMEMBERED])
    return tuple(value for value, _ in common), rare, np.array([count for _, count in common]) / len(cells)


def encode(cells: np.ndarray, categories: Sequence[Category]) -> np.ndarray:
    """Return the codes of a batch's categories, with shape (categories, rows)."""
    codes = bytearray()
    for category in categories:  # `bytes` collects small integers faster than NumPy does.
        codes += bytes(map(category.codes.get, cells[:, category.position].tolist(), repeat(NEW)))
    return np.ndarray((len(categories), len(cells)), np.uint8, codes)
