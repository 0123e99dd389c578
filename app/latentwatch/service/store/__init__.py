"""Keep the service's state in Redis. A monitor's keys share one hash tag, and each change is one Lua script."""

from latentwatch.service.store.connection import Store
from latentwatch.service.store.monitor import MonitorStore
from latentwatch.service.store.outbox import Outbox

__all__ = ["MonitorStore", "Outbox", "Store"]
