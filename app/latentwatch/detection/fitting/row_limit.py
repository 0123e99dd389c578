"""Limit the rows of the default detector's whole-row test, which needs several kilobytes of memory for each.

A window's own sampling error is far larger than that of a long reference, so further rows would add no power.
"""

from dataclasses import dataclass

import numpy as np

from latentwatch.data.sampling import spread_runs
from latentwatch.data.schema import Batch
from latentwatch.detection.calibration.split import usual_block_rows
from latentwatch.detection.fitting.dataset import Dataset
from latentwatch.fit_options import FitOptions

# Both were chosen by hand. With the usual window, the reference's error adds 0.3% to a window's standard error.
MOST_ROWS = 100_000
_WINDOWS = {"time": 128, "shuffle": 32}  # A large window raises the limit to this many windows.


@dataclass(frozen=True)
class LimitedRows:
    """Hold the rows that the whole-row test is fitted on, and what it must know of the others.

    Attributes:
        used: All of the rows, or a sample of them.
        other_categories: The cells of each categorical column in the rows that are not used.
        notes: A sentence for the user if the rows are a sample.
    """

    used: Dataset
    other_categories: dict[str, np.ndarray]
    notes: tuple[str, ...] = ()


def limit_rows(items: Dataset, options: FitOptions) -> LimitedRows:
    """Sample a long reference. Rows in time order are taken in contiguous runs from its whole span."""
    (schema, batch, order), window = items, int(options.window_size)
    total, most = len(batch), max(MOST_ROWS, _WINDOWS[order.kind] * window)
    if total <= most or options.detector != "auto":
        return LimitedRows(items, {})
    used, is_table = np.zeros(total, bool), options.segment == 1 and not schema.image
    if order.kind == "time":
        run = 2 * usual_block_rows(window)  # The split then gives one half of each run to the bank.
        used[spread_runs(total, most // run * run, most // run)], how = True, f"in {most // run} contiguous runs"
    else:
        used[np.random.default_rng(options.seed).choice(total, most, replace=False)], how = True, "drawn at random"
    if is_table:
        used[_extreme_rows(batch)] = True
    unit = "rows" if options.segment == 1 else "segments"
    note = f"Windows are compared with {used.sum():,} of the {total:,} {unit} that were read, {how}."
    if is_table:
        note += " Each column's range and categories, and whether it may be missing, come from all of them."
    others = dict(zip(schema.categorical, batch.categories[~used].T, strict=True)) if is_table else {}
    return LimitedRows(items._replace(batch=batch[used]), others, (note,))


def _extreme_rows(batch: Batch) -> list[int]:
    """Return the rows of each column's smallest and largest value, and of its first missing one."""
    rows: list[int] = []
    for column in batch.numbers.T:
        known = np.isfinite(column)
        rows += [int(np.where(known, column, np.inf).argmin()), int(np.where(known, column, -np.inf).argmax())]
        rows += np.flatnonzero(~known)[:1].tolist()
    for cells in batch.categories.T:
        rows += np.flatnonzero(np.equal(cells, None))[:1].tolist()  # type: ignore[call-overload]
    return rows
