"""Define what is kept of a row until its label arrives."""

import numpy as np

from latentwatch.data.task import Task

SLICE_COLUMNS = 8  # Chosen by hand, because each costs one byte for every row that is kept.

RECORD = np.dtype(
    [
        ("row", "<i8"),  # The row's number in the monitor's traffic.
        ("window", "<u4"),
        ("time", "<f8"),  # The time of its window in Unix seconds, or NaN.
        ("value", "<f8"),  # The score or the predicted number. It is NaN if the row has no prediction.
        ("decision", "<i2"),  # The position of the predicted class.
        ("expected", "<f4"),  # The loss that the row was expected to have.
        ("lean", "<f2"),  # How far the prediction lies above the mean of its window, on a scale from 0 to 1.
        ("slices", "u1", SLICE_COLUMNS),  # For each column, the position of its slice among the scopes, or 0.
    ]
)
LABELLED = np.dtype([*RECORD.descr, ("label", "<f8")])


def with_labels(records: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Join records with their labels, as `Task.read_labels` returns them."""
    joined = np.empty(len(records), LABELLED)
    joined[list(RECORD.names or ())], joined["label"] = records, labels
    return joined


def losses_of(task: Task, rows: np.ndarray) -> np.ndarray:
    """Return each labelled row's absolute error, or 1 for a wrong decision and 0 for a right one."""
    if task.kind == "regression":
        return np.abs(rows["value"] - rows["label"])
    return ((rows["decision"] != rows["label"]) | (rows["decision"] < 0)).astype(np.float64)


def in_scope(rows: np.ndarray, scope: int) -> np.ndarray:
    """Mark the rows of a scope. Scope 0 is all rows, and each other one is a slice."""
    return (rows["slices"] == scope).any(1) if scope else np.ones(len(rows), bool)
