"""Decide whether a column of text holds durations, or numbers that are all in one unit."""

import re
from collections import Counter
from dataclasses import replace

import pandas as pd

from latentwatch.core.errors import BadInput
from latentwatch.data.schema.coerce import is_number
from latentwatch.data.schema.columns import Column
from latentwatch.data.schema.numeric_heuristics import ID_NAME, words_in
from latentwatch.data.schema.units import (
    DECIMAL_MARKS,
    Quantity,
    describe_ambiguous_mark,
    read_duration,
    singular,
    split_quantity,
)

FEW_VALUES = 30  # A column with at most this many distinct values can be a category.

_EXAMINED_VALUES = 1000
_CLOCK = re.compile(r"([01]?\d|2[0-3]):[\d:.]+")
_DURATION_WORDS = {"duration", "elapsed", "length", "wait", "latency", "delay", "runtime", "lap", "pace", "spent"}


def with_unit(column: Column, cells: pd.Series, decimal: str | None, *, declared: bool) -> Column | None:
    """Return the number column that reads these cells, or None if they are neither quantities nor durations.

    `declared` says that the user asked for numbers. A few cells may fail to be read, so that the error can name them.
    """
    counts = cells.astype(str).value_counts()
    examined = counts.iloc[:: max(1, len(counts) // _EXAMINED_VALUES)]
    texts = [text.strip() for text in examined.index if not is_number(text) and text not in column.missing]
    plain = sum(bool(re.search(r"\d", text)) for text in examined.index) - len(texts)
    if len(texts) < max(1, plain) or (ID_NAME.search(column.name) and not declared):
        return None
    # If many distinct values share a format, a cell that differs is an error and not a category.
    is_sure = declared or len(counts) > FEW_VALUES
    needed = (0.9 if is_sure else 1) * len(texts)

    quantities = [quantity for text in texts if (quantity := split_quantity(text))]
    unit = max(Counter(quantity.unit for quantity in quantities).items(), key=lambda item: item[1], default=("",))[0]
    quantities = [quantity for quantity in quantities if quantity.has_unit(unit)]
    # pandas writes durations as "3 days" when all of them are whole days.
    if len(quantities) >= needed and singular(unit) != "day":
        mark = _decimal_mark(column.name, quantities, decimal)
        is_code = unit.isupper() and all(one.numeral.isdecimal() for one in quantities) and not declared
        is_unit = all(one.is_evident for one in quantities) or (is_sure and not is_code)
        # Without a unit, "1.234" would be taken for a plain number, which has a decimal point.
        if is_unit and (unit or mark == ".") and sum(one.fits(mark) for one in quantities) >= needed:
            return replace(column, unit=unit, decimal=mark)
        return None
    if sum(read_duration(text) is not None for text in texts) < needed:
        return None
    if all(map(_CLOCK.fullmatch, texts)):  # These could also be times of day.
        is_short = is_sure and all(text.startswith(("0:", "00:")) for text in texts)
        is_duration = declared or is_short or not _DURATION_WORDS.isdisjoint(words_in(column.name))
    else:  # A few values such as "1h" and "4h" are the names of choices.
        is_duration = is_sure or any(re.search("day|:|P", text) for text in texts)
    return replace(column, duration=True) if is_duration else None


def _decimal_mark(name: str, quantities: list[Quantity], decimal: str | None) -> str:
    points, commas = (sum(quantity.fits(mark) for quantity in quantities) for mark in ".,")
    if points != commas:
        return "." if points > commas else ","
    if decimal:
        return DECIMAL_MARKS[decimal]
    dotted = [quantity for quantity in quantities if "." in quantity.numeral]
    if dotted and ("€" in dotted[0].unit or any(quantity.numeral.isdecimal() for quantity in quantities)):
        raise BadInput(describe_ambiguous_mark(dotted[0].numeral), column=name)
    return "."
