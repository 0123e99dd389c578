"""Define the keys of the config file that can differ between monitors.

To add one, give it a field in `core.monitor_settings.MonitorSettings` and in `MonitorKeys`. If the file has it as
text and the code needs a number, add its parser to `_PARSERS`.
"""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from pydantic import BaseModel, Field

from latentwatch.alarms import FalseAlarmBudget
from latentwatch.core.durations import parse_duration
from latentwatch.core.errors import BadInput
from latentwatch.core.findings import Severity
from latentwatch.service.notify.receivers.base import Duration, accepted_by

_LEAST_MEMORY = 16 << 20  # An empty Redis with a few connections uses about 2 MiB.


def parse_memory(text: str, least: int = _LEAST_MEMORY) -> int:
    """Read a size in the units of Redis's `maxmemory`, where 1mb is 1,048,576 bytes."""
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([mg])i?b", text.lower())
    if not found or (size := int(float(found[1]) * (1 << 20 if found[2] == "m" else 1 << 30))) < least:
        raise BadInput(f"give a size of {least >> 20}mb or more, like 512mb or 4gb")
    return size


def _parse_backlog(text: str) -> int:
    return parse_memory(text, least=1 << 20)


def _parse_silent_after(text: str) -> float | str:
    try:
        return text if text in ("auto", "never") else parse_duration(text)
    except BadInput:
        raise BadInput('give "auto", "never", or a length of time like 10m, 12h or 2d') from None


_PARSERS: dict[str, Callable[[str], Any]] = {
    "max_window_age": parse_duration,
    "keep_rows_for": parse_duration,
    "keep_predictions_for": parse_duration,
    "max_backlog": _parse_backlog,
    "silent_after": _parse_silent_after,
}
_Text = Annotated[str, Field(coerce_numbers_to_str=True)]


class MonitorKeys(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    """Hold the keys that both the service and a monitor's section take."""

    max_window_age: Duration = "15m"
    false_alarm_every: Annotated[_Text, accepted_by(FalseAlarmBudget.parse)] | None = None
    keep_rows: int = Field(default=20_000, ge=0, le=10**9, strict=True)
    keep_rows_for: Duration = "7d"
    keep_predictions: int = Field(default=1_000_000, ge=1000, le=10**8, strict=True)
    keep_predictions_for: Duration = "30d"
    max_backlog: Annotated[_Text, accepted_by(_parse_backlog)] = "512mb"
    silent_after: Annotated[_Text, accepted_by(_parse_silent_after)] = "auto"

    def parsed(self, keys: Iterable[str]) -> dict[str, Any]:
        """Return the values of these keys, in the units of `MonitorSettings`."""
        return {key: _PARSERS[key](getattr(self, key)) if key in _PARSERS else getattr(self, key) for key in keys}


class MonitorSection(MonitorKeys, frozen=True):
    """Hold one `[monitors.NAME]` section. Only the keys that it sets override the service's."""

    min_severity: Severity = "warning"
    receivers: tuple[str, ...] | None = None
