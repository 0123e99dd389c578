"""Accept the labels of a request, under the reference that is being served."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from latentwatch.core.errors import BadInput, Conflict, Unavailable
from latentwatch.data.task import Task
from latentwatch.service.api.monitor_cache import MonitorCache
from latentwatch.service.store import Store
from latentwatch.service.store.labels import add_labels
from latentwatch.service.store.monitor import ReferenceChanged

_ATTEMPTS = 4  # Chosen by hand. The labels are read at most this often if the reference keeps changing.


async def accept_labels(
    store: Store,
    monitors: MonitorCache,
    name: str,
    read: Callable[[Task | None], np.ndarray],
    *,
    large: bool,
    key: str | None,
) -> int:
    """Store the labels that `read` returns for the monitor's task, and return their number.

    Args:
        store: The connection to Redis.
        monitors: The served monitors.
        name: The monitor's name.
        read: Returns an array of `LABEL`. If it gets no task, it raises or returns an empty one.
        large: Whether to call it in a thread.
        key: An idempotency key. A repeat under the same key stores nothing, and gets the same answer.
    """
    for _ in range(_ATTEMPTS):
        manifest = monitors.find(name).manifest
        try:
            labels = await asyncio.to_thread(read, manifest.task) if large else read(manifest.task)
            if len(labels):
                await add_labels(store, name, manifest, labels, request_key=key)
            return len(labels)
        except ReferenceChanged:
            await monitors.refresh(name)
        except (BadInput, Conflict):  # The labels may suit a new reference that this process has not seen yet.
            with suppress(Unavailable):
                await monitors.refresh(name)
            if monitors.find(name).manifest.task == manifest.task:
                raise
    raise Unavailable(f"the reference of {name!r} is being changed; retry")
