"""Read the calendar from the rows' times: its fields, the columns that restate it, and the rate of traffic."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, get_args

import numpy as np

from latentwatch.compute.kernels.cpu_rows import compiled
from latentwatch.data.schema import Batch

HOUR, DAY, WEEK, YEAR = 3600, 86_400, 7 * 86_400, 365.2425 * 86_400

Field = Literal["hour", "weekday", "month", "minute", "day of month", "time of day", "day of year"]
# Each of these fields counts a unit of seconds. It has a value at the epoch, and a period. Monday is 0.
_COUNTERS = {"hour": (HOUR, 0, 24), "minute": (60, 0, 60), "time of day": (60, 0, 1440), "weekday": (DAY, 3, 7)}
_GREGORIAN_DAYS = 146_097  # The calendar repeats after 400 years.
# Each pair is the shift that a field tolerates, and the field's period. Summer time moves a local hour by one, and the
# first day of a season moves by a day. A year has 12 × 31 = 372 days here.
_NEIGHBOURS = {"hour": (1, 24), "time of day": (60, 1440), "day of year": (1, 372)}
# A calendar column follows the time in at least this share of rows. A working-day flag must not count, and holidays
# change it in 3% of rows.
_AGREEMENT = 0.995
_MAX_SEASONS = 12
_FEWEST_THINNED_ROWS = 32


@dataclass(frozen=True)
class CalendarColumn:
    """Describe a column that is a function of the time."""

    name: str
    position: int
    numeric: bool
    field: Field
    values: dict[int, float | str]  # This is the column's value for each value of the field in the reference.

    @property
    def is_schedule(self) -> bool:
        """Say whether the column groups the times, as a shift or a tariff does, and does not just restate them."""
        return len(set(self.values.values())) <= min(_MAX_SEASONS, len(self.values) / 2)

    @cached_property
    def _lookup(self) -> np.ndarray:
        """Return the column's value for each value of the field, or NaN."""
        lookup = np.full(_NEIGHBOURS.get(self.field, (0, 372))[1], np.nan, float if self.numeric else object)
        lookup[list(self.values)] = list(self.values.values())
        return lookup

    def disagrees(self, table: Batch) -> np.ndarray:
        """Mark the rows that contradict their time. A time unlike any in the reference contradicts nothing."""
        if table.times is None:
            return np.zeros(len(table), bool)
        cells, keys = _cells(table, self.position, self.numeric), field_of(table.times, self.field)
        usual = self._lookup[keys]
        if np.count_nonzero(wrong := cells != usual):
            wrong &= np.isfinite(table.times) & (usual == usual)
            step, period = _NEIGHBOURS.get(self.field, (0, 372))
            for shift in {step, -step} - {0}:
                wrong &= cells != self._lookup[(keys + shift) % period]
        return wrong


def field_of(times: np.ndarray, field: Field) -> np.ndarray:
    """Return one field of each time, as an integer that counts from 0. An unknown time counts as the epoch."""
    counter = _COUNTERS.get(field, (DAY, 0, _GREGORIAN_DAYS))
    _count_units(times.astype(np.float64), *counter, counts := np.empty(len(times), np.int64))
    return counts if field in _COUNTERS else _by_day(field)[counts].astype(np.int64)


@compiled
def _count_units(times: np.ndarray, unit: int, first: int, period: int, counts: np.ndarray) -> None:
    for i in range(len(times)):
        seconds = int(times[i]) if abs(times[i]) < 2.0**62 else 0
        counts[i] = (seconds // unit + first) % period


@cache
def _by_day(field: Field) -> np.ndarray:
    """Return a field of the date for each day since the epoch, until the calendar repeats."""
    days = np.arange(_GREGORIAN_DAYS).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    month, day = months.astype(np.int64) % 12, (days - months).astype(np.int64)
    return (month if field == "month" else day if field == "day of month" else 31 * month + day).astype(np.int16)


def find_calendar_columns(table: Batch, numeric: Sequence[str], categorical: Sequence[str]) -> list[CalendarColumn]:
    """Find the columns that one field of the time determines."""
    if table.times is None:
        return []
    timed = np.flatnonzero(np.isfinite(table.times))
    rows = np.sort(np.random.default_rng(0).permutation(timed)[:20_000])
    times, table = table.times[rows], table[rows]
    days = np.ptp(times) / DAY if len(table) else 0
    # The reference must span more than one period of a field. Otherwise any column that changes slowly would seem to
    # follow it.
    fewest_days = {"hour": 2, "time of day": 2, "minute": 0.1, "weekday": 14, "day of year": 300}
    fields = [field for field in get_args(Field) if days >= fewest_days.get(field, 59)]
    found = []
    for is_number, names in (True, numeric), (False, categorical):
        for position, name in enumerate(names):
            cells = _cells(table, position, is_number).tolist()
            counts = Counter(cells)
            if not 1 < len(counts) <= min(1440, len(cells) / 3) or max(counts.values()) > 0.9 * len(cells):
                continue
            for field in fields:
                pairs = Counter(zip(field_of(times, field).tolist(), cells, strict=True))
                best = dict(
                    pair for pair, _ in reversed(pairs.most_common()) if pair[1] is not None and pair[1] == pair[1]
                )
                in_order = [best[key] for key in sorted(best)]
                if field == "day of year" and sum(map(bool, np.not_equal(in_order[1:], in_order[:-1]))) > _MAX_SEASONS:
                    continue
                if sum(pairs[pair] for pair in best.items()) >= _AGREEMENT * len(cells) >= 2 * len(best):
                    found.append(CalendarColumn(name, position, is_number, field, best))
                    break
    return found


def _cells(table: Batch, position: int, numeric: bool) -> np.ndarray:
    """Return one column. Numbers are rounded to single precision, because a sender may have done so too."""
    if not numeric:
        return table.categories[:, position]
    with np.errstate(over="ignore"):
        numbers = table.numbers[:, position].astype(np.float32).astype(float)
    return np.where(np.isfinite(numbers), numbers, np.nan)  # An infinite value is missing, and JSON cannot hold it.


def usable_periods(times: np.ndarray | None) -> tuple[str, ...]:
    """Name the periods that the reference covers at least twice, or nearly so."""
    known = np.empty(0) if times is None else times[np.isfinite(times)]
    span = np.ptp(known) if len(known) else 0
    periods = {"day": DAY if len(np.unique(known // HOUR % 24)) > 2 else np.inf, "week": WEEK, "year": YEAR}
    return tuple(name for name, seconds in periods.items() if span >= 1.95 * seconds)


def hourly_rows(times: np.ndarray | None) -> np.ndarray:
    """Return the reference's mean number of rows in each hour of the day, or nothing if its times cannot tell."""
    if "day" not in usable_periods(times):
        return np.empty(0)
    assert times is not None
    known = times[np.isfinite(times)]
    return np.bincount(field_of(known, "hour"), minlength=24) / len(np.unique(known // DAY))


def thinning(window: Batch, hourly: np.ndarray) -> int:
    """Return n, such that every n-th row of a window comes at about the reference's rate.

    Busier traffic fills a window in less time, so the window is less varied than any in the reference. Every n-th
    row of it is what the reference would have held.
    """
    if (times := window.times) is None or not len(hourly) or not len(times):
        return 1
    if math.isnan(expected := _expected_rows(times.astype(np.float64), hourly)):
        return 1
    stride = max(1, min(int(len(times) / max(expected, 1) + 0.25), len(times) // _FEWEST_THINNED_ROWS))
    if stride == 1:
        return 1
    # If four stations report in turn, every second row would come from only two of them.
    rounds = math.lcm(*map(_round_length, window.categories.T))
    return next(n for n in range(stride, 0, -1) if math.gcd(n, rounds) == 1)


@compiled
def _expected_rows(times: np.ndarray, hourly: np.ndarray) -> float:
    """Return how many rows the reference has in the span of these times, or NaN if one of them is unknown."""
    first = last = times[0]
    for time in times:
        if not np.isfinite(time):
            return np.nan
        first, last = min(first, time), max(last, time)
    # An hour is added, because times may be rounded to the hour.
    first_day, first_hour = divmod(first / HOUR - 0.5, 24.0)
    last_day, last_hour = divmod(last / HOUR + 0.5, 24.0)
    expected = 0.0
    for hour in range(24):
        passed = min(max(last_hour - hour, 0.0), 1.0) - min(max(first_hour - hour, 0.0), 1.0)
        expected += hourly[hour] * (last_day - first_day + passed)
    return expected


def _round_length(cells: np.ndarray) -> int:
    """Return the number of rows after which a column repeats, if its values take turns. Otherwise return 1."""
    length = int((cells[1:] == cells[0]).argmax()) + 1
    # The shares were chosen by hand. They allow for a few lost rows, and rule out a value that is merely common.
    takes_turns = 2 * length <= len(cells) and (cells[length:] == cells[:-length]).mean() > 0.8
    return length if takes_turns and (cells[1:] == cells[:-1]).mean() < 0.5 else 1
