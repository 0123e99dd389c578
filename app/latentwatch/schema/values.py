"""The one rule for reading a cell, whatever format it came in."""

import math
import re
import reprlib
from collections.abc import Sized
from decimal import Decimal
from numbers import Real

import numpy as np

MAX_CATEGORY_LENGTH = 1000

_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "?"})
_TRUTH = {"true": 1.0, "false": 0.0}
_NUMERAL = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_PLACEHOLDER = re.compile(r"[-–*.]+")
ZERO_PADDED = r"0\d+"


def as_number(cell: object) -> float:
    """The cell as a float, NaN if missing. Raises ValueError for anything else."""
    if _is_null(cell):
        return math.nan
    if isinstance(cell, str):
        text = cell.strip().lower()
        if text in _MISSING or _PLACEHOLDER.fullmatch(text):
            return math.nan
        if text in _TRUTH:
            return _TRUTH[text]
        cell = cell.replace("−", "-")
    try:
        return float(cell)  # type: ignore[arg-type]
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        raise ValueError(f"expected a number, got {reprlib.repr(cell)}") from None


def is_number(cell: object) -> bool:
    try:
        as_number(cell)
    except ValueError:
        return False
    return True


def as_category(cell: object) -> str | None:
    """The cell's canonical text, None if missing: 2, 2.0 and "2" are one value, and "002" is another."""
    if _is_null(cell):
        return None
    if isinstance(cell, str):
        if len(cell) > MAX_CATEGORY_LENGTH:
            raise ValueError(f"a category may have {MAX_CATEGORY_LENGTH:,} characters, and this has {len(cell):,}")
        text = cell.strip()
        lowered = text.lower()
        if lowered in _MISSING:
            return None
        if lowered in _TRUTH:
            return as_category(_TRUTH[lowered])
        if not _NUMERAL.fullmatch(text):
            return text
        if text.lstrip("+-").isdigit():
            return str(int(text))
        return as_category(float(text)) or text
    if isinstance(cell, int | np.integer | np.bool_):
        return str(int(cell))
    if isinstance(cell, Real | Decimal):
        number = float(str(cell))  # by way of text, so that float32 0.1 stays 0.1
        if not math.isfinite(number):
            return None
        return str(int(number)) if number.is_integer() else repr(number)
    if isinstance(cell, Sized):
        raise ValueError(f"expected text or a number, got {reprlib.repr(cell)}")
    return as_category(str(cell))  # a UUID, an interval or the like


def _is_null(cell: object) -> bool:
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")  # pandas' own, without importing it
