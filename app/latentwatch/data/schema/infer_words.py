"""Decide whether a word such as NA or None is one of a category's values, or stands for a missing one."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pandas as pd

from latentwatch.core.errors import option
from latentwatch.core.plurals import plural
from latentwatch.data.schema.coerce import is_missing_word
from latentwatch.data.schema.columns import Column
from latentwatch.data.schema.from_pandas import read_categories
from latentwatch.data.schema.tables import NO_NULL

_SHORT_CODE = re.compile(r"(?!YES$)[A-Z]{2,5}")  # Regions and countries have such codes.


class MissingWords:
    """The evidence in a table about how it writes a missing value."""

    def __init__(self, table: pd.DataFrame, columns: Sequence[Column]) -> None:
        self._table = table
        self._columns = [(column, cells) for column, (_, cells) in zip(columns, table.items(), strict=True)]

    def settle(self, column: Column, cells: pd.Series, *, declared: bool) -> Column:
        """Decide which of a category column's words are values, and return the column with its note."""
        counts = pd.Series(read_categories(cells, column), dtype=object).value_counts()
        doubtful = [value for value in counts.index if is_missing_word(value)]
        others = [value for value in counts.index if value not in doubtful]
        words = [word for word in doubtful if declared or self._has_null or self._is_value(word, others, cells)]
        marks = [word for word in doubtful if word not in words]
        distinct, absent = len(others) + len(words), len(cells) - counts.drop(marks).sum()
        note = plural(distinct, "value") + (f", {absent:,} missing" if absent else "")
        if marks:
            note += (
                f" (written {', '.join(marks)}; if that is a value, give "
                + option("types", {column.name: "category"})
                + ")"
            )
        if words:
            are = "is a value" if len(words) == 1 else "are values"
            note += (
                f"; {', '.join(words)} {are} (if not, give " + option("missing", [f"{column.name}={words[0]}"]) + ")"
            )
        return replace(column, note=note, words=tuple(sorted(words)), missing=(*column.missing, *sorted(marks)))

    def _is_value(self, word: str, others: list[str], cells: pd.Series) -> bool:
        """Guess whether a word is a value in a format such as CSV.

        A writer has only one way to write null. If the table has blank cells, the word is therefore probably a value.
        """
        if word.lower() not in ("na", "n/a", "none"):
            return False
        if (cells == "").any():
            return True
        if word.lower() == "n/a" or any((numbers == word).any() for numbers in self._numbers):
            return False
        if word.lower() == "none" or self._has_blanks:
            return True
        return word == "NA" and len(others) > 1 and all(map(_SHORT_CODE.fullmatch, others))

    @cached_property
    def _numbers(self) -> list[pd.Series]:
        return [cells for column, cells in self._columns if column.kind == "number"]

    @cached_property
    def _has_blanks(self) -> bool:
        return any((cells == "").any() for column, cells in self._columns if column.monitored)

    @cached_property
    def _has_null(self) -> bool:
        """Tell whether the rows came in a format that has its own null.

        If even the plain numbers are text, the rows came from CSV, for example in requests to a monitor that is
        learning.
        """
        if self._table.attrs.get(NO_NULL):
            return False
        plain = any(c.kind == "number" and c.unit is None and not c.duration for c, _ in self._columns)
        texts = (pd.api.types.infer_dtype(cells) == "string" and not cells.hasnans for _, cells in self._columns)
        return not (plain and all(texts))
