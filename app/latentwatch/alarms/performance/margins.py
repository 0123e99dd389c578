"""Allow for what a labelled reference cannot show exactly. The limits were chosen by hand."""

import math

import numpy as np

FEWEST_IN_A_GROUP = 10  # A row is not weighed if the reference has fewer rows like it.
MOST_NATS_OF_A_ROW = 3.0

_MOST_ERRORS = 2.5  # The allowance for the reference's own error is at most this many standard errors.
_RUN = 512  # In a reference in time order, the statistics' wandering is measured over runs of this many rows.


def allowance(errors: np.ndarray, shifts: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return what to add to a healthy mean, so that the rate of false alarms is right on average over its error."""
    return errors * (np.where(np.isfinite(thresholds), thresholds, 0) * errors / shifts).clip(max=_MOST_ERRORS)


def inflation(residuals: np.ndarray, positions: np.ndarray, rows: int) -> np.ndarray:
    """Return how much more the sums of runs vary than those of independent rows, with a margin for the few runs."""
    runs = max(8, rows // _RUN)
    sums = np.array([np.bincount(positions * runs // rows, one, runs) for one in residuals.T])
    ratios = np.square(sums).sum(1) / np.square(residuals).sum(0).clip(1e-300) * runs / (runs - 1)
    return (ratios * (1 + math.sqrt(2 / runs))).clip(1)
