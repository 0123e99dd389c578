"""How rarely healthy traffic may page."""

import math
import re
from dataclasses import dataclass
from typing import Self

from latentwatch.core.durations import parse_duration
from latentwatch.core.errors import BadInput

_DAY = 86_400.0
_HOUR = 3600.0
_DEFAULT_WINDOWS = 100_000
_FEWEST_WINDOWS = 100


@dataclass(frozen=True, slots=True)
class WindowRate:
    """The rate of windows over about the last day."""

    windows: float = 0.0
    seconds: float = 0.0
    latest: float | None = None

    def after(self, time: float | None) -> "WindowRate":
        if time is None:
            return self
        gap = 0.0 if self.latest is None else max(0.0, time - self.latest)
        memory = math.exp(-gap / _DAY)
        return WindowRate(self.windows * memory + 1, self.seconds * memory + gap, time)

    @property
    def per_second(self) -> float:
        # A burst at start-up is not a rate that lasts for a month.
        return self.windows / max(self.seconds, _HOUR)


@dataclass(frozen=True, slots=True)
class FalseAlarmBudget:
    """At most one false alarm in so many windows and so many seconds, whichever is stricter."""

    windows: float = _DEFAULT_WINDOWS
    seconds: float = 30 * _DAY

    @classmethod
    def parse(cls, text: str | int | None) -> Self:
        """A number of windows, or a time such as '30d'. None gives the default."""
        if text is None:
            return cls()
        count = re.fullmatch(r"(\d[\d,_]*)( ?windows)?", str(text).strip())
        if count is None:
            try:
                return cls(windows=_FEWEST_WINDOWS, seconds=parse_duration(str(text)))
            except BadInput:
                raise BadInput(
                    f"--false-alarm-every takes a number of windows or a time like 30d, not {text!r}"
                ) from None
        windows = int(re.sub("[,_]", "", count[1]))
        if windows < _FEWEST_WINDOWS:
            raise BadInput(f"--false-alarm-every must be at least {_FEWEST_WINDOWS} windows, not {windows}")
        return cls(windows=windows, seconds=0.0)

    def in_windows(self, window_rate: WindowRate) -> float:
        if window_rate.latest is None and self.seconds:  # no clock, so a time cannot be turned into windows
            return max(self.windows, _DEFAULT_WINDOWS)
        return max(self.windows, self.seconds * window_rate.per_second)

    def __str__(self) -> str:
        time = f"{self.seconds / _DAY:g} days" if self.seconds >= 2 * _DAY else f"{self.seconds / _HOUR:g} hours"
        if not self.seconds:
            return f"{self.windows:,.0f} windows"
        return time if self.windows == _FEWEST_WINDOWS else f"{self.windows:,.0f} windows and {time}"
