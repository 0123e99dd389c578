"""A monitor's exhibits: of its latest window, of the evidence that is adding up, and of its recent incidents."""

from collections.abc import Sequence

import msgspec

from latentwatch.exhibits import Exhibit
from latentwatch.store.connection import Store, key, reaching_redis

INCIDENTS_ILLUSTRATED = 50


async def keep_exhibits(
    store: Store,
    monitor: str,
    exhibits: Sequence[Exhibit],
    *,
    first_window: int,
    latest: int | None,
    strongest: int | None,
    incidents: Sequence[int],
) -> None:
    """The last three say which window has each role. `latest` may be None to leave it as it is."""
    roles = "" if latest is None else latest, "" if strongest is None else strongest, " ".join(map(str, incidents))
    pairs = (field for exhibit in exhibits for field in (exhibit.window, msgspec.json.encode(exhibit)))
    await store.run("keep_exhibits", monitor, "state exhibits", first_window, INCIDENTS_ILLUSTRATED, *roles, *pairs)


async def read_exhibit(store: Store, monitor: str, window: int | None = None) -> Exhibit | None:
    """Of that window if it was kept; by default, the latest."""
    name = key(monitor, "exhibits")
    with reaching_redis():
        field = await store.redis.hget(name, "latest") if window is None else window
        stored = None if field is None else await store.redis.hget(name, field)
    return stored and msgspec.json.decode(stored, type=Exhibit)
