"""Read the time of each row that arrives for a monitor, as Unix seconds.

ISO 8601 text, Python's dates and Unix times are always read, without pandas. Anything else is read if it is in the
format of the reference's time column, which `times.py` recognised when the reference was fitted. A time that is absent
or cannot be read is NaN. It is never a reason to refuse a row.
"""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from latentwatch.data.schema.coerce import is_number
from latentwatch.data.schema.schema import Schema

# A time column's format is one of these, or a format of `pandas.to_datetime`. The values are stored in the manifest.
UNIX, SERIAL, SEQUENCE, DATETIME = "Unix time", "spreadsheet date", "sequence", "datetime"
COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # The key is the number of digits.

_COMPACT_DIGITS = {pattern: digits for digits, pattern in COMPACT.items()}
_MAX_LENGTH = 100  # Longer text is not a time, and is not handed to a parser.


def read_row_times(schema: Schema, cells: Sequence[Any]) -> np.ndarray | None:
    """Return the time of each cell of the time column, or None if no cell has a time."""
    pattern = schema.time_format
    if pattern == SEQUENCE:  # Such numbers only give the rows an order.
        return None
    times = [_read_cell(cell, pattern) for cell in cells]
    if str in map(type, times):
        return known_times(_parse_remaining(times, pattern))
    return known_times(np.array(times, np.float64))


def known_times(times: np.ndarray) -> np.ndarray | None:
    """Return the times, or None if all of them are NaN."""
    return None if np.isnan(times).all() else times


def ticks_per_second(low: float, high: float) -> float | None:
    """Return the unit of Unix times from `low` to `high`, or None unless they could be from 1990 to 2100."""
    for unit in 1, 1e3, 1e6, 1e9:
        if 6.3e8 * unit < low and high < 4.1e9 * unit:
            return unit
    return None


def serial_seconds(days: Any) -> Any:
    """Convert a spreadsheet's days since 1899 to Unix seconds."""
    return (days - 25569) * 86400


def are_serial_days(low: float, high: float) -> bool:
    """Tell whether numbers from `low` to `high` could be a spreadsheet's dates in the years 2000 to 2049."""
    return low >= 36526 and high < 54789


def parse_times(cells: Any, pattern: str) -> np.ndarray:
    """Parse cells in a format of `pandas.to_datetime`. A time without a zone is UTC, and an unreadable one is NaN."""
    import pandas as pd  # Imported here because most requests do not need it.

    moments = pd.to_datetime(
        pd.Series(cells), format=None if pattern == DATETIME else pattern, utc=True, errors="coerce"
    )
    return (moments - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def _read_cell(cell: Any, pattern: str | None) -> float | str:
    """Return the cell's time, or its text if only the reference's format can read it."""
    if isinstance(cell, date | np.datetime64):
        cell = str(cell)
    if isinstance(cell, str):
        if len(cell := cell.strip()) > _MAX_LENGTH:
            return math.nan
        if not cell.replace(".", "", 1).isdecimal():
            try:
                moment = datetime.fromisoformat(cell)
            except ValueError:
                # `is_number` also accepts the words for a missing value. float() would accept 2024_01_13.
                return _read_number(cell, pattern) if is_number(cell) and "_" not in cell else cell
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return _read_number(cell, pattern)


def _read_number(cell: Any, pattern: str | None) -> float | str:
    try:
        number = float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    # A Unix time may have ten digits too, but until 2030 it does not start like a year.
    if (
        pattern in _COMPACT_DIGITS
        and number.is_integer()
        and 1900 < number / 10 ** (_COMPACT_DIGITS[pattern] - 4) < 2100
    ):
        return f"{number:.0f}"
    if pattern == SERIAL and are_serial_days(number, number):
        return serial_seconds(number)
    return number / (ticks_per_second(number, number) or math.nan)


def _parse_remaining(times: list[Any], pattern: str | None) -> np.ndarray:
    """Parse the entries that are still text with the reference's format, in one call."""
    positions = [position for position, time in enumerate(times) if isinstance(time, str)]
    seconds = np.array([math.nan if isinstance(time, str) else time for time in times])
    if pattern and pattern not in (UNIX, SERIAL, DATETIME):
        with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
            seconds[positions] = parse_times([times[position] for position in positions], pattern)
    return seconds
