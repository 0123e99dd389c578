"""Recognise numeric columns that are not measurements: ids, counters and times, and marks for missing values.

The thresholds and word lists were chosen by hand. Looser ones would leave out real measurements, and stricter ones
would monitor columns that always drift.
"""

import re

import numpy as np

from latentwatch.data.schema.columns import Kind
from latentwatch.data.schema.times import are_dates, epoch_unit

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^(row_?)?index$)|^Unnamed: |[a-z](Id|ID)$")
_TIME_NAME = re.compile(r"(?i:(^|[\W_])((date)?time(stamp)?|date|epoch|ts|at)($|[\W_]))|[a-z](Time|Date|At$)")
_TIME_WORDS = {"timestamp", "datetime", "date", "unixtime", "jd", "mjd"}  # A name that ends in one of these is a time.
_EVENT_WORDS = {"created", "updated", "modified", "seen", "posted", "when", "dt", "t", "day", "unix", "utc"}
_PERIOD_WORDS = {"period", "month", "week", "yearmonth", "yyyymm", "ym", "hour", "minute", "ticks", "filetime"}
_MEASURE_WORDS = {
    *("elapsed", "duration", "latency", "per", "to", "since", "until", "age", "total", "count", "amount"),
    *("price", "cost", "revenue", "sales", "size", "bytes", "volume", "population", "hz", "frequency"),
}
_KEY_WORDS = {"pid", "no", "nr", "num", "number", "code", "key", "ref", "apn", "pin", "parcel", "account", "serial"}
_DAY_NAME = re.compile(r"(.*_)?(day_?of_?(the_)?(month|year)|month_?day|year_?day|dom|doy|mday|yday)")
_SENTINEL = re.compile(r"-(9+(\.9+)?|[1-9]00+|32768)|999+(\.9+)?")


def words_in(name: str) -> list[str]:
    """Split a name such as created_at or createdAt into its words, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)] or [""]


def numeric_role(name: str, known: np.ndarray) -> tuple[Kind, str] | None:
    """Return the kind of a column that would always drift and the reason, or None for a measurement."""
    values = np.unique(known)
    count, distinct = len(known), len(values)
    whole = bool((values == np.round(values)).all())
    steps = np.diff(known)
    if _MEASURE_WORDS.isdisjoint(words_in(name)) and (reason := _time_reason(name, values)):
        return "time", reason
    if whole and (reason := day_reason(name, known)):
        return "time", reason
    if distinct < 20:
        return None
    rising = (steps >= 0).mean() > 0.99 or (steps <= 0).mean() > 0.99
    if epoch_unit(known) and rising and distinct > 0.5 * count:
        return "time", "holds Unix times"
    # A sorted measurement crowds in the middle; a counter or a clock advances at a steady pace.
    if rising and distinct > 0.5 * count:
        steady = np.abs(np.linspace(known[0], known[-1], count) - known).max() < 0.12 * np.ptp(known)
        if steady or _TIME_NAME.search(name):
            return ("id", "counts the rows") if whole and not _TIME_NAME.search(name) else ("time", "only ever rises")
    if distinct == count and np.isclose(steps, np.median(steps), rtol=1e-3, atol=0).mean() > 0.5:
        return "id", "counts the rows"
    if (steps == 1).mean() > 0.9 and distinct > 0.3 * count:
        return "id", "counts the rows of each group"
    if whole and ID_NAME.search(name) and distinct > 0.2 * count:
        return "id", "is named like an id"
    last = words_in(name)[-1]
    is_key = last in _KEY_WORDS or (last.endswith("id") and not last.endswith(("paid", "bid", "grid")))
    if whole and is_key and distinct > 0.8 * count and values[0] >= 1e4:
        return "id", "is named like an id"
    # Measurements this dense would repeat by chance: about count² / 2·range times, or more.
    if whole and distinct == count and count**2 > 20 * np.ptp(known):
        return "id", "never repeats a value"
    # The same holds for locally dense values. A measurement repeats half as often as it takes the next value.
    neighbours = np.unique(np.diff(values), return_counts=True)[1].max() if whole else 0
    if neighbours >= 40 and count - distinct <= neighbours / 10:
        return "id", "hardly ever repeats a value"
    return None


def day_reason(name: str, known: np.ndarray) -> str | None:
    """Say why whole numbers are a day of the month or year. A window has one or two such days, unlike the reference."""
    words, low, high = words_in(name), known.min(), known.max()
    if low < 1 or high > 366:
        return None
    is_named = _DAY_NAME.fullmatch("_".join(words)) or (words == ["day"] and high > 7)  # Values up to 7 are weekdays.
    # Each day of the month is about as common as any other, whereas a count per day is skewed.
    covers_month = low == 1 and 28 <= high <= 31 and 12 <= np.median(known) <= 20
    steps = np.diff(known)
    cycles = (steps < -24).any() and ((steps < -24) | ((steps >= 0) & (steps <= 3))).all()  # Weekends may be absent.
    if is_named or (covers_month and (cycles or (words[-1] == "day" and _MEASURE_WORDS.isdisjoint(words)))):
        return f"holds the day of the {'month' if high <= 31 else 'year'}"
    return None


def _time_reason(name: str, values: np.ndarray) -> str | None:
    """Say why these distinct values are times, or return None. A reference may be shuffled, so order is ignored."""
    words = words_in(name)
    is_named = bool(_TIME_NAME.search(name)) or not _EVENT_WORDS.isdisjoint(words)
    times = values[1:] if values[0] <= 0 and len(values) > 2 else values  # 0 or -1 may stand for "never".
    low, high, is_varied = times[0], times[-1], len(times) >= 20
    if (is_named or len(times) > 2) and are_dates(times, name):
        return "holds dates"
    if unit := epoch_unit(times):
        seconds = times / unit
        # Without a name to go by, they must lie between 2000 and 2040, and span from an hour to 15 years.
        is_recent = seconds[0] > 9.46e8 and seconds[-1] < 2.2e9 and 3600 < np.ptp(seconds) < 4.8e8
        are_hours = len(times) > 2 and (seconds % 3600 == 0).all()
        if is_named or (is_recent and (are_hours or (is_varied and _ends_abruptly(times)))):
            return "holds Unix times"
    if is_varied and words[-1] in _TIME_WORDS:
        return "is named like a time"
    # Any other clock, such as days since 1970, Julian days or 202401, is far from its zero and advances evenly.
    is_far = low > 1900 and high - low < 0.35 * low
    if (is_named or words[-1] in _PERIOD_WORDS) and is_far and len(times) > 5 and _ends_abruptly(times, both=True):
        return "holds times"
    # These are seconds since the start of a recording of over a day. A measured time would be skewed.
    if words == ["time"] and is_varied and high - low > 86400 and _ends_abruptly(times, both=True):
        return "holds times"
    return None


def _ends_abruptly(values: np.ndarray, *, both: bool = False) -> bool:
    """Tell whether sorted values stay dense up to an end of their range, as times do. Measurements thin out.

    The outer tenth of the range holds 10% of even values, and about 2% of normal ones.
    """
    low, high = np.quantile(values, [0.005, 0.995])
    tenth = (high - low) / 10
    shares = (values <= low + tenth).mean(), (values >= high - tenth).mean()
    return bool((min if both else max)(shares) > 0.055)


def sentinel(known: np.ndarray) -> float | None:
    """Return a recurring value such as -200 or 9999 that is far from all other values, or None."""
    for extreme, sign in (known.min(), 1), (known.max(), -1):
        if not _SENTINEL.fullmatch(f"{extreme:.7g}") or (extreme < 0) != (sign > 0):
            continue
        others = np.unique(known[known != extreme] * sign)
        if len(others) < 2 or (known == extreme).sum() < 2:
            continue
        gap = others[0] - extreme * sign
        # Below a quantity that is never negative, a smaller gap is enough.
        below_zero = sign > 0 and others[0] >= 0 and gap > 3 * np.ptp(others[:10])
        if below_zero or gap > np.ptp(others) * (1 if len(others) >= 10 else 10):
            return float(f"{extreme:.7g}")
    return None
