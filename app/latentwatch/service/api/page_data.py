"""Read from the service what the status page shows. `ui/presenter.py` puts it into words."""

import time
from dataclasses import dataclass

import msgspec

from latentwatch.alarms import Incident
from latentwatch.core.errors import RedisRefusal, Unavailable
from latentwatch.core.labels import MeasuredQuality
from latentwatch.core.points import Point
from latentwatch.service.api.service import Service
from latentwatch.service.status import MonitorStatus
from latentwatch.service.store import MonitorStore
from latentwatch.service.store.chart_data import PERIOD_SECONDS, POINTS_IN_RING, Period, read_chart_data, read_points
from latentwatch.service.store.labels import read_quality_history
from latentwatch.service.store.monitor import HISTORY_INCIDENTS, HISTORY_WINDOWS
from latentwatch.service.store.outbox import read_delivery_stats
from latentwatch.service.ui import presenter
from latentwatch.service.ui.model import IncidentPanel, MonitorView, Paged
from latentwatch.service.ui.quality import QualityView
from latentwatch.service.ui.timeline import Timeline

# These were chosen by hand, to keep a page quick to load and to read.
_INCIDENTS_ON_A_PAGE = 20
_WINDOWS_BEFORE_INCIDENT = 60
_MEASUREMENTS = 2000
_SLACK = 32  # This many windows may be judged while the page is being read.


@dataclass(frozen=True, slots=True, kw_only=True)
class Choice:
    """What the page's address asks to see of a monitor.

    Attributes:
        incident: The id of the incident to show in full. The default is the most severe open one.
        period: The time line's period, which ends at present. The default is a number of windows.
        before: The number of the window before which those windows end. The default is the latest windows.
        page: The page of the list of incidents.
    """

    incident: str | None = None
    period: Period | None = None
    before: int | None = None
    page: int = 1


async def service_warnings(service: Service) -> list[str]:
    """Return the warnings that apply to every monitor, and that no monitor's status shows."""
    try:
        return [presenter.refusal_warning("Redis is full")] if await service.redis_full() else []
    except RedisRefusal as error:
        return [presenter.refusal_warning(str(error))]
    except Unavailable:  # In a cluster, the node that was asked may be the only one that is down.
        return []


async def describe_monitor(service: Service, name: str, choice: Choice) -> MonitorView:
    """Return the view of a monitor."""
    status, handle = await service.status(name), service.find(name)
    warnings, incidents = await _warnings(service, status), await _incidents(handle.store, status)
    chosen = next((one for one in incidents if one.id == choice.incident), None)
    if choice.incident and chosen is None:
        warnings.append(presenter.INCIDENT_IS_GONE)
    shown = [chosen] if chosen and not chosen.is_open else status.incidents
    charts = [await read_chart_data(service.store, name, one.unusual_window, one.id) for one in shown]
    panels = [IncidentPanel(one, own, one is (chosen or shown[0])) for one, own in zip(shown, charts, strict=True)]
    earlier = [point for one in shown for point in await _history(handle.store, status, one.began_window, 1)]
    return MonitorView(
        name=name,
        state=presenter.state_of(status),
        headline=presenter.monitor_headline(status),
        figures=presenter.key_figures(status),
        manifest=None if handle.learning else handle.manifest,
        timeline=None if handle.learning else await _timeline(service, status, incidents, chosen, choice),
        panels=panels,
        # Until a window has been judged, the latest chart data belongs to an earlier reference.
        latest=await read_chart_data(service.store, name) if status.latest else None,
        quality=await _quality(service, status),
        unit=presenter.unit_of(status),
        history=[Paged.of(incidents, choice.page, _INCIDENTS_ON_A_PAGE)] if incidents else [],
        closed_at={point.window: point.time for point in earlier},
        warnings=warnings,
        status=status,
        service_url=service.notifier.public_url,
    )


async def _quality(service: Service, status: MonitorStatus) -> QualityView | None:
    if (quality := status.quality) is None:
        return None
    stored = await read_quality_history(service.store, status.name, _MEASUREMENTS) if quality.measured else []
    return QualityView(
        reference=quality.reference,
        estimated=quality.estimated,
        measured=quality.measured,
        history=[msgspec.json.decode(one, type=MeasuredQuality) for one in stored],
        labels=status.labels,
    )


async def _warnings(service: Service, status: MonitorStatus) -> list[str]:
    warnings = [*await service_warnings(service), *presenter.status_warnings(status)]
    outboxes, disabled = service.notifier.outboxes(status.name), await service.notifier.disabled()
    for outbox, stats in zip(outboxes, await read_delivery_stats(service.store, outboxes), strict=True):
        warnings += presenter.delivery_warnings(outbox.receiver, stats.attempts, is_gone=outbox.receiver in disabled)
    return warnings


async def _incidents(store: MonitorStore, status: MonitorStatus) -> list[Incident]:
    """Return the open incidents, and then the others from the newest on.

    What has happened since the status was read is left out, so that the parts of the page agree.
    """
    found: dict[str, Incident] = {one.id: one for one in status.incidents}
    for text in await store.incidents(HISTORY_INCIDENTS):
        if (one := msgspec.json.decode(text, type=Incident)).opened_window < status.windows_total:
            found.setdefault(one.id, one)
    return list(found.values())


async def _timeline(
    service: Service, status: MonitorStatus, incidents: list[Incident], chosen: Incident | None, choice: Choice
) -> Timeline | None:
    handle, total = service.find(status.name), status.windows_total
    stop = total if choice.period else choice.before or total
    if chosen and not chosen.is_open and not choice.period and not choice.before:
        stop = chosen.began_window - _WINDOWS_BEFORE_INCIDENT + POINTS_IN_RING
    stop = min(total, max(stop, POINTS_IN_RING, total - HISTORY_WINDOWS + POINTS_IN_RING))
    history = await _history(handle.store, status, stop, POINTS_IN_RING)
    measured = await read_points(service.store, status.name, choice.period)
    by_window = {point.window: point for point in (*history, *measured) if point.status == "judged"}
    points = [by_window[window] for window in sorted(by_window) if window < stop]
    if not points:
        return None
    if choice.period:
        start = (now := time.time()) - PERIOD_SECONDS[choice.period]
        points = [point for point in points if (point.time or 0) > start]
        return Timeline(handle.manifest, points, incidents, start, now, by_time=True)
    points = [point for point in points if point.window >= stop - POINTS_IN_RING]
    return Timeline(handle.manifest, points, incidents, max(0, stop - POINTS_IN_RING), stop) if points else None


async def _history(store: MonitorStore, status: MonitorStatus, stop: int, count: int) -> list[Point]:
    """Return those that are kept of the `count` windows before the window `stop`, newest first."""
    stored = await store.windows(count + _SLACK, status.windows_total - stop)
    points = (msgspec.json.decode(text, type=Point) for text in stored)
    return [point for point in points if stop - count <= point.window < stop]
