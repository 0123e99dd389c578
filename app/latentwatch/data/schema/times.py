"""Recognise dates and times, and read the column that orders the rows.

This is the only date recogniser, and pandas does its parsing. A column's format is decided once, from all of its
chunks. The ranges of plausible years and the number of examined cells were chosen by hand.
"""

import datetime
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from latentwatch.core.errors import BadInput, option
from latentwatch.data.schema.coerce import as_category, is_number
from latentwatch.data.schema.columns import Column
from latentwatch.data.schema.from_pandas import read_numbers
from latentwatch.data.schema.row_times import (
    COMPACT,
    DATETIME,
    SEQUENCE,
    SERIAL,
    UNIX,
    are_serial_days,
    parse_times,
    serial_seconds,
    ticks_per_second,
)
from latentwatch.data.schema.units import read_duration

# pandas does not guess a year of two digits, nor every time of day.
_DAYS = ["%d/%m/%y", "%m/%d/%y", "%d-%m-%y", "%m-%d-%y", "%d.%m.%y", "%d-%b-%y", "%d %b %y", "%d/%m/%Y", "%m/%d/%Y"]
_HOURS = ["", " %H:%M", " %H:%M:%S", " %H.%M.%S", " %I:%M %p", " %I:%M:%S %p"]
# It also does not guess these formats of spreadsheets, SAS, web logs, file names, China and Japan.
_OTHERS = ["%b-%y", "%d%b%y", "%d%b%Y:%H:%M:%S", "%d/%b/%Y:%H:%M:%S %z", "%Y_%m_%d", "%Y%m%d_%H%M%S", "%Y年%m月%d日"]
# A time of day, a week and a syslog time are times too, although they cannot order the rows.
_PARTIAL = re.compile(
    r"([A-Z][a-z]{2} +\d\d? )?[0-2]?\d:[0-5]\d(:[0-5]\d(\.\d+)?)?($|[ ,Z+-])|[0-2]\d(\.[0-5]\d){2}$|\d{4}-?W[0-5]\d"
)
_YEARS = range(1600, 2200)  # Outside these years, text such as "1234-5" is a code.
_EXAMINED_CELLS = 20

_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date(time)?|day)($|[\W_]))|[a-z]Date")


@dataclass(frozen=True, slots=True)
class TimeParser:
    """The way to read a time column. `in_order` is true if its rows do not need sorting."""

    name: str
    format: str
    in_order: bool

    @property
    def tells_time(self) -> bool:
        """Tell whether `read` returns Unix seconds, rather than numbers that only give an order."""
        return self.format != SEQUENCE

    def read(self, cells: pd.Series) -> np.ndarray:
        """Return the time of each cell, or NaN for a cell that is not in the column's format."""
        return _read(cells, self.name, self.format)


def find_time_parser(
    chunks: Iterable[pd.Series], name: str, dates: str | None = None, usual: str | None = None
) -> TimeParser:
    """Find the format that reads every cell of a time column.

    Args:
        chunks: The column's cells, in the order of the file.
        name: The column's name.
        dates: "day-first" or "month-first", if the user said so.
        usual: The order to use only if the dates themselves are ambiguous.
    """
    latest: dict[str, float] | None = None  # The last time, for each format that has read every cell so far.
    unsorted: set[str] = set()
    doubt = None
    for cells in chunks:
        if latest is None:
            patterns = _formats_of(cells.iloc[0])
            latest = {s: -np.inf for s in patterns if dates is None or _order_of(s) in (None, dates)}
        parsed = {pattern: _read(cells, name, pattern) for pattern in latest}
        whole = {pattern: times for pattern, times in parsed.items() if np.isfinite(times).all()}
        if not whole:
            raise _unreadable(cells, name, max((np.isfinite(times).argmin() for times in parsed.values()), default=0))
        unsorted.update(s for s, times in whole.items() if (np.diff(times, prepend=latest[s]) < 0).any())
        latest = {pattern: times[-1] for pattern, times in whole.items()}
        ordered = [times for pattern, times in whole.items() if _order_of(pattern)]
        for differs in (times != ordered[0] for times in ordered[1:]):
            if doubt is None and differs.any():
                doubt = int(cells.index[differs.argmax()]), cells.iloc[differs.argmax()]
    left = list(latest or [SEQUENCE])
    if doubt and len({_order_of(pattern) for pattern in left}) > 1:
        if usual is None:
            advice = option("dates", "day-first") + " or " + option("dates", "month-first")
            raise BadInput(
                f"{doubt[1]!r} may have the day or the month first; give " + advice, row=doubt[0], column=name
            )
        left = [pattern for pattern in left if _order_of(pattern) == usual]
    return TimeParser(name, left[0], left[0] not in unsorted)


def holds_times(texts: Sequence[str]) -> bool:
    """Tell whether more than four in five of the texts are dates or times, or begin with one."""
    examined = texts[:: max(1, len(texts) // _EXAMINED_CELLS)]
    allowed = (len(examined) - 1) // 5
    return bool(examined) and not any(islice((True for text in examined if not _is_time(text)), allowed, None))


def are_dates(numbers: np.ndarray, name: str) -> bool:
    """Tell whether all of the numbers are dates, such as 20240131, 2024013123 or a spreadsheet's 45322."""
    parsed = [_serial(numbers, name), *(_compact(numbers, digits) for digits in COMPACT)]
    return any(np.isfinite(times).all() for times in parsed)


def epoch_unit(numbers: np.ndarray) -> float | None:
    """Return the ticks per second, if all of the numbers could be Unix times from 1990 to 2100."""
    return ticks_per_second(numbers.min(), numbers.max())


def _is_time(text: str) -> bool:
    if _PARTIAL.match(text := text.strip()):
        return True
    words = re.split(r" |(?<=\d)T", text[:100])  # A date may be followed by a time zone that pandas does not know.
    starts = dict.fromkeys(start.rstrip(",") for start in (text[:100], words[0], " ".join(words[:3])))
    return any(
        # Text such as 1.2.10 is a version number.
        _parse(start, pattern).year in _YEARS and (pattern != "%d.%m.%y" or len(start) == 8)
        for start in starts
        if len(start) > 5 and re.search(r"\d\d", start) and not is_number(start.replace("_", "-"))
        for pattern in _text_formats(start)
    )


def _formats_of(first: object) -> list[str]:
    """Return the formats that the first cell allows, with the most likely first."""
    if _is_absent(first):
        return []
    if isinstance(first, datetime.date | np.datetime64):
        return [DATETIME]
    if isinstance(first, datetime.timedelta) or (is_number(first) and "_" not in str(first)):
        return [*COMPACT.values(), UNIX, SERIAL, SEQUENCE]
    return list(_text_formats(str(first).strip())) or ([] if read_duration(str(first)) is None else [SEQUENCE])


def _text_formats(text: str) -> Iterator[str]:
    if pd.notna(_parse(text, "ISO8601")):
        yield "ISO8601"
        return
    guesses = []
    # pandas warns about the order of day and month, which is decided here.
    with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
        guesses = [guess_datetime_format(text, dayfirst=day_first) or "" for day_first in (False, True)]
    guesses += [guess.replace("%B", "%b") for guess in guesses]  # "May" is both a full and a short name.
    found = False
    for guess in dict.fromkeys([*guesses, *map("".join, product(_DAYS, _HOURS)), *_OTHERS]):
        # Nobody writes the day between the year and the month, nor the month first with dots.
        is_usual = guess[:5] not in ("", "%m.%d", "%Y/%d", "%Y-%d") and not re.search(r"%d(st|nd|rd|th)", guess)
        if is_usual and set(re.sub("%.", "", guess)) <= set(text) and pd.notna(_parse(text, guess)):
            found = True
            yield guess
    # Cell by cell, pandas reads nearly anything, so the year must be written out and the month must be beyond doubt.
    numbers = re.findall(r"\d+", text)
    is_clear = len(numbers) < 3 or re.search("[A-Za-z]{3}", text)
    if not found and is_clear and str(_parse(text, "mixed").year) in numbers:
        yield "mixed"


def _parse(text: str, pattern: str) -> Any:
    """Return a timestamp, or NaT if the text is not in this format."""
    with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError, re.error):
        return pd.to_datetime(text, format=pattern, utc=True, errors="coerce")
    return pd.NaT


def _order_of(pattern: str) -> str | None:
    if "%d" not in pattern or "%m" not in pattern or pattern.startswith("%Y"):
        return None
    return "day-first" if pattern.index("%d") < pattern.index("%m") else "month-first"


def _read(cells: pd.Series, name: str, pattern: str) -> np.ndarray:
    """Return the time of each cell, or NaN for a cell that is not in this format."""
    if pattern == DATETIME:
        return parse_times(cells, DATETIME)
    if pattern not in (UNIX, SERIAL, SEQUENCE, *COMPACT.values()):
        return parse_times(cells.astype(str).str.strip(), pattern)
    numbers = read_numbers(cells, Column(name, "number", duration=True))
    if pattern == UNIX:
        return numbers / (epoch_unit(numbers) or np.nan)
    if pattern == SERIAL:
        return _serial(numbers, name)
    return numbers if pattern == SEQUENCE else _compact(numbers, len(pattern) + 2)


def _compact(numbers: np.ndarray, digits: int) -> np.ndarray:
    years = numbers / 10 ** (digits - 4)
    if not (years.min() > 1900 and years.max() < 2100 and (numbers % 1 == 0).all()):
        return np.full(len(numbers), np.nan)
    text = pd.Series(numbers.astype(np.int64)).astype(str)
    return parse_times(text, COMPACT[digits])


def _serial(numbers: np.ndarray, name: str) -> np.ndarray:
    """Read a spreadsheet's days since 1899, for the years 2000 to 2049.

    Numbers in that range are common, so the column's name must also suggest a date.
    """
    likely = _DATE_NAME.search(name) and are_serial_days(numbers.min(), numbers.max())
    return serial_seconds(numbers) if likely else np.full(len(numbers), np.nan)


def _is_absent(cell: object) -> bool:
    return as_category(str(cell)[:100]) in (None, "NaT")


def _unreadable(cells: pd.Series, name: str, position: int) -> BadInput:
    cell = cells.iloc[position]
    problem = "the time is missing" if _is_absent(cell) else f"cannot read {cell!r} as a time"
    return BadInput(problem, row=int(cells.index[position]), column=name)
