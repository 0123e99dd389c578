"""Do neighbouring rows of the reference depend on each other, or was the file merely sorted?"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import chdtri, ndtri

_MAX_COLUMNS = 128
_MAX_GROUPS = 32
_CHANCE = 1e-3  # of calling independent rows dependent


@dataclass(frozen=True, slots=True)
class Order:
    kind: Literal["time", "shuffle"]
    reason: str


def find_order(monitored: dict[str, np.ndarray], others: dict[str, np.ndarray]) -> Order:
    """Columns come as numbers or category codes. `others` were left out, but the file may be sorted by one."""
    names = list(monitored)[:: -(-len(monitored) // _MAX_COLUMNS)]
    scores = np.stack([_normal_scores(monitored[name]) for name in names])
    if not _dependent(scores):
        return Order("shuffle", "neighbouring rows are independent")
    for name, column in (monitored | others).items():
        groups = _groups(column)
        rest = scores[[other != name for other in names]]
        if groups is not None and not _dependent(rest, groups):
            return Order("shuffle", f"the file is sorted by {name!r}, and rows are otherwise independent")
    return Order("time", "neighbouring rows resemble each other")


def only_rises(column: np.ndarray) -> bool:
    """As a year or a batch number does."""
    steps = np.diff(column[np.isfinite(column)])
    return bool((steps >= 0).all() and steps.any())


def _normal_scores(column: np.ndarray) -> np.ndarray:
    _, level, counts = np.unique(column, return_inverse=True, return_counts=True)
    return ndtri((counts.cumsum() - counts / 2) / len(column))[level]


def _groups(column: np.ndarray) -> np.ndarray | None:
    """Where each group starts, if the rows are sorted by this column."""
    steps = np.diff(np.nan_to_num(column, nan=-1e300, posinf=-1e300, neginf=-1e300))
    starts = np.concatenate([[0], np.flatnonzero(steps) + 1])
    most = min(_MAX_GROUPS, len(column) // 30)
    if 1 < len(starts) <= most and len(starts) == len(np.unique(column)):
        return starts
    # Sorted by a measurement, whose values crowd in the middle; a key would step evenly from group to group.
    if len(starts) > most and ((steps >= 0).all() or (steps <= 0).all()) and most > 1:
        share = (1 - np.cos(np.linspace(0, np.pi, 2 * most, endpoint=False))) / 2
        return np.unique(starts[np.searchsorted(starts, share * len(column), side="right") - 1])
    return None


def _dependent(scores: np.ndarray, groups: np.ndarray | None = None) -> bool:
    """Whether the means of runs of rows vary more than those of as many rows drawn at random."""
    rows = scores.shape[1]
    starts = np.array([0]) if groups is None else groups
    lengths = np.diff(starts, append=rows)

    def centred(series: np.ndarray) -> np.ndarray:
        return series - np.repeat(np.add.reduceat(series, starts, axis=1) / lengths, lengths, axis=1)

    levels = centred(scores)
    series = np.concatenate([levels, centred(np.abs(levels))])  # bursts may change only the spread
    variance = series.var(1)
    series = series[variance > 1e-12] / np.sqrt(variance[variance > 1e-12, None])
    runs = [run for run in (4, 16, 64, 256, 1024) if rows // run >= 8]
    for run in runs if len(series) else []:
        count = rows // run
        squares = series[:, : count * run].reshape(len(series), count, run).sum(2) ** 2 / run
        # Rare values make a few runs extreme by chance, which chi-squared does not allow for.
        heaviness = 1 + ((series**4).mean(1) - 3).clip(0) / (2 * run)
        freedom = count / heaviness
        limit = chdtri(freedom, _CHANCE / len(series) / len(runs)) / freedom
        # Dependence too slight to matter is found in any long file.
        if (squares.mean(1) > limit.clip(1.1 if groups is None else 1.25)).any():
            return True
    return False
