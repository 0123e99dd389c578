"""Put the messages of all partitions back into the order in which they were produced. The code is pure.

A fetch returns thousands of messages from one partition. If partitions are keyed by a column, windows in that order
would each hold a few values of the column, and look like drift.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from latentwatch.data.schema import Batch
from latentwatch.service.sources.messages import HEADER, Messages

# These were chosen by hand.
_LATEST_MESSAGES = 9  # A partition has reached the median time of this many, so one wrong clock cannot move it.
_LONGEST_BATCH_SECONDS = 1.0  # A producer collects one batch for at most about this long.


class Merged(NamedTuple):
    """What to store next: the messages that are taken from each partition, and their headers and rows in order."""

    taken: dict[int, Messages]
    headers: np.ndarray
    rows: Batch | None


def spread_ties(times: np.ndarray, previous: float) -> np.ndarray:
    """Spread each run of equal timestamps evenly over the time since the one before it.

    Timestamps are whole milliseconds, and a broker that sets them gives the same one to a producer's whole batch.
    """
    firsts = np.flatnonzero(np.diff(times, prepend=np.nan) != 0)
    counts = np.diff(firsts, append=len(times))
    gaps = np.diff(times[firsts], prepend=previous).clip(0.001, _LONGEST_BATCH_SECONDS)
    later_in_run = np.repeat(firsts + counts - 1, counts) - np.arange(len(times))
    return times - later_in_run * np.repeat(gaps / counts, counts)


def time_reached(messages: Messages) -> float:
    """Return the time before which a partition has no further messages, as far as these ones show."""
    latest = np.sort(messages.headers["time"][-_LATEST_MESSAGES:])
    return float(latest[len(latest) // 2]) if len(latest) else -math.inf


def merge(waiting: Mapping[int, Messages], ends: Mapping[int, int], earlier_ends: Mapping[int, int]) -> Merged:
    """Take the messages that no partition can precede any more, and order their rows by time.

    Args:
        waiting: The next messages of every partition. One that nobody has read yet has an empty range.
        ends: The offset at which each partition ended when the brokers were last asked.
        earlier_ends: The same, from a moment before. A partition that is read to its end may still get a message
            that is on its way. So it holds back all but the messages that had arrived by that earlier moment.
    """
    settled = max(
        messages.headers["time"][messages.headers["offset"] < earlier_ends.get(partition, 0)].max(initial=-math.inf)
        for partition, messages in waiting.items()
    )
    limit = min(
        max(time_reached(messages), settled if messages.stop >= ends[partition] else -math.inf)
        for partition, messages in waiting.items()
    )
    taken, times = {}, []
    for partition, messages in waiting.items():
        # A partition keeps its own order. Its n-th message gets its n-th time, so a wrong time holds nothing back.
        ordered = np.sort(messages.headers["time"], kind="stable")
        taken[partition] = messages.first(int(np.searchsorted(ordered, limit, side="right")))
        times.append(ordered[: len(taken[partition])])
    headers = np.concatenate([one.headers for one in taken.values()], dtype=HEADER)
    when, parts = np.concatenate(times), [one.rows for one in taken.values() if one.rows is not None]
    rows = Batch.join(parts)[np.argsort(np.repeat(when, headers["rows"]), kind="stable")] if parts else None
    return Merged(taken, headers[np.argsort(when, kind="stable")], rows)
