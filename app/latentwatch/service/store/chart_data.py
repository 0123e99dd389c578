"""Store and read the chart data of a monitor's latest window, strongest suspect window and recent incidents."""

from collections.abc import Sequence

import msgspec

from latentwatch.core.chart_data import ChartData
from latentwatch.service.store.connection import Store, key, translate_redis_errors

INCIDENTS_WITH_CHARTS = 50  # It was chosen by hand, to bound the memory that charts take.


async def save_chart_data(
    store: Store,
    monitor: str,
    charts: Sequence[ChartData],
    *,
    first_window: int,
    latest: int | None,
    strongest: int | None,
    incidents: Sequence[int],
    still_open: Sequence[int] = (),
) -> None:
    """Store chart data, and drop the data of windows that no longer have a role.

    `latest`, `strongest` and `incidents` say which windows have each role. A `latest` of None leaves that role as it
    is. `still_open` has the windows of the open incidents, which are kept however many others have opened since.
    Nothing is stored unless `first_window` is the next window to be committed.
    """
    needed = [*still_open] if strongest is None else [*still_open, strongest]
    roles = "" if latest is None else latest, " ".join(map(str, needed)), " ".join(map(str, incidents))
    pairs = (field for chart_data in charts for field in (chart_data.window, msgspec.json.encode(chart_data)))
    await store.run("save_chart_data", monitor, "state exhibits", first_window, INCIDENTS_WITH_CHARTS, *roles, *pairs)


async def read_chart_data(store: Store, monitor: str, window: int | None = None) -> ChartData | None:
    """Return the chart data of a window, if it was kept. The default is the latest window that was drawn."""
    name = key(monitor, "exhibits")
    with translate_redis_errors():
        field = await store.redis.hget(name, "latest") if window is None else window
        stored = None if field is None else await store.redis.hget(name, field)
    return stored and msgspec.json.decode(stored, type=ChartData)
