"""Gather from the service what the status page shows."""

import shlex
from collections.abc import Iterator
from typing import Any

import msgspec

from latentwatch.alarms import Incident
from latentwatch.core.errors import RedisRefusal, Unavailable
from latentwatch.service.api.service import Service
from latentwatch.service.store.chart_data import read_chart_data
from latentwatch.service.store.monitor import HISTORY_INCIDENTS
from latentwatch.service.store.outbox import read_delivery_stats
from latentwatch.service.ui import IncidentPanel, MonitorView, Point
from latentwatch.service.ui.words import ago, plural, sentence

_WINDOWS_SHOWN = 500
_WINDOWS_BEFORE = 100  # an old incident
_INCIDENTS_SHOWN = 20
_FAILING_ATTEMPTS = 3
_QUIET = "No window has been judged lately, so it cannot tell. Is the traffic still being sent?"

_decode_point, _decode_incident = msgspec.json.Decoder(Point).decode, msgspec.json.Decoder(Incident).decode


async def describe_fleet(service: Service) -> list[dict[str, Any]]:
    served = [status | {"headline": _story(status)} for status in await service.statuses()]
    return served + [
        {"name": name, "state": "broken", "headline": sentence(why)} for name, why in service.broken.items()
    ]


async def service_warnings(service: Service) -> list[str]:
    """Return the warnings that hold for every monitor, and show in no monitor's state."""
    try:
        cause = "Redis is full" if await service.redis_full() else None
    except RedisRefusal as error:
        cause = str(error)
    except Unavailable:  # in a cluster, the node that is asked may be the only one that is down
        cause = None
    return [f"{sentence(cause)} Rows are refused, so these results may be out of date."] if cause else []


async def describe_monitor(service: Service, name: str, incident_id: str | None, *, latest: bool) -> MonitorView:
    """Describe the incident that is asked for, or else the open one, or else the latest window."""
    status, served = await service.status(name), service.find(name)
    warnings = [*await service_warnings(service), *_warnings(status), *await _delivery_warnings(service, name)]
    stored = _as_of(status, await served.store.incidents(HISTORY_INCIDENTS if incident_id else _INCIDENTS_SHOWN))
    incidents, incident = stored[:_INCIDENTS_SHOWN], next((one for one in stored if one.id == incident_id), None)
    if incident_id and incident is None:
        warnings.append("That incident is no longer kept. This is the monitor as it is now.")
    if incident is None and not latest:
        incident = next((one for one in incidents if one.is_open), None)
    chart_data = None
    if incident or status["latest"]:  # until then, the latest one is of an earlier reference
        chart_data = await read_chart_data(service.store, name, incident.unusual_window if incident else None)

    skip = 0
    if incident and not incident.is_open:
        skip = max(0, status["windows_total"] - incident.began_window + _WINDOWS_BEFORE - _WINDOWS_SHOWN)
    history = await served.store.windows(_WINDOWS_SHOWN, skip)

    newest, url = status["latest"], service.notifier.public_url
    figures = [
        ("Score", f"{newest['score']:.1f}" if newest else "–"),
        ("Latest window", ago(newest["time"]) if newest else "–"),
        ("Rows", f"{status['rows_total']:,}"),
        ("Backlog", f"{status['backlog_windows']:,}"),
    ]
    return MonitorView(
        name=name,
        state=status["state"],
        headline="" if status["state"] in ("alarm", "degraded") else _story(status),
        figures=figures,
        manifest=None if served.learning else served.manifest,
        points=[_decode_point(one) for one in reversed(history)],
        incidents=incidents if incident is None or incident in incidents else [*incidents, incident],
        panels=[IncidentPanel(incident, chart_data)] if incident or chart_data else [],
        warnings=warnings,
        silence=status["silence"],
        command_options=f"--url {shlex.quote(url)}",
    )


def _as_of(status: dict[str, Any], stored: list[bytes]) -> list[Incident]:
    """Return the incidents, newest first, as they stood when the status was read, so that the page is consistent."""
    current = [msgspec.convert(status["incident"], Incident)] if status["incident"] else []
    before = current[0].opened_window if current else status["windows_total"]
    return current + [one for one in map(_decode_incident, stored) if one.opened_window < before]


def _story(status: dict[str, Any]) -> str:
    match status["state"]:
        case "alarm":
            return str(status["incident"]["summary"])
        case "degraded":
            return " ".join(sentence(problem["message"]) for problem in status["problems"])
        case "learning":
            return "Learning its reference: {rows:,} of {needed:,} rows.".format(**status["learning"])
        case "waiting":
            return f"No window has been judged yet. It has had {plural(status['rows_total'], 'row')}."
        case "stale":
            return _QUIET
    if status["latest"]["drift"]:
        return "The latest window drifted, which alone is no incident."
    return "Traffic looks like the reference."


def _warnings(status: dict[str, Any]) -> Iterator[str]:
    """Describe what the state leaves out, since it names only the most urgent thing."""
    yield from (sentence(problem["message"]) for problem in status["problems"])
    if status["stale"] and status["state"] != "stale":
        yield _QUIET
    if (change := status["change"]) and change["kind"] != "learn":
        if change["state"] in ("waiting", "running"):
            progress = " It has {rows:,} of {needed:,} rows.".format(**change) if "needed" in change else ""
            yield f"A {change['kind']} is {change['state']}.{progress}"
        elif change["state"] == "failed":
            yield sentence(f"a {change['kind']} failed {ago(change['time'])}: {change['error']}")


async def _delivery_warnings(service: Service, name: str) -> list[str]:
    notifier = service.notifier
    outboxes, disabled = notifier.outboxes(name), await notifier.disabled()
    warnings = []
    for outbox, stats in zip(outboxes, await read_delivery_stats(service.store, outboxes), strict=True):
        if outbox.receiver in disabled:
            warnings.append(f"The receiver {outbox.receiver} says that it is gone, and gets nothing until a restart.")
        elif stats.attempts > _FAILING_ATTEMPTS:
            warnings.append(f"A message to the receiver {outbox.receiver} keeps failing. It is being retried.")
    return warnings
