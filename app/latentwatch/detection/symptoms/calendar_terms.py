"""Write the regression terms of the calendar, and of other cycles."""

import numpy as np

from latentwatch.compute.kernels.cpu_rows import compiled
from latentwatch.data.schema import Batch
from latentwatch.detection.symptoms.calendar import DAY, YEAR, field_of

_DAILY, _YEARLY = 6, 3  # These are the numbers of harmonics.


def count_calendar_terms(periods: tuple[str, ...]) -> int:
    """Return how many terms `put_calendar_terms` writes."""
    day, week, year = (name in periods for name in ("day", "week", "year"))
    return 2 * _DAILY * day * (1 + week) + 7 * week + 2 * _YEARLY * year


def put_calendar_terms(table: Batch, periods: tuple[str, ...], terms: np.ndarray) -> None:
    """Write the terms of the calendar, with shape (terms, rows). They are NaN for a row with no time."""
    if table.times is None:
        terms.fill(np.nan)
        return
    times, start = table.times.astype(np.float64), 0
    if "day" in periods:
        start = put_harmonics(times / DAY, _DAILY, terms, start)
    if "week" in periods:
        start = _put_week(times, field_of(times, "weekday"), terms, start)
    if "year" in periods:
        put_harmonics(times / YEAR, _YEARLY, terms, start)


@compiled
def put_harmonics(turns: np.ndarray, count: int, terms: np.ndarray, start: int) -> int:
    """Write `count` cosines and then as many sines of a phase that is given in turns. Return the next position."""
    cosines, sines = start, start + count
    for i in range(len(turns)):
        angle = np.float32(2 * np.pi * (turns[i] - np.floor(turns[i])))
        terms[cosines, i], terms[sines, i] = np.cos(angle), np.sin(angle)
    for k in range(1, count):  # Adding angles is far cheaper than another cosine.
        for i in range(len(turns)):
            x, y = terms[cosines + k - 1, i], terms[sines + k - 1, i]
            terms[cosines + k, i] = x * terms[cosines, i] - y * terms[sines, i]
        for i in range(len(turns)):
            x, y = terms[cosines + k - 1, i], terms[sines + k - 1, i]
            terms[sines + k, i] = y * terms[cosines, i] + x * terms[sines, i]
    return sines + count


@compiled
def _put_week(times: np.ndarray, weekdays: np.ndarray, terms: np.ndarray, daily: int) -> int:
    """After the `daily` terms, write those terms for weekends alone, and one for each day. Return the next position."""
    for k in range(daily):
        for i in range(len(times)):
            terms[daily + k, i] = terms[k, i] * np.float32(weekdays[i] >= 5)
    for day in range(7):
        for i in range(len(times)):
            terms[2 * daily + day, i] = np.float32(weekdays[i] == day) if abs(times[i]) < np.inf else np.float32(np.nan)
    return 2 * daily + 7
