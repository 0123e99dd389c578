"""Define the false-alarm budget, which says how rarely healthy traffic may open an incident.

The defaults were chosen by hand. A stricter budget costs little speed, because the rule's threshold is its logarithm.
"""

import math
import re
from dataclasses import dataclass
from typing import Self

from latentwatch.core.durations import parse_duration
from latentwatch.core.errors import BadInput, option

_DAY = 86_400.0
_HOUR = 3600.0
_DEFAULT_WINDOWS = 100_000
_FEWEST_WINDOWS = 100
_OPTION = option("false_alarm_every")


@dataclass(frozen=True, slots=True)
class WindowRate:
    """Estimate the rate of windows over about the last day, from exponentially weighted sums of windows and seconds."""

    windows: float = 0.0
    seconds: float = 0.0
    latest: float | None = None

    def after(self, time: float | None) -> "WindowRate":
        """Return the estimate after a window that closed at `time`, in Unix seconds or None if unknown."""
        if time is None:
            return self
        gap = 0.0 if self.latest is None else max(0.0, time - self.latest)
        memory = math.exp(-gap / _DAY)
        return WindowRate(self.windows * memory + 1, self.seconds * memory + gap, time)

    @property
    def per_second(self) -> float:
        """Return the rate. It is taken over at least an hour, so that a burst at start-up does not count as lasting."""
        return self.windows / max(self.seconds, _HOUR)


@dataclass(frozen=True, slots=True)
class FalseAlarmBudget:
    """Allow on average one false alarm in `windows` windows or in `seconds` seconds, whichever is stricter."""

    windows: float = _DEFAULT_WINDOWS
    seconds: float = 30 * _DAY

    @classmethod
    def parse(cls, text: str | int | None) -> Self:
        """Read a number of windows, or a time such as "30d". None gives the default."""
        if text is None:
            return cls()
        count = re.fullmatch(r"(\d[\d,_]*)( ?windows)?", str(text).strip())
        if count is None:
            try:
                return cls(windows=_FEWEST_WINDOWS, seconds=parse_duration(str(text)))
            except BadInput:
                raise BadInput(_OPTION + f" takes a number of windows or a time like 30d, not {text!r}") from None
        windows = int(re.sub("[,_]", "", count[1]))
        if windows < _FEWEST_WINDOWS:
            raise BadInput(_OPTION + f" must be at least {_FEWEST_WINDOWS} windows, not {windows}")
        return cls(windows=windows, seconds=0.0)

    def in_windows(self, window_rate: WindowRate) -> float:
        """Return the budget as a number of windows, at the given rate of windows."""
        if window_rate.latest is None and self.seconds:  # Without times, the rate is unknown.
            return max(self.windows, _DEFAULT_WINDOWS)
        return max(self.windows, self.seconds * window_rate.per_second)

    def __str__(self) -> str:
        time = f"{self.seconds / _DAY:g} days" if self.seconds >= 2 * _DAY else f"{self.seconds / _HOUR:g} hours"
        if not self.seconds:
            return f"{self.windows:,.0f} windows"
        return time if self.windows == _FEWEST_WINDOWS else f"{self.windows:,.0f} windows and {time}"
