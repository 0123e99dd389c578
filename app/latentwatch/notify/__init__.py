"""Drain the outbox to receivers."""

from latentwatch.notify.webhook import Webhook

__all__ = ["Webhook"]
