"""The column that orders the rows. How it spells a time is settled once, over all of its chunks."""

import datetime
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from latentwatch.errors import BadInput
from latentwatch.schema.frames import read_numbers
from latentwatch.schema.values import as_category, is_number

_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# pandas does not guess a year of two digits, nor every time of day.
_DAYS = ["%d/%m/%y", "%m/%d/%y", "%d-%m-%y", "%m-%d-%y", "%d.%m.%y", "%d-%b-%y", "%d %b %y", "%d/%m/%Y", "%m/%d/%Y"]
_HOURS = ["", " %H:%M", " %H:%M:%S", " %H.%M.%S", " %I:%M %p", " %I:%M:%S %p"]

_UNIX, _SERIAL, _SEQUENCE, _MOMENTS = "Unix time", "spreadsheet date", "sequence", "datetime"
_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date(time)?|day)($|[\W_]))|[a-z]Date")


@dataclass(frozen=True, slots=True)
class Clock:
    name: str
    spelling: str
    in_order: bool  # the rows need no sorting

    @property
    def tells_time(self) -> bool:
        """Whether it reads Unix seconds, rather than numbers that merely give an order."""
        return self.spelling != _SEQUENCE

    def read(self, cells: pd.Series) -> np.ndarray:
        return _read(cells, self.name, self.spelling)


def find_clock(chunks: Iterable[pd.Series], name: str, dates: str | None = None, usual: str | None = None) -> Clock:
    """`dates` says whether the day or the month comes first. `usual` does so only where the dates do not."""
    latest: dict[str, float] | None = None  # for each spelling that has read every cell so far
    unsorted: set[str] = set()
    doubt = None
    for cells in chunks:
        if latest is None:
            spellings = _spellings(cells.iloc[0])
            latest = {s: -np.inf for s in spellings if dates is None or _order_of(s) in (None, dates)}
        readings = {spelling: _read(cells, name, spelling) for spelling in latest}
        whole = {spelling: times for spelling, times in readings.items() if np.isfinite(times).all()}
        if not whole:
            raise _unreadable(cells, name, max((np.isfinite(times).argmin() for times in readings.values()), default=0))
        unsorted.update(s for s, times in whole.items() if (np.diff(times, prepend=latest[s]) < 0).any())
        latest = {spelling: times[-1] for spelling, times in whole.items()}
        ordered = [times for spelling, times in whole.items() if _order_of(spelling)]
        for differs in (times != ordered[0] for times in ordered[1:]):
            if doubt is None and differs.any():
                doubt = int(cells.index[differs.argmax()]), cells.iloc[differs.argmax()]
    left = list(latest or [_SEQUENCE])
    if doubt and len({_order_of(spelling) for spelling in left}) > 1:
        if usual is None:
            problem = f"{doubt[1]!r} may have the day or the month first; give --dates day-first or --dates month-first"
            raise BadInput(problem, row=doubt[0], column=name)
        left = [spelling for spelling in left if _order_of(spelling) == usual]
    return Clock(name, left[0], left[0] not in unsorted)


def are_dates(numbers: np.ndarray, name: str) -> bool:
    """Whether all of the numbers spell times, as 20240131, 2024013123 or a spreadsheet's 45322 do."""
    readings = [_serial(numbers, name), *(_compact(numbers, digits) for digits in _COMPACT)]
    return any(np.isfinite(times).all() for times in readings)


def epoch_unit(numbers: np.ndarray) -> float | None:
    """Ticks per second, if all of the numbers could be Unix times from 1990 to 2100."""
    return next((u for u in (1, 1e3, 1e6, 1e9) if 6.3e8 * u < numbers.min() and numbers.max() < 4.1e9 * u), None)


def _spellings(first: object) -> list[str]:
    """Those that the first cell allows, the likeliest first."""
    if _is_absent(first):
        return []
    if isinstance(first, datetime.date | np.datetime64):
        return [_MOMENTS]
    if isinstance(first, datetime.timedelta) or is_number(first):
        return [*_COMPACT.values(), _UNIX, _SERIAL, _SEQUENCE]
    text = str(first).strip()
    if _parses(text, "ISO8601"):
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):  # pandas warns of the very ambiguity that is settled here
        guesses = [guess_datetime_format(text, dayfirst=day_first) or "" for day_first in (False, True)]
    guesses += [guess.replace("%B", "%b") for guess in guesses]  # May
    guesses += map("".join, product(_DAYS, _HOURS))
    # Nobody writes the day between the year and the month, nor the month first with dots.
    return [g for g in dict.fromkeys(guesses) if g[:5] not in ("", "%m.%d", "%Y/%d", "%Y-%d") and _parses(text, g)]


def _parses(text: str, spelling: str) -> bool:
    return pd.notna(pd.to_datetime(text, format=spelling, utc=True, errors="coerce"))


def _order_of(spelling: str) -> str | None:
    if "%d" not in spelling or "%m" not in spelling or spelling.startswith("%Y"):
        return None
    return "day-first" if spelling.index("%d") < spelling.index("%m") else "month-first"


def _read(cells: pd.Series, name: str, spelling: str) -> np.ndarray:
    """NaN for a cell that is not spelled so."""
    if spelling == _MOMENTS:
        return _seconds(pd.to_datetime(cells, utc=True, errors="coerce"))
    if spelling not in (_UNIX, _SERIAL, _SEQUENCE, *_COMPACT.values()):
        return _seconds(pd.to_datetime(cells.astype(str).str.strip(), format=spelling, utc=True, errors="coerce"))
    numbers = read_numbers(cells, name)
    if spelling == _UNIX:
        return numbers / (epoch_unit(numbers) or np.nan)
    if spelling == _SERIAL:
        return _serial(numbers, name)
    return numbers if spelling == _SEQUENCE else _compact(numbers, len(spelling) + 2)


def _compact(numbers: np.ndarray, digits: int) -> np.ndarray:
    years = numbers / 10 ** (digits - 4)
    if not (years.min() > 1900 and years.max() < 2100 and (numbers % 1 == 0).all()):
        return np.full(len(numbers), np.nan)
    text = pd.Series(numbers.astype(np.int64)).astype(str)
    return _seconds(pd.to_datetime(text, format=_COMPACT[digits], utc=True, errors="coerce"))


def _serial(numbers: np.ndarray, name: str) -> np.ndarray:
    """Days since 1899, from 2000 to 2049. Such numbers are common, so the name must speak of dates too."""
    likely = _DATE_NAME.search(name) and numbers.min() >= 36526 and numbers.max() < 54789
    return (numbers - 25569) * (86400 if likely else np.nan)


def _seconds(moments: pd.Series) -> np.ndarray:
    return (moments - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def _is_absent(cell: object) -> bool:
    return as_category(str(cell)[:100]) in (None, "NaT")


def _unreadable(cells: pd.Series, name: str, position: int) -> BadInput:
    cell = cells.iloc[position]
    problem = "the time is missing" if _is_absent(cell) else f"cannot read {cell!r} as a time"
    return BadInput(problem, row=int(cells.index[position]), column=name)
