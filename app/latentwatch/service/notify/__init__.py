"""Find the monitors' problems, and deliver their outboxes to the receivers."""

from latentwatch.service.notify.notifier import Notifier
from latentwatch.service.notify.settings import NotifySettings

__all__ = ["Notifier", "NotifySettings"]
