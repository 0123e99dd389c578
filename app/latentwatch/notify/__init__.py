"""Drain the outbox to receivers."""

from latentwatch.notify.notifier import Notifier
from latentwatch.notify.settings import NotifySettings
from latentwatch.notify.webhook import Webhook

__all__ = ["Notifier", "NotifySettings", "Webhook"]
