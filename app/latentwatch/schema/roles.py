"""What a column of numbers holds, where that is not simply measurements."""

import re

import numpy as np

from latentwatch.schema.columns import Kind
from latentwatch.schema.times import are_dates, epoch_unit

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^(row_?)?index$)|^Unnamed: |[a-z](Id|ID)$")
_TIME_NAME = re.compile(r"(?i:(^|[\W_])((date)?time(stamp)?|date|epoch|ts|at)($|[\W_]))|[a-z](Time|Date|At$)")
_SENTINEL = re.compile(r"-(9+(\.9+)?|[1-9]00+|32768)|999+(\.9+)?")


def numeric_role(name: str, known: np.ndarray) -> tuple[Kind, str] | None:
    """The kind and the reason, for a column that would drift for ever."""
    count, distinct = len(known), len(np.unique(known))
    if distinct < 20:
        return None
    whole = bool((known == np.round(known)).all())
    steps = np.diff(known)
    rising = (steps >= 0).mean() > 0.99 or (steps <= 0).mean() > 0.99
    if are_dates(known, name):
        return "time", "holds dates"
    if epoch_unit(known) and (_TIME_NAME.search(name) or (rising and distinct > 0.5 * count)):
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
    # Measurements this dense would repeat by chance: about count² / 2·range times, or more.
    if whole and distinct == count and count**2 > 20 * np.ptp(known):
        return "id", "never repeats a value"
    return None


def sentinel(known: np.ndarray) -> float | None:
    """A value like -200 or 9999 that recurs, far from all of the others."""
    for extreme, sign in (known.min(), 1), (known.max(), -1):
        if not _SENTINEL.fullmatch(f"{extreme:.7g}") or (extreme < 0) != (sign > 0):
            continue
        others = np.unique(known[known != extreme] * sign)
        if len(others) < 2 or (known == extreme).sum() < 2:
            continue
        gap = others[0] - extreme * sign
        # Below a quantity that is never negative, a smaller gap will do.
        below_zero = sign > 0 and others[0] >= 0 and gap > 3 * np.ptp(others[:10])
        if below_zero or gap > np.ptp(others) * (1 if len(others) >= 10 else 10):
            return float(f"{extreme:.7g}")
    return None
