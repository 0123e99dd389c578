"""Lay out the table in which predictions wait for their labels, and decide which of them it keeps. This does no I/O.

The table is one Redis hash. Redis spends about 60 bytes on each field, so a field is a bucket of about eight entries.
The number of buckets follows the number of entries, by linear hashing (Litwin, 1980).

The retention is cut into periods. Each keeps the rows whose id has a hash below its share. Beyond the cap, the fullest
periods are thinned, so a burst of rows does not push out the days before and after it.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from latentwatch.service.store.label_work import PREDICTION

# An entry whose `row` is NO_ROW is a label that came before its row. `label` is NaN until a label has come.
ENTRY = np.dtype([*PREDICTION.descr, ("label", "<f8"), ("period", "<u4")])
NO_ROW = -1
ENTRY_BYTES = 85  # Redis needs a little less than this for an entry, as benchmarks/label_memory.py measures.

# These were chosen by hand.
_BUCKET_ENTRIES = 8  # Larger buckets save memory, but each new entry rewrites its whole bucket.
_BUCKETS_AT_ONCE = 2048  # One step sweeps this many buckets, and adds or removes at most as many.
_PERIODS = 100
_THINNED_SHARE = 0.8  # Thinning rewrites the whole table, so it leaves room to grow.
_EARLY_SECONDS = 86_400  # A label waits this long for its row. Any longer, and it might meet a later use of its id.
_EARLY_SHARE = 0.25  # Labels without a row may take this share of the cap, on top of it.
_SWEEP_SECONDS, _FEWEST_SWEEPS = 3600, 20  # The table is swept this often, and so many times in a short retention.
_LEAST_CAP = 1000


@dataclass(frozen=True, slots=True)
class Retention:
    """Say how many predictions are kept, and for how many seconds."""

    rows: int
    seconds: float

    @property
    def early_labels(self) -> int:
        """Return how many labels may wait for their rows."""
        return int(_EARLY_SHARE * self.rows)


@dataclass(slots=True)
class Period:
    """Describe the rows whose windows closed from `start` to `end`. `has_sample` marks a batch that was sampled."""

    number: int
    start: float
    end: float
    share: float
    rows: int = 0
    has_sample: bool = False


@dataclass(slots=True, kw_only=True)
class TableLayout:
    """Hold all that is known about the table without reading its buckets.

    Attributes:
        periods: The periods within the retention, oldest first. Their numbers are consecutive.
        early_labels: The number of entries without a row.
        most_rows: The most predictions that the table has had room for, and has used.
        next_row: The predictions of the rows before this number have been taken from their queue.
        held: The bytes of the labels whose rows are in the open window.
        sweep_from: The next bucket to clear of dropped entries, or None between two sweeps.
        swept_at: The time at which the latest sweep began.
    """

    buckets: int = 1
    periods: list[Period] = field(default_factory=list)
    early_labels: int = 0
    most_rows: int = 0
    next_row: int = 0
    held: bytes = b""
    sweep_from: int | None = None
    swept_at: float = 0

    @property
    def rows(self) -> int:
        """Return the number of predictions."""
        return sum(period.rows for period in self.periods)

    @property
    def shares(self) -> list[float]:
        """Return the share of each period, oldest first. Before the first row, nothing is sampled."""
        return [period.share for period in self.periods] or [1.0]

    @property
    def sure_share(self) -> float:
        """Return the share of ids for which a missing row cannot be due to sampling."""
        return 0.0 if any(period.has_sample for period in self.periods) else min(self.shares)

    def within_memory(self, wanted: Retention, memory: tuple[int, int] | None) -> Retention:
        """Lower the cap to the monitor's share of Redis's memory.

        The share stops growth, and takes nothing away. Otherwise a short flood would erase weeks of predictions.
        """
        cap = wanted.rows
        if memory:
            share, limit = (size // ENTRY_BYTES for size in memory)
            cap = min(cap, max(_LEAST_CAP, min(max(share, self.most_rows), limit // 4)))
        self.most_rows = min(cap, max(self.most_rows, self.rows))
        return Retention(cap, wanted.seconds)

    def next_sweep(self, retention: Retention) -> float:
        """Return the time at which the table next needs a step, even if nothing is queued."""
        if self.sweep_from is not None or self.rows > retention.rows:
            return 1
        return math.ceil(self.swept_at + min(_SWEEP_SECONDS, retention.seconds / _FEWEST_SWEEPS))

    def sweep(self, retention: Retention, now: float) -> np.ndarray:
        """Return the buckets that this step is to sweep. If the table is over its cap, lower some shares first."""
        if self.sweep_from is None:
            if now < self.next_sweep(retention):
                return np.zeros(0, np.int64)
            if self.rows > retention.rows:
                self._thin(_THINNED_SHARE * retention.rows)
            self.sweep_from, self.swept_at = 0, now
        start, stop = self.sweep_from, min(self.sweep_from + _BUCKETS_AT_ONCE, self.buckets)
        self.sweep_from = stop if stop < self.buckets else None
        return np.arange(start, stop)

    def _thin(self, rows: float) -> None:
        """Lower the shares of the fullest periods, so that they become equally full and `rows` remain in all."""
        for done, period in enumerate(sorted(self.periods, key=lambda period: period.rows)):
            kept = min(period.rows, rows / (len(self.periods) - done))
            period.share *= kept / period.rows if period.rows else 1
            rows -= kept

    def resize(self, incoming: int) -> np.ndarray:
        """Add or remove buckets, to suit `incoming` more entries. Return the buckets whose entries may move."""
        before, wanted = self.buckets, 1 + (self.rows + self.early_labels + incoming) // _BUCKET_ENTRIES
        self.buckets = min(max(wanted, before - _BUCKETS_AT_ONCE), before + _BUCKETS_AT_ONCE)
        fewer, more = sorted((before, self.buckets))
        return np.concatenate([changed := np.arange(fewer, more), bucket_of(changed, fewer)])

    def period_at(self, time: float, retention: Retention) -> Period:
        """Return the period of a window that is newer than all before it. Begin one if that is due."""
        if not self.periods:
            self.periods.append(Period(0, time, time, 1.0))
        elif time >= (last := self.periods[-1]).start + retention.seconds / _PERIODS:
            # It goes on with the last share, so that a row's chance to be kept hardly depends on its label's delay.
            room = _THINNED_SHARE * retention.rows / _PERIODS / max(1, last.rows)
            self.periods.append(Period(last.number + 1, time, time, min(1.0, last.share * max(1.0, room))))
        self.periods[-1].end = max(self.periods[-1].end, time)
        return self.periods[-1]

    def is_kept(self, entries: np.ndarray, retention: Retention, now: float) -> np.ndarray:
        """Mark the entries that have not expired, and are in the sample of their period."""
        is_early, age = entries["row"] == NO_ROW, now - entries["time"]
        in_sample = ranks_of(entries["id"]) < np.array(self.shares)[np.where(is_early, 0, self._places(entries))]
        return (age < retention.seconds) & np.where(is_early, age < _EARLY_SECONDS, in_sample)

    def count(self, entries: np.ndarray, sign: int) -> None:
        """Add entries to the counts, or subtract them if `sign` is −1."""
        is_early = entries["row"] == NO_ROW
        self.early_labels += sign * int(is_early.sum())
        for period, rows in zip(self.periods, np.bincount(self._places(entries[~is_early])).tolist(), strict=False):
            period.rows += sign * rows

    def drop_old_periods(self, retention: Retention, now: float) -> None:
        """Forget the periods that have expired and have been swept."""
        while self.periods and not self.periods[0].rows and now - self.periods[0].end >= retention.seconds:
            del self.periods[0]

    def _places(self, entries: np.ndarray) -> np.ndarray:
        return entries["period"].astype(np.int64) - (self.periods[0].number if self.periods else 0)


def ranks_of(ids: np.ndarray) -> np.ndarray:
    """Return a number from 0 to 1 for each hashed id. It comes from the high bits, and the bucket from the low ones."""
    return (ids >> 32) / 2.0**32


def bucket_of(ids: np.ndarray, buckets: int) -> np.ndarray:
    """Return the bucket of each hashed id. One more bucket moves only the entries of one other."""
    size = 1 << (buckets - 1).bit_length()
    low = (ids & (size - 1)).astype(np.int64)
    return np.where(low < buckets, low, low - size // 2)


def split_into_buckets(entries: np.ndarray, numbers: np.ndarray, buckets: int) -> list[bytes]:
    """Return the bytes of each bucket in `numbers`, which must be sorted and hold all the entries."""
    order = np.argsort(own := bucket_of(entries["id"], buckets), kind="stable")
    content, ends = entries[order].tobytes(), np.searchsorted(own[order], numbers, "right") * ENTRY.itemsize
    return [content[start:end] for start, end in zip([0, *ends.tolist()], ends.tolist(), strict=False)]
