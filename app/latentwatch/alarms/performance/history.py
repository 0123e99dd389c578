"""Measure the quality of successive stretches of labelled rows, for the report's chart."""

import numpy as np

from latentwatch.alarms.performance.measure import measured_quality
from latentwatch.core.labels import MeasuredQuality
from latentwatch.data.task import Task

# These were chosen by hand, so that an interval is narrow enough to read and the work stays small beside the scoring.
_FEWEST_ROWS, _MOST_STRETCHES = 500, 24


def measured_history(task: Task, rows: np.ndarray) -> list[MeasuredQuality]:
    """Return the quality of each stretch of rows, which are in order and as `with_labels` returns them."""
    rows, history = rows[np.isfinite(rows["label"]) & np.isfinite(rows["value"])], []
    for part in np.array_split(rows, max(1, min(_MOST_STRETCHES, len(rows) // _FEWEST_ROWS))):
        if performance := measured_quality(task, part):
            first, last = part["window"][[0, -1]].tolist()
            history.append(
                MeasuredQuality(
                    time=float(part["time"][-1]),
                    window=last,
                    rows=len(part),
                    first_window=first,
                    last_window=last,
                    rows_time=float(np.median(part["time"])),
                    performance=performance,
                )
            )
    return history
