"""Queue a monitor's labels, and read the history of its measured quality."""

from hashlib import blake2b
from typing import Any

import numpy as np

from latentwatch.core.errors import BacklogFull
from latentwatch.data.manifest import Manifest
from latentwatch.service.store.connection import Store, key, translate_redis_errors
from latentwatch.service.store.monitor import KEYS_KEPT, Position, PositionMoved, ReferenceChanged

# These limits were chosen by hand.
CHUNK_ROWS = 4096  # One step of the join takes about this many labels, and as many predictions.
MOST_QUEUED = 1_000_000


async def add_labels(
    store: Store,
    monitor: str,
    manifest: Manifest,
    labels: np.ndarray,
    *,
    request_key: str | None = None,
    position: Position | None = None,
) -> None:
    """Queue all of the labels or none.

    Args:
        store: The connection to Redis.
        monitor: The monitor's name.
        manifest: The manifest under whose task the labels were read.
        labels: An array of `LABEL`. It may be empty.
        request_key: An idempotency key. A repeat under the same key stores nothing.
        position: A position that is checked and advanced in the same step.

    Raises:
        ReferenceChanged: `manifest` is not being served any more.
        PositionMoved: The stored position is not the expected one.
        BacklogFull: Too many labels are waiting for a scorer.
    """
    assert manifest.task is not None
    # Labels have their own name space, so that a sender may use one key for some rows and for their labels.
    digest = request_key and blake2b(request_key.encode(errors="surrogatepass"), digest_size=14, person=b"labels")
    arguments: list[Any] = [manifest.version, manifest.task.version, MOST_QUEUED, KEYS_KEPT]
    arguments += digest.digest() if digest else "", *(position or Position("", "", ""))
    for start in range(0, len(labels), CHUNK_ROWS):
        arguments += len(chunk := labels[start : start + CHUNK_ROWS]), chunk.tobytes()
    reply = await store.run("add_labels", monitor, "state label_queue keys", *arguments)
    if reply == b"moved":
        raise PositionMoved
    if reply == b"swapped":
        raise ReferenceChanged
    if reply == b"backlog":
        raise BacklogFull("too many labels are already waiting for a scorer")


async def read_quality_history(store: Store, monitor: str, limit: int) -> list[bytes]:
    """Return the latest points of measured quality, newest first. Each is a `MeasuredQuality` as JSON."""
    with translate_redis_errors():
        return await store.redis.lrange(key(monitor, "quality"), 0, limit - 1)
