"""Read one cell as a number, a category or a vector, by the same rules for every format."""

import base64
import math
import re
import reprlib
import unicodedata
from collections.abc import Sized
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

MAX_CATEGORY_LENGTH = 1000  # Chosen by hand. Longer text is taken to be free text.
EXACT_IN_FLOAT32, EXACT_IN_FLOAT64 = 2**24, 2**53  # Each type holds every whole number up to this exactly.
TOTALS = "total", "totals", "total:", "grand total", "sum"  # These words start the last line of a report.

_SPREADSHEET_ERRORS = "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"
_MISSING = frozenset({"", "na", "n/a", "<na>", "nan", "null", "none", "\\n", "?", *_SPREADSHEET_ERRORS})
_TRUTH = {"true": 1.0, "false": 0.0}
_NUMERAL = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_PLACEHOLDER = re.compile(r"[-–*.]+")
_SIGNS = str.maketrans("−\uff0d\uff0e", "--.")  # float() reads full-width digits, but not their signs.
_BASE64 = re.compile(r"[A-Za-z0-9+/]{11,}={0,2}")
_LIST_ITEM = re.compile(r"(?:np\.\w+\()?([^\s,()\[\]{}]+)")


def as_number(cell: object, missing: tuple[str, ...] = ()) -> float:
    """Return the cell as a float, or NaN if it is missing or is one of the `missing` words.

    Raises:
        ValueError: The cell is not a number.
    """
    if is_null(cell):
        return math.nan
    if isinstance(cell, str):
        text = cell.strip().lower()
        if text in _MISSING or _PLACEHOLDER.fullmatch(text) or (missing and cell.strip() in missing):
            return math.nan
        if text in _TRUTH:
            return _TRUTH[text]
        cell = cell.translate(_SIGNS)
    elif isinstance(cell, timedelta | np.timedelta64):
        cell = np.timedelta64(cell, "us") / np.timedelta64(1, "s")
    try:
        return float(cell)  # type: ignore[arg-type]
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        raise ValueError(f"expected a number, got {reprlib.repr(cell)}") from None


def is_number(cell: object) -> bool:
    """Tell whether the cell is a number or a missing value."""
    try:
        as_number(cell)
    except ValueError:
        return False
    return True


def is_missing_word(text: str) -> bool:
    """Tell whether a format that has no null, such as CSV, may mean a missing value by this text."""
    return text.lower() in _MISSING


def as_category(cell: object, exact: bool = False) -> str | None:
    """Return the cell's canonical text, or None if it is missing: 2, 2.0 and "2" are one value, and "002" is another.

    With `exact`, a word such as "NA" is a value, and a whole number keeps every digit even if it has a decimal point.
    """
    if is_null(cell):
        return None
    if isinstance(cell, str):
        if len(cell) > MAX_CATEGORY_LENGTH:
            raise ValueError(f"a category may have {MAX_CATEGORY_LENGTH:,} characters, and this has {len(cell):,}")
        text = cell.strip()
        lowered = text.lower()
        if not text or (lowered in _MISSING and not exact):
            return None
        if lowered in _TRUTH:
            return as_category(_TRUTH[lowered])
        if not _NUMERAL.fullmatch(text):
            return unicodedata.normalize("NFC", text).replace("\xa0", " ")
        if text.lstrip("+-").isdigit():
            return str(int(text))
        return as_category(Decimal(text) if exact and "e" not in lowered else float(text), exact) or text
    if isinstance(cell, Enum | timedelta | np.timedelta64):
        return as_category(cell.value if isinstance(cell, Enum) else as_number(cell), exact)
    if isinstance(cell, int | np.integer | np.bool_):
        return str(int(cell))
    if isinstance(cell, Real | Decimal):
        number = float(str(cell))  # Going through text keeps a float32 0.1 as 0.1.
        if not math.isfinite(number):
            return None
        if exact and isinstance(cell, Decimal) and cell == cell.to_integral_value():
            return str(int(cell))
        if number.is_integer():
            return str(int(number)) if abs(number) < 1e21 else repr(number)
        single = np.float32(number)  # A sender may have widened a float32 0.1 to 0.10000000149011612.
        return repr(float(str(single)) if float(single) == number else number)
    if isinstance(cell, Sized):
        raise ValueError(f"expected text or a number, got {reprlib.repr(cell)}")
    return as_category(str(cell), exact)  # This is a UUID, an interval or a similar object.


def as_vector(cell: object) -> np.ndarray:
    """Return a list of numbers, its text in brackets, or float32 values in base64, as a flat array.

    The array is empty if the cell is missing.
    """
    items: Any = cell
    if is_base64_vector(cell):
        with np.errstate(invalid="ignore"):
            return np.frombuffer(base64.b64decode(items), "<f4").astype(np.float64)
    if isinstance(cell, str) and is_list_text(cell):
        if "..." in cell:
            raise ValueError("this list was cut short with '...' when it was saved")
        items = _LIST_ITEM.findall(cell)
    elif not isinstance(cell, list | tuple | np.ndarray):
        if is_number(cell) and math.isnan(as_number(cell)):
            return np.empty(0)
        raise ValueError(f"expected a list of numbers, got {reprlib.repr(cell)}")
    try:
        return np.array(items, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        return np.hstack([as_vector(i) if isinstance(i, list | np.ndarray) else as_number(i) for i in items])


def is_base64_vector(cell: object) -> bool:
    """Tell whether the cell can be float32 values in base64, which is how embedding APIs return them."""
    if not isinstance(cell, str) or len(cell) % 4 or not _BASE64.fullmatch(cell):
        return False
    return (len(cell) // 4 * 3 - cell.count("=")) % 4 == 0


def is_list_text(text: str) -> bool:
    """Tell whether the text is a list as JSON, NumPy or PostgreSQL writes one."""
    text = text.strip()
    return text[:1] + text[-1:] in ("[]", "{}")


def is_null(cell: object) -> bool:
    """Tell whether the cell is None, or one of the values that pandas has for it."""
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")  # This avoids importing pandas.
