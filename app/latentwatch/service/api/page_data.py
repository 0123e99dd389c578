"""Read from the service what the status page shows. `ui/presenter.py` puts it into words.

The numbers of windows and incidents below were chosen by hand, to keep a page quick to load and to read.
"""

import msgspec

from latentwatch.alarms import Incident
from latentwatch.core.errors import RedisRefusal, Unavailable
from latentwatch.service.api.service import Service
from latentwatch.service.store.chart_data import read_chart_data
from latentwatch.service.store.monitor import HISTORY_INCIDENTS
from latentwatch.service.store.outbox import read_delivery_stats
from latentwatch.service.ui import presenter
from latentwatch.service.ui.model import IncidentPanel, MonitorView, Point

_WINDOWS_SHOWN = 500
_WINDOWS_BEFORE_INCIDENT = 100
_INCIDENTS_SHOWN = 20


async def service_warnings(service: Service) -> list[str]:
    """Return the warnings that apply to every monitor, and that no monitor's status shows."""
    try:
        return [presenter.refusal_warning("Redis is full")] if await service.redis_full() else []
    except RedisRefusal as error:
        return [presenter.refusal_warning(str(error))]
    except Unavailable:  # In a cluster, the node that was asked may be the only one that is down.
        return []


async def describe_monitor(service: Service, name: str, incident_id: str | None, *, latest: bool) -> MonitorView:
    """Return the view of a monitor.

    Args:
        service: The service that serves the monitor.
        name: The monitor's name.
        incident_id: The incident to show. The default is all open ones or, if there are none, the latest window.
        latest: Whether to show the latest window even if an incident is open.
    """
    status, handle, notifier = await service.status(name), service.find(name), service.notifier
    warnings = [*await service_warnings(service), *presenter.status_warnings(status)]
    outboxes, disabled = notifier.outboxes(name), await notifier.disabled()
    for outbox, stats in zip(outboxes, await read_delivery_stats(service.store, outboxes), strict=True):
        warnings += presenter.delivery_warnings(outbox.receiver, stats.attempts, is_gone=outbox.receiver in disabled)

    # Leave out what has happened since the status was read, so that the parts of the page agree.
    stored = await handle.store.incidents(HISTORY_INCIDENTS if incident_id else _INCIDENTS_SHOWN)
    history: dict[str, Incident] = {one.id: one for one in status.incidents}
    for text in stored:
        if (one := msgspec.json.decode(text, type=Incident)).opened_window < status.windows_total:
            history.setdefault(one.id, one)
    incidents, chosen = list(history.values())[:_INCIDENTS_SHOWN], history.get(incident_id or "")
    if incident_id and chosen is None:
        warnings.append(presenter.INCIDENT_IS_GONE)
    shown = [chosen] if chosen else [] if latest else status.incidents
    panels = [IncidentPanel(one, await read_chart_data(service.store, name, one.unusual_window)) for one in shown]
    # Until a window has been judged, the latest chart data belongs to an earlier reference.
    if not panels and status.latest and (chart_data := await read_chart_data(service.store, name)):
        panels = [IncidentPanel(None, chart_data)]

    skip = 0
    if chosen and not chosen.is_open:
        skip = max(0, status.windows_total - chosen.began_window + _WINDOWS_BEFORE_INCIDENT - _WINDOWS_SHOWN)
    verdicts = await handle.store.windows(_WINDOWS_SHOWN, skip)
    return MonitorView(
        name=name,
        state=status.state,
        headline=presenter.monitor_headline(status),
        figures=presenter.key_figures(status),
        manifest=None if handle.learning else handle.manifest,
        points=[msgspec.json.decode(text, type=Point) for text in reversed(verdicts)],
        incidents=incidents if chosen is None or chosen in incidents else [*incidents, chosen],
        panels=panels,
        warnings=warnings,
        silence=status.silence,
        service_url=notifier.public_url,
    )
