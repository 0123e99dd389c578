"""Decide whether neighbouring rows of the reference depend on each other, or the file was only sorted."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import chdtri, ndtri

_MAX_COLUMNS = 128
_MAX_GROUPS = 32
_CHANCE = 1e-3  # Each test calls independent rows dependent with this chance.


@dataclass(frozen=True, slots=True)
class Order:
    """Say how to treat the rows, and why. `sorted_by` names the columns whose order explains all dependence."""

    kind: Literal["time", "shuffle"]
    reason: str
    sorted_by: tuple[str, ...] = ()


def find_order(
    numbers: dict[str, np.ndarray], categories: dict[str, np.ndarray], ignored: dict[str, np.ndarray]
) -> Order:
    """Return "time" if neighbouring rows depend on each other, and "shuffle" if not or if sorting explains it.

    Args:
        numbers: The numeric columns, by name.
        categories: The categorical columns, as codes in alphabetical order.
        ignored: The columns that are not monitored, since the file may be sorted by one of them.
    """
    monitored = numbers | categories
    names = list(monitored)[:: -(-len(monitored) // _MAX_COLUMNS)]
    scores = np.stack([_normal_scores(monitored[name]) for name in names])
    if not _dependent(scores):
        return Order("shuffle", "neighbouring rows are independent")
    columns = monitored | ignored

    def groups_of(name: str, within: np.ndarray) -> np.ndarray | None:
        # Many runs in an ignored or numeric column may be customers who come in bursts, and not a sort key.
        pieces = [_groups(piece, any_number=name in categories) for piece in np.split(columns[name], within[1:])]
        found = [start + piece for start, piece in zip(within, pieces, strict=True) if piece is not None]
        return np.concatenate(found) if len(found) == len(within) and sum(map(len, found)) > len(within) else None

    whole = np.array([0])
    for first in columns:
        if (outer := groups_of(first, whole)) is None:
            continue
        inner = [([first, second], groups_of(second, outer)) for second in columns if len(outer) <= _MAX_GROUPS]
        for keys, groups in [([first], outer), *inner]:
            if groups is not None and not _dependent(scores[[name not in keys for name in names]], groups):
                reason = f"the file is sorted by {' and '.join(map(repr, keys))}, and rows are otherwise independent"
                return Order("shuffle", reason, tuple(keys))
    return Order("time", "neighbouring rows resemble each other")


def only_rises(name: str, column: np.ndarray) -> bool:
    """Say whether a column only rises, as a year or a batch number does. A flag that turns on once does not count."""
    steps = np.diff(column[np.isfinite(column)])
    return bool((steps >= 0).all() and np.count_nonzero(steps) >= (1 if name.lower() in ("year", "yr") else 2))


def _normal_scores(column: np.ndarray) -> np.ndarray:
    _, position, counts = np.unique(column, return_inverse=True, return_counts=True)
    return ndtri((counts.cumsum() - counts / 2) / len(column))[position]


def _groups(column: np.ndarray, *, any_number: bool) -> np.ndarray | None:
    """Return where each group of rows starts, if the rows are sorted by this column, and otherwise None."""
    steps = np.diff(np.nan_to_num(column.astype(float), nan=-1e300, posinf=-1e300, neginf=-1e300))
    starts = np.concatenate([[0], np.flatnonzero(steps) + 1])
    most = max(1, min(_MAX_GROUPS, len(column) // 30))
    if len(starts) <= (max(1, len(column) // 5) if any_number else most) and len(starts) == len(np.unique(column)):
        return starts
    # The file is sorted by a measurement. It changes fastest at its ends, so the groups are shortest there.
    if len(starts) > most and ((steps >= 0).all() or (steps <= 0).all()) and most > 1:
        share = (1 - np.cos(np.linspace(0, np.pi, 2 * most, endpoint=False))) / 2
        return np.unique(starts[np.searchsorted(starts, share * len(column), side="right") - 1])
    return None


def _dependent(scores: np.ndarray, groups: np.ndarray | None = None) -> bool:
    """Test whether neighbours are alike, or the means of runs of rows vary more than those of random rows."""
    rows = scores.shape[1]
    starts = np.array([0]) if groups is None else groups
    lengths = np.diff(starts, append=rows)

    def centred(series: np.ndarray) -> np.ndarray:
        return series - np.repeat(np.add.reduceat(series, starts) / lengths, lengths)

    # These correlations match the limits on the means of runs, below.
    if _neighbours_alike(map(centred, scores), rows, 0.05 if groups is None else 0.125):
        return True
    runs = np.array([run for run in (4, 16, 64, 256, 1024) if rows // run >= 8], int)
    # The columns are taken one at a time, since a long reference would need many times its own memory.
    both = (one for column in map(centred, scores) for one in (column, centred(np.abs(column))))
    found = [_run_variances(series, runs) for series in both if series.var() > 1e-12]  # Bursts may change the spread.
    if not found or not len(runs):
        return False
    variances, freedom = np.stack(found, 1)
    limit = chdtri(freedom, _CHANCE / variances.size) / freedom
    # Dependence too slight to matter is found in any long file.
    return bool((variances > limit.clip(1.1 if groups is None else 1.25)).any())


def _run_variances(series: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Return the variance of the means of runs, where 1 is that of random rows, and its degrees of freedom."""
    series, counts = series / series.std(), len(series) // runs
    sums = (series[: count * run].reshape(count, run).sum(1) for count, run in zip(counts, runs, strict=True))
    # Rare values make a few runs extreme by chance, which chi-squared does not allow for.
    heaviness = 1 + max(0, np.square(np.square(series)).mean() - 3) / (2 * runs)
    return np.stack([np.array([np.square(some).mean() for some in sums]) / runs, counts / heaviness])


def _neighbours_alike(deviations: Iterable[np.ndarray], rows: int, least: float) -> bool:
    """Test whether successive rows correlate by more than `least`. It pools the columns, which a short file needs."""
    products, squares = np.zeros(rows - 1), 0.0
    for column in deviations:
        products += column[1:] * column[:-1]
        squares += np.square(column).sum()
    # A sum over the root of its own squares has no heavier tail than a normal one, even with rare values.
    limit = -ndtri(_CHANCE) * np.sqrt(np.square(products).sum())
    return bool(products.sum() > max(limit, least * squares, 1e-9))
