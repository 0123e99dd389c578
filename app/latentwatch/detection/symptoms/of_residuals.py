"""Measure the residuals of the numeric columns in a window, and how their rows follow each other.

Arrays of rows have shape (columns, windows, rows). `starts` holds the position of each symptom's first statistic.
"""

import numpy as np

from latentwatch.compute.kernels.cpu_rows import summing
from latentwatch.detection.symptoms.figures import EXPECTED, OBSERVED, VALUE, clipped, jitable, put_share, put_size
from latentwatch.detection.symptoms.scales import in_own_units

_LARGEST_RESIDUAL = np.float32(2)  # A residual is clipped at this many standard deviations from its window's mean.
_ZERO = np.float32(0)


@jitable
def _enough(known: float, size: int) -> float:
    """Return the number of known cells, or NaN if they are too few to measure."""
    return known if 4 * known >= size else np.nan


@summing
def measure_residuals(
    unbounded: np.ndarray,
    scores: np.ndarray,
    levels: np.ndarray,
    relations: np.ndarray,
    scales: np.ndarray,
    middles: np.ndarray,
    table: np.ndarray,
    starts: tuple[int, ...],
) -> None:
    """Write "level", "relation" and "scatter". `middles` gets the mean residual of each column in each window."""
    (level, relation, scatter), size = starts, scores.shape[2]
    for j in range(len(scores)):
        for w in range(scores.shape[1]):
            count = observed = score = given_context = given_row = _ZERO
            for i in range(size):
                weight = np.float32(not np.isnan(unbounded[j, w, i]))
                count += weight
                observed += unbounded[j, w, i] if weight else _ZERO
                score += weight * scores[j, w, i]
                given_context += weight * levels[j, w, i]
                given_row += weight * relations[j, w, i]
            known = _enough(np.float64(count), size)
            # Clip around the mean, so that a drift does not hide a step.
            middle = middles[j, w] = _ZERO if np.isnan(known) else np.float32(given_row / known)
            signed = absolute = _ZERO
            for i in range(size):
                weight = np.float32(not np.isnan(unbounded[j, w, i]))
                deviation = weight * clipped(relations[j, w, i] - middle, _LARGEST_RESIDUAL)
                signed += deviation
                absolute += abs(deviation)
            table[VALUE, w, level + j], table[VALUE, w, relation + j] = given_context / known, middle + signed / known
            table[OBSERVED, w, level + j] = table[OBSERVED, w, relation + j] = in_own_units(observed / known, scales, j)
            table[EXPECTED, w, level + j] = in_own_units((score - given_context) / known, scales, j)
            table[EXPECTED, w, relation + j] = in_own_units((score - given_row) / known, scales, j)
            put_size(table, w, scatter + j, absolute / known)


@summing
def measure_order(
    standard: np.ndarray, scores: np.ndarray, missing_with: np.ndarray, table: np.ndarray, starts: tuple[int, ...]
) -> None:
    """Write "gaps" and "roughness". An outage is one long gap, and a fault is many short ones.

    A gap does not count if the column at `missing_with` has it too. That position is -1 if there is no such column.
    """
    (gaps, roughness), size = starts, scores.shape[2]
    for j in range(len(scores)):
        other, is_alone = max(missing_with[j], 0), missing_with[j] < 0
        for w in range(scores.shape[1]):
            begun = pairs = changes = _ZERO
            count = np.float32(not np.isnan(standard[j, w, 0]))
            for i in range(size - 1):
                had, has = not np.isnan(standard[j, w, i]), not np.isnan(standard[j, w, i + 1])
                count += np.float32(has)
                begun += np.float32((had > has) & (is_alone | (not np.isnan(standard[other, w, i + 1]))))
                pairs += np.float32(had & has)
                changes += np.float32(had & has) * abs(scores[j, w, i + 1] - scores[j, w, i])
            put_share(table, w, gaps + j, np.float64(begun), size)
            is_known = not np.isnan(_enough(np.float64(count), size))
            put_size(table, w, roughness + j, changes / pairs if is_known else np.nan)


@summing
def measure_phases(cycles: np.ndarray, residuals: np.ndarray, table: np.ndarray, start: int) -> None:
    """Write the angle between each cycle and its prediction. Both arrays hold the cosines, and then the sines."""
    count = len(cycles) // 2
    for j in range(count):
        for w in range(cycles.shape[1]):
            across = along = _ZERO
            for i in range(cycles.shape[2]):
                x, y = cycles[j, w, i], cycles[count + j, w, i]
                a, b = x - residuals[j, w, i], y - residuals[count + j, w, i]
                across += a * y - b * x
                along += a * x + b * y
            table[VALUE, w, start + j] = abs(np.arctan2(across, along))
