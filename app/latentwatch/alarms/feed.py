"""Learn the usual gaps in a monitor's traffic, and say when a gap is far longer. The code is pure.

The constants were chosen by hand, so that daily jobs, nights and weekends raise no alarm. That delays the alarm for a
feed that has really stopped.
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple, Self

_HOUR, _DAY, _WEEK = 3600, 86_400, 7 * 86_400
_FACTOR = 3  # A gap this many times the usual one is too long. A daily job may skip a day and then run late.
_GAP_MEMORY = 15 * _DAY  # This covers two weekends.
_LONG_WEEKEND = 5 * _DAY  # This is the time from Thursday's run to Tuesday's.
_MIDWEEK = 1, 2, 3  # No time zone has its weekend from Tuesday to Thursday in UTC.
_STREAMING_AGE = 10  # A maximum window age of so few seconds means a stream, and not batches.
_STREAMING_PROOF = 30  # Traffic that lasts this many seconds is more than one upload.


class Gap(NamedTuple):
    """Record a time without rows: when it ended, and how long it was."""

    ended_at: float
    seconds: float

    def is_remembered(self, now: float) -> bool:
        """Say whether the gap is recent enough to count. A longer gap counts for longer."""
        return now - self.ended_at < max(_GAP_MEMORY, _FACTOR * self.seconds)


@dataclass(frozen=True, slots=True, kw_only=True)
class FeedHistory:
    """Record when a monitor's rows have arrived. `max_age` is always its maximum window age, in seconds.

    Attributes:
        rows: The monitor's count of rows at `last_at`.
        first_at: When rows were first seen, or None if they never were.
        last_at: When new rows were last seen.
        gaps: The longest recent gap, then the longest since that one, and so on.
        outage: The latest gap that was too long. It becomes usual only if it happens again.
    """

    rows: int = 0
    first_at: float | None = None
    last_at: float = 0
    gaps: tuple[Gap, ...] = ()
    outage: Gap | None = None

    def after(self, rows: int, now: float, max_age: float) -> Self:
        """Record the monitor's count of rows. The history is stored, so it changes at most once a minute."""
        if rows == self.rows or now - self.last_at < min(60, max_age / 2):
            return self
        if self.first_at is None:
            return replace(self, rows=rows, first_at=now, last_at=now)
        gap, outage = Gap(now, now - self.last_at), self.outage
        if gap.seconds > self._limit(max_age) and not self._is_new(max_age):
            repeated = outage.seconds if outage and outage.is_remembered(self.last_at) else 0
            gap, outage = Gap(now, min(gap.seconds, repeated)), gap
        # A gap of about the same length is replaced by the new one, which keeps the list short.
        longer = [one for one in self.gaps if one.seconds > 1.2 * gap.seconds and one.is_remembered(now)]
        return replace(self, rows=rows, last_at=now, gaps=(*longer, gap), outage=outage)

    def is_silent(self, rows: int, now: float, max_age: float) -> bool:
        """Say whether the rows have stopped for far longer than usual."""
        return self.has_stopped(rows, now, self._limit(max_age))

    def has_stopped(self, rows: int, now: float, seconds: float) -> bool:
        """Say whether the feed has begun, and then sent no row for this long."""
        return self.first_at is not None and rows == self.rows and now - self.last_at > seconds

    @property
    def usual_gap(self) -> float:
        """Return the longest recent gap, in seconds."""
        return self.gaps[0].seconds if self.gaps else 0

    @property
    def _age(self) -> float:
        return self.last_at - (self.first_at or 0)

    def _is_new(self, max_age: float) -> bool:
        """Say whether the feed may have nights or weekends that it has not shown yet."""
        return self._age < _WEEK and not (max_age <= _STREAMING_AGE and self._age >= _STREAMING_PROOF)

    def _limit(self, max_age: float) -> float:
        """Return the longest gap, in seconds, that is not yet an outage."""
        limit = _FACTOR * max(min(max_age, _HOUR), self.usual_gap)
        if not self._is_new(max_age):
            return limit
        # After a whole day of traffic, the gaps at night are known. Only the gap of a weekend is unknown, and a gap in
        # the middle of the week cannot be that.
        is_midweek = all(
            datetime.fromtimestamp(one, UTC).weekday() in _MIDWEEK for one in (self.last_at, self.last_at + limit)
        )
        return limit if self._age > _DAY and is_midweek else max(limit, _LONG_WEEKEND)
