"""What the status page shows, gathered from the service."""

import shlex
from typing import Any

import msgspec

from latentwatch.alarms import Incident
from latentwatch.api.service import Service
from latentwatch.store.exhibits import read_exhibit
from latentwatch.store.monitor import HISTORY_INCIDENTS
from latentwatch.store.outbox import read_tallies
from latentwatch.views import Case, MonitorView, Point
from latentwatch.views.words import ago, plural

_WINDOWS_SHOWN = 500
_WINDOWS_BEFORE = 100  # an old incident
_INCIDENTS_SHOWN = 20
_FAILING_ATTEMPTS = 3

_decode_point, _decode_incident = msgspec.json.Decoder(Point).decode, msgspec.json.Decoder(Incident).decode


async def describe_fleet(service: Service) -> list[dict[str, Any]]:
    served = [status | {"headline": _story(status)} for status in await service.statuses()]
    return served + [{"name": name, "state": "broken", "headline": why} for name, why in service.broken.items()]


async def describe_monitor(service: Service, name: str, incident_id: str | None, *, latest: bool) -> MonitorView:
    """It shows the incident that is asked for, or the open one, or else the latest window."""
    served, store = service.find(name), service.notifier.store
    status, warnings = await service.status(name), await _delivery_warnings(service, name)
    incidents = list(map(_decode_incident, await served.store.incidents(_INCIDENTS_SHOWN)))
    incident = None if latest else next((one for one in incidents if one.is_open), None)
    if incident_id is not None:
        stored = map(_decode_incident, await served.store.incidents(HISTORY_INCIDENTS))
        if (incident := next((one for one in stored if one.id == incident_id), None)) is None:
            warnings.append("That incident is no longer kept. This is the monitor as it is now.")
    exhibit = await read_exhibit(store, name, incident.unusual_window if incident else None)

    skip = 0
    if incident and not incident.is_open:
        skip = max(0, status["windows_total"] - incident.began_window + _WINDOWS_BEFORE - _WINDOWS_SHOWN)
    history = (await served.store.windows(skip + _WINDOWS_SHOWN))[skip:]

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
        manifest=None if status["state"] == "learning" else served.manifest,
        points=[_decode_point(one) for one in reversed(history)],
        incidents=incidents if incident is None or incident in incidents else [*incidents, incident],
        cases=[Case(incident, exhibit)] if incident or exhibit else [],
        warnings=[*(problem["message"] for problem in status.get("problems", ())), *warnings],
        silence=status.get("silence"),
        command_options=f"--url {shlex.quote(url)}",
    )


def _story(status: dict[str, Any]) -> str:
    match status["state"]:
        case "alarm":
            return str(status["incident"]["summary"])
        case "degraded":
            return " ".join(problem["message"] for problem in status["problems"])
        case "learning":
            return "Learning its reference: {rows:,} of {needed:,} rows.".format(**status["learning"])
        case "waiting":
            return f"No window has been judged yet. It has had {plural(status['rows_total'], 'row')}."
        case "stale":
            return "No window has been judged lately, so it cannot tell. Is the traffic still being sent?"
    if status["latest"]["drift"]:
        return "The latest window drifted, which alone is no incident."
    return "Traffic looks like the reference."


async def _delivery_warnings(service: Service, name: str) -> list[str]:
    notifier = service.notifier
    outboxes, disabled = notifier.outboxes(name), await notifier.disabled()
    warnings = []
    for outbox, tally in zip(outboxes, await read_tallies(notifier.store, outboxes), strict=True):
        if outbox.receiver in disabled:
            warnings.append(f"The receiver {outbox.receiver} says that it is gone, and gets nothing until a restart.")
        elif tally.attempts > _FAILING_ATTEMPTS:
            warnings.append(f"A message to the receiver {outbox.receiver} keeps failing. It is being retried.")
    return warnings
