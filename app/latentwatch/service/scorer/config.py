"""Define what a scorer process is told at its start."""

from dataclasses import dataclass, replace
from typing import Self

from latentwatch.core.monitor_settings import SettingsByMonitor
from latentwatch.service.store.work import QueueConfig


@dataclass(frozen=True, slots=True, kw_only=True)
class ScorerConfig:
    """Hold a scorer's settings. They are sent on standard input, because a Redis URL may hold a password."""

    redis: str
    cluster: bool
    models: str
    settings: SettingsByMonitor
    lease: float
    device: str
    worker_count: int  # The number of scorers on this machine, including this one.

    def for_monitor(self, name: str) -> Self:
        """Return the configuration in which one monitor's settings have replaced the service's."""
        return replace(self, settings=SettingsByMonitor(self.settings.of(name)))

    @property
    def queue(self) -> QueueConfig:
        """Return the settings of a work queue."""
        own = self.settings.service
        return QueueConfig(
            max_age=own.max_window_age, lease=self.lease, keep_rows=own.keep_rows, keep_for=own.keep_rows_for
        )

    @property
    def false_alarm_every(self) -> str | None:
        """Return the budget that overrides the reference's own, if there is one."""
        return self.settings.service.false_alarm_every
