"""Learn the usual gaps in a monitor's traffic, and say when a silence is far longer. The code is pure."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple, Self

_HOUR, _DAY, _WEEK = 3600, 86_400, 7 * 86_400
_FACTOR = 3  # a daily job may skip a day and then run late
_GAP_MEMORY = 15 * _DAY  # two weekends
_LONG_WEEKEND = 5 * _DAY  # from Thursday's run to Tuesday's
_MIDWEEK = 1, 2, 3  # Tuesday to Thursday in UTC, which a Saturday or Sunday does not reach in any time zone
_STREAMING_AGE = 10  # seconds; nobody who sends batches asks for windows this young
_STREAMING_PROOF = 30  # seconds of traffic, which one upload does not fill


class Gap(NamedTuple):
    ended_at: float
    seconds: float

    def is_remembered(self, now: float) -> bool:
        return now - self.ended_at < max(_GAP_MEMORY, _FACTOR * self.seconds)


@dataclass(frozen=True, slots=True, kw_only=True)
class FeedHistory:
    """When a monitor's rows have arrived. `max_age` is always the service's maximum window age, in seconds."""

    rows: int = 0  # the monitor's count at `last_at`
    first_at: float | None = None
    last_at: float = 0
    gaps: tuple[Gap, ...] = ()  # the longest recent gap, then the longest since that one, and so on
    outage: Gap | None = None  # the latest gap that was too long; it becomes usual only if it happens again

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
        """Say whether the rows have stopped for far longer than usual. A feed that never began is not silent."""
        return self.first_at is not None and rows == self.rows and now - self.last_at > self._limit(max_age)

    @property
    def usual_gap(self) -> float:
        """The longest recent gap, in seconds."""
        return self.gaps[0].seconds if self.gaps else 0

    @property
    def _span(self) -> float:
        return self.last_at - (self.first_at or 0)

    def _is_new(self, max_age: float) -> bool:
        """Say whether the feed may have nights or weekends that it has not shown yet."""
        return self._span < _WEEK and not (max_age <= _STREAMING_AGE and self._span >= _STREAMING_PROOF)

    def _limit(self, max_age: float) -> float:
        limit = _FACTOR * max(min(max_age, _HOUR), self.usual_gap)
        if not self._is_new(max_age):
            return limit
        # A whole day of traffic has shown its nights. Only a weekend is then unknown, and midweek there is none.
        is_midweek = all(
            datetime.fromtimestamp(one, UTC).weekday() in _MIDWEEK for one in (self.last_at, self.last_at + limit)
        )
        return limit if self._span > _DAY and is_midweek else max(limit, _LONG_WEEKEND)
