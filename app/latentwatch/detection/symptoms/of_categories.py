"""Measure the categorical and the calendar columns. Arrays of rows have shape (columns, windows, rows)."""

import numpy as np

from latentwatch.compute.kernels.cpu_rows import compiled
from latentwatch.detection.symptoms.columns import FIRST_COMMON, MISSING, NEW
from latentwatch.detection.symptoms.figures import OBSERVED, VALUE, arcsine, jitable, put_share, put_ties


@compiled
def measure_categories(codes: np.ndarray, watched: np.ndarray, table: np.ndarray, starts: tuple[int, ...]) -> None:
    """Write "missing", "stuck" and the share of new values for each column, and "share" and "absent" for each value.

    Each row of `watched` holds a column and the number of its watched values. `starts` holds the position of each
    symptom's first statistic.
    """
    (missing, stuck, new, share, absent), size = starts, codes.shape[2]
    for k in range(len(watched)):
        j, values = watched[k, 0], watched[k, 1]
        for w in range(codes.shape[1]):
            lacking, unknown, repeats = _count(codes, j, w, MISSING), _count(codes, j, w, NEW), np.int32(0)
            for i in range(size - 1):
                repeats = np.int32(
                    repeats + ((codes[j, w, i] == codes[j, w, i + 1]) & (codes[j, w, i] >= FIRST_COMMON))
                )
            put_share(table, w, missing + k, lacking, size)
            put_ties(table, w, stuck + k, np.float64(repeats), size)
            put_share(table, w, new + k, unknown, size)
            # Shares are taken among the rows with a known value, so that new values and missing cells do not move them.
            known = size - int(lacking + unknown)
            for value in range(values):
                count = _count(codes, j, w, FIRST_COMMON + value)
                table[VALUE, w, share + value] = arcsine(count, known) if 4 * known >= size else np.nan
                table[VALUE, w, absent + value] = count == 0
                table[OBSERVED, w, share + value] = table[OBSERVED, w, absent + value] = count / size
        share, absent = share + values, absent + values


@compiled
def measure_marks(marks: np.ndarray, table: np.ndarray, start: int) -> None:
    """Write the share of marked rows in each column."""
    for j in range(len(marks)):
        for w in range(marks.shape[1]):
            put_share(table, w, start + j, _count(marks, j, w, 1), marks.shape[2])


@jitable
def _count(codes: np.ndarray, j: int, w: int, code: int) -> float:
    count = np.int32(0)
    for i in range(codes.shape[2]):
        count = np.int32(count + (codes[j, w, i] == np.uint8(code)))
    return np.float64(count)
