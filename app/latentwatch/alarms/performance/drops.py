"""Confirm on the latest labelled rows that quality has dropped, find the slice that it is confined to, and word it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latentwatch.alarms.performance.baseline import Baseline
from latentwatch.alarms.performance.measure import UNREPRESENTATIVE, are_representative, metrics_of
from latentwatch.alarms.performance.records import in_scope, losses_of
from latentwatch.alarms.performance.statistics import LOSS, RANKING
from latentwatch.core.quality import NAMES, write_change
from latentwatch.core.wording import shorten

# These were chosen by hand.
_MATERIAL = 0.4  # A drop must be this share of the one that the sums are tuned to: usually two points of accuracy.
_SURE = 3.0  # It must also be this many standard errors.
_APART = 4.0  # A slice must differ from the other rows by this many standard errors.
_CONFINED = 3.0  # A drop is confined to a slice if it is this many times larger there than in the other rows.


class Drop(NamedTuple):
    """Compare some labelled rows with the reference, in the loss or in 1 − AUROC.

    Attributes:
        scope: The scope of the rows.
        statistic: LOSS or RANKING.
        rows: The rows.
        usual: What the reference leads one to expect.
        size: How much worse the rows are.
        error: The standard error of that size.
        is_material: Whether it is large enough to matter.
        is_selected: Whether the labels are not typical of the traffic, so that `usual` is for such labels.
    """

    scope: int
    statistic: int
    rows: np.ndarray
    usual: float = 0.0
    size: float = 0.0
    error: float = math.inf
    is_material: bool = False
    is_selected: bool = False

    @property
    def is_sure(self) -> bool:
        """Say whether the drop is material, and too large for chance."""
        return self.is_material and self.size >= _SURE * self.error


def measure_drop(baseline: Baseline, rows: np.ndarray, scope: int, statistic: int, without: Sequence[int] = ()) -> Drop:
    """Measure the drop in a scope's part of some rows, `without` the rows of some slices."""
    statistic = RANKING if statistic == RANKING else LOSS
    is_selected = statistic == LOSS and not are_representative(rows)
    own = rows[in_scope(rows, scope) & ~np.isin(rows["slices"], without).any(1)]
    if not len(own) or (statistic == RANKING and np.ptp(own["label"]) == 0):
        return Drop(scope, statistic, own)
    if statistic == RANKING:
        usual, observed = 1 - baseline.task.reference["roc_auc"], 1 - metrics_of(baseline.task, own)["roc_auc"]
    else:
        losses, shares = baseline.losses[scope], baseline.shares[list(without)]
        if not scope and shares.sum() < 0.95:  # The other rows had their own mean loss in the reference.
            losses = (losses - shares @ baseline.losses[list(without)]) / (1 - shares.sum())
        usual = float(losses[baseline.statistics.groups_of(own)].mean() if is_selected else losses[-1])
        observed = float(baseline.statistics.losses(own).mean())
    # Rows that are worse also vary more, as a share's variance grows with it.
    spread = baseline.spreads[scope, statistic] * math.sqrt(max(1.0, (observed + usual) / (2 * usual or 1)))
    error = math.hypot(spread / math.sqrt(len(own)), baseline.errors[scope, -1, statistic]) or 1e-300
    size = observed - usual
    is_material = bool(size >= _MATERIAL * baseline.shifts[0, statistic])
    return Drop(scope, statistic, own, usual, size, error, is_material, is_selected)


def locate(baseline: Baseline, rows: np.ndarray, without: Sequence[int]) -> Drop | None:
    """Return the drop in the slice that accounts best for the loss of these rows, if it is confined to one."""
    scopes = (scope for scope in range(1, len(baseline.shares)) if scope not in without)
    drops = (measure_drop(baseline, rows, scope, LOSS, without) for scope in scopes)
    worst = max(drops, key=lambda drop: drop.size / drop.error, default=None)
    if worst is None or not worst.is_sure:
        return None
    rest = measure_drop(baseline, rows, 0, LOSS, [*without, worst.scope])
    # The worst of many slices stands out by chance, so it must differ clearly from the rest.
    is_clear = worst.size - rest.size >= _APART * math.hypot(worst.error, rest.error)
    return worst if is_clear and worst.size >= _CONFINED * rest.size and not rest.is_sure else None


def summarise(baseline: Baseline, drop: Drop) -> str:
    """Word a drop, such as "carrier = WN: measured accuracy 0.83 → 0.61 in 412 labelled rows"."""
    task = baseline.task
    metric = "roc_auc" if drop.statistic == RANKING else task.main_metric
    old, new = 1 - drop.usual, 1 - drop.usual - drop.size
    if metric == "mae":  # The test caps large errors, and the words must not.
        old = drop.usual * task.reference["mae"] / baseline.statistics.mean_loss
        new = float(losses_of(task, drop.rows).mean())
    line = f"measured {NAMES[metric]} {write_change(metric, old, new)} in {len(drop.rows):,} labelled rows"
    if drop.is_selected:
        line += f"; {UNREPRESENTATIVE}, so the first figure is for rows with such labels"
    return "{} = {}: {}".format(*map(shorten, baseline.slices[drop.scope - 1]), line) if drop.scope else line
