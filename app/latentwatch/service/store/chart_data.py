"""Store and read what only the status page shows: the chart data of a few windows, and the time line's points.

The points lie in rings of fields, which are overwritten in turn and so need no trimming. One ring has the latest
windows. Each period has another, with the last window of each equal part of the period.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from latentwatch.core.chart_data import ChartData
from latentwatch.core.points import Point
from latentwatch.service.store.connection import Store, key, translate_redis_errors

Period = Literal["day", "week", "month"]
PERIOD_SECONDS: dict[Period, int] = {"day": 86_400, "week": 7 * 86_400, "month": 30 * 86_400}

# Both were chosen by hand, to bound the memory that charts take.
INCIDENTS_WITH_CHARTS = 50
POINTS_IN_RING = 240


async def save_chart_data(
    store: Store,
    monitor: str,
    charts: Sequence[tuple[ChartData, str | None]],
    *,
    first_window: int,
    strongest: int | None,
    incidents: Sequence[int],
    still_open: Sequence[int] = (),
) -> None:
    """Store the chart data of incidents and of the strongest suspect window, and drop what has lost its role.

    Each of `charts` comes with the id of the incident that it was drawn for, if any, since several may share a window.
    `strongest` and `incidents` say which windows have each role. `still_open` has the windows of the open incidents,
    which are kept however many others have opened since. Nothing is stored unless `first_window` is the next window
    to be committed.
    """
    needed = [*still_open] if strongest is None else [*still_open, strongest]
    roles = " ".join(map(str, needed)), " ".join(map(str, incidents))
    pairs = (part for one, incident in charts for part in (_field(one.window, incident), msgspec.json.encode(one)))
    await store.run("save_chart_data", monitor, "state exhibits", first_window, INCIDENTS_WITH_CHARTS, *roles, *pairs)


async def save_latest(
    store: Store, monitor: str, window: int, chart_data: ChartData | None, points: Mapping[str, Point]
) -> None:
    """Store the chart data of the latest window, and points under the fields that `point_fields` gave them."""
    pairs = (part for field, point in points.items() for part in (field, msgspec.json.encode(point)))
    encoded = msgspec.json.encode(chart_data) if chart_data else b""
    await store.run("save_latest_chart", monitor, "state exhibits", window, encoded, *pairs)


async def read_chart_data(
    store: Store, monitor: str, window: int | None = None, incident: str | None = None
) -> ChartData | None:
    """Return the chart data of a window, if it was kept. The default is the latest window.

    That which was drawn for `incident` is preferred. There is none if the window was drawn before the incident opened.
    """
    name = key(monitor, "exhibits")
    with translate_redis_errors():
        if window is not None:
            found = await store.redis.hmget(name, [_field(window, incident), _field(window, None)])
        else:
            found = await store.redis.hmget(name, [await store.redis.hget(name, "latest") or ""])
    return next((msgspec.json.decode(stored, type=ChartData) for stored in found if stored), None)


def _field(window: int, incident: str | None) -> str:
    return f"{window}:{incident}" if incident else str(window)


def point_fields(window: int, time: float) -> list[str]:
    """Return the field of a window's point in each ring."""
    places = {period: int(time * POINTS_IN_RING // seconds) for period, seconds in PERIOD_SECONDS.items()}
    return [f"{ring}:{place % POINTS_IN_RING}" for ring, place in (("window", window), *places.items())]


async def read_points(store: Store, monitor: str, period: Period | None = None) -> list[Point]:
    """Return the points of a period's ring, or those of the latest windows. Some may be older than the period."""
    fields = [f"{period or 'window'}:{place}" for place in range(POINTS_IN_RING)]
    with translate_redis_errors():
        stored = await store.redis.hmget(key(monitor, "exhibits"), fields)
    return [msgspec.json.decode(one, type=Point) for one in stored if one]
