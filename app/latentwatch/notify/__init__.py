"""Drain the outbox to receivers."""

from latentwatch.notify.notifier import Notifier
from latentwatch.notify.settings import NotifySettings

__all__ = ["Notifier", "NotifySettings"]
