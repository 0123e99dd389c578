"""Decide whether a column holds numbers, and whether those are measurements or codes."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from latentwatch.core.errors import BadInput, option
from latentwatch.data.schema.coerce import EXACT_IN_FLOAT32, EXACT_IN_FLOAT64, as_number, is_number
from latentwatch.data.schema.columns import Column
from latentwatch.data.schema.from_pandas import read_categories, read_numbers
from latentwatch.data.schema.infer_units import FEW_VALUES
from latentwatch.data.schema.numeric_heuristics import ID_NAME, numeric_role, sentinel

_FORMATTED_NUMBER = re.compile(r"[^\w\s]{0,3} ?\d[\d\s',]*([.,]\d+)?(\W{1,2}| [^\d\s]{1,4})?")
_CODE = r"0\d+|\d+(_\d+)+"  # These are codes, although float() accepts 007 and 18_24.


def missing_note(present: int, total: int) -> str:
    """Return the end of a column's note that counts its missing values."""
    return f", {total - present:,} missing" if present < total else ""


def numbers_if_any(column: Column, cells: pd.Series, *, forced: bool) -> np.ndarray | None:
    """Return the cells as numbers, or None if they are categories."""
    name = column.name
    if cells.dtype.kind not in "biufm" and pd.api.types.infer_dtype(cells) not in ("floating", "integer"):
        text = cells.dropna().astype("string[pyarrow]")
        if text.str.fullmatch(_CODE).any() and not text.str.contains(r"\d\.|\.\d").any():
            return None
    try:
        return read_numbers(cells, column)
    except BadInput as error:
        if forced:
            return None
        counts = cells.value_counts()
        numeric = np.array([is_number(cell) or cell in column.missing for cell in counts.index])
        # A stray word must not turn a column of measurements into categories.
        if numeric.sum() > 20 and counts[numeric].sum() > (0.5 if (~numeric).sum() <= 3 else 0.9) * counts.sum():
            problem = f"{error}, among numbers. If it means missing, give it to " + option("missing")
            problem += "; if the column holds codes, give " + option("types", {name: "category"})
            if error.row == 0:
                problem += "; if it is a heading, give its line to " + option("header")
            raise BadInput(problem) from None
        formatted = sum(bool(_FORMATTED_NUMBER.fullmatch(str(cell)[:100])) for cell in counts.index[:200])
        if len(counts) > FEW_VALUES and formatted > 0.9 * min(200, len(counts)) and not ID_NAME.search(name):
            hint = f"{error}. Write plain numbers, or one unit throughout the column, or give " + option(
                "ignore", [name]
            )
            raise BadInput(hint) from None
        return None


def describe_numbers(column: Column, cells: pd.Series, numbers: np.ndarray, declared: str | None) -> Column:
    """Return the column with its note, or as another kind if its numbers are not measurements."""
    known = numbers[np.isfinite(numbers)]
    for mark in filter(is_number, column.missing):
        known = known[(known != as_number(mark)) & (known != np.float32(as_number(mark)))]
    if len(known) == 0:
        return Column(column.name, "ignored", "has no values")
    is_plain = not (column.unit or column.duration)
    role = None if declared else numeric_role(column.name, known)
    # An amount with a unit is not an id or a date, but a running total would still always drift.
    if role and (is_plain or role[1] in ("only ever rises", "counts the rows")):
        return Column(column.name, *role)
    if is_plain and (codes := _as_codes(column, cells, known, declared)):
        return codes
    remark = ""
    if not declared and (odd := sentinel(known)) is not None and f"{odd:.7g}" not in column.missing:
        if odd < 0:
            column = describe_numbers(replace(column, missing=(*column.missing, f"{odd:.7g}")), cells, numbers, None)
            return replace(column, note=column.note + f" (written {odd:.7g})") if column.monitored else column
        # The value could also be an upper limit, so it is not taken as missing.
        remark = f"; if {odd:.7g} means missing, give " + option("missing", [f"{odd:.7g}"])
    unit = " seconds" if column.duration else f", in {column.unit}" if column.unit else ""
    return replace(column, note=_range_of(known) + unit + missing_note(len(known), len(numbers)) + remark)


def _range_of(known: np.ndarray) -> str:
    low, high = known.min(), known.max()
    digits = next((digits for digits in range(6, 18) if f"{low:.{digits}g}" != f"{high:.{digits}g}"), None)
    return f"{low:.{digits}g} to {high:.{digits}g}" if digits else f"always {low:g}"


def _as_codes(column: Column, cells: pd.Series, known: np.ndarray, declared: str | None) -> Column | None:
    """Return a category or id column for whole numbers that are too long to stay distinct as floats, or else None."""
    if np.abs(known).max() < EXACT_IN_FLOAT32 or (known != np.round(known)).any():
        return None
    values = np.unique(known)
    size, spread = np.median(np.abs(values)), np.ptp(values)
    if size < EXACT_IN_FLOAT32:
        return None
    codes = Column(column.name, "category", "; codes that are too long for floats", missing=column.missing, exact=True)
    if size < EXACT_IN_FLOAT64:
        # A narrow column is compared in float64. In a wide one, float32 makes neighbours equal.
        are_merged = spread > 1e-5 * size and len(np.unique(values.astype(np.float32))) < 0.9 * len(values)
        return codes if are_merged and len(values) <= 0.2 * len(known) and declared != "number" else None

    if any(re.search(r"\de", str(cell), re.IGNORECASE) for cell in cells.dropna().head(200)):  # They came as floats.
        could_be_codes = size < 2**64 and float(f"{size:.3g}") != size  # This excludes a constant such as 1e18.
        if could_be_codes and spread < 1e-12 * size and not declared:
            raise BadInput(
                "its numbers have more digits than floats hold, so different ones may have become equal. "
                "Give them as integers or text. If they are measurements, give "
                + option("types", {column.name: "number"}),
                column=column.name,
            )
        return None
    exact = set(read_categories(cells, replace(codes, exact=False))) - {None}
    are_merged = len(values) < 0.9 * len(exact)
    if declared == "number":
        if are_merged:
            advice = "Give " + option("types", {column.name: "category"}) + ", or subtract a constant"
            raise BadInput("its numbers are too long to stay distinct as floats. " + advice, column=column.name)
        return None
    # Amounts in a tiny unit are round, or differ in their number of digits.
    is_round = sum(value.endswith("000000") for value in exact) > len(exact) / 2
    if not are_merged and (is_round or np.abs(values).max() > 100 * size or np.abs(values).min() < size / 1e6):
        return None
    if len(exact) <= max(FEW_VALUES, 0.6 * len(known)):
        return codes
    return None if declared and not are_merged else Column(column.name, "id", "most values occur once")
