"""Find the monitors' problems, and deliver their outboxes to the receivers."""

from latentwatch.notify.notifier import Notifier
from latentwatch.notify.settings import NotifySettings

__all__ = ["Notifier", "NotifySettings"]
