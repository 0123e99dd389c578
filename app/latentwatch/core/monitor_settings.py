"""Work out the settings of one monitor, from those of the service and the `[monitors.NAME]` sections of its file.

`service/runtime/settings.py` reads and checks the values. Every process resolves them here, so all roles agree.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Literal

import msgspec

from latentwatch.core.findings import Severity

BACKLOG_BYTES = 512 << 20  # Chosen by hand, to bound the memory that one monitor takes in Redis.
_STALE_AFTER_AGES = 3  # In units of the longest age of a window. Chosen by hand, so that one late window is not stale.


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitorSettings:
    """The settings that can differ between monitors. Times are in seconds, and sizes in bytes.

    The fields are named after the keys of the config file, which docs/serving.md describes. `sections` names the
    sections of that file that apply to the monitor, the strongest last.
    """

    max_window_age: float = 900
    false_alarm_every: str | None = None
    keep_rows: int = 20_000
    keep_rows_for: float = 7 * 86_400
    keep_predictions: int = 1_000_000
    keep_predictions_for: float = 30 * 86_400
    max_backlog: int = BACKLOG_BYTES
    silent_after: float | Literal["auto", "never"] = "auto"
    min_severity: Severity = "warning"
    receivers: tuple[str, ...] | None = None
    sections: tuple[str, ...] = ()

    @property
    def stale_after(self) -> float:
        """Return how long the monitor may go without a verdict before it is stale."""
        allowed_gap = 0 if isinstance(self.silent_after, str) else self.silent_after
        return max(_STALE_AFTER_AGES * self.max_window_age, allowed_gap)

    def in_effect(self, fitted_budget: str | None, receivers: Collection[str]) -> "MonitorSettings":
        """Fill in what the settings leave open: the reference's own budget, and the receivers that follow."""
        return replace(self, false_alarm_every=self.false_alarm_every or fitted_budget, receivers=tuple(receivers))


@dataclass(frozen=True, slots=True)
class SettingsByMonitor:
    """Hold the service's settings for all monitors, and the sections that override them, in the file's order."""

    service: MonitorSettings = field(default_factory=MonitorSettings)
    sections: dict[str, dict[str, Any]] = field(default_factory=dict)

    def of(self, monitor: str) -> MonitorSettings:
        """Return a monitor's settings. For each key, its own section wins, and then the last pattern that matches."""
        matching = sorted((one for one in self.sections if fnmatchcase(monitor, one)), key=lambda one: one == monitor)
        if not matching:
            return self.service
        keys = {key: value for section in matching for key, value in self.sections[section].items()}
        return msgspec.convert(msgspec.to_builtins(self.service) | keys | {"sections": matching}, MonitorSettings)

    def shortest_window_age(self) -> float:
        """Return the lowest `max_window_age` that any monitor can have."""
        age = self.service.max_window_age
        return min([age, *(keys.get("max_window_age", age) for keys in self.sections.values())])

    def unmatched(self, monitors: Collection[str]) -> list[str]:
        """Return the sections that apply to none of these monitors."""
        return [section for section in self.sections if not any(fnmatchcase(name, section) for name in monitors)]
