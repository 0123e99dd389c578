"""Prometheus metrics, read from Redis at scrape time."""

import math
from collections.abc import Iterable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from latentwatch.api.service import UNKNOWN, Service
from latentwatch.errors import Unavailable

_SHARED = {
    "drift_score": "Evidence of drift in the latest judged window: -log10 of its p-value, without a floor.",
    "drift_threshold": "The score at which a window counts as drifted.",
    "p_value": "The p-value of the latest judged window.",
    "effect_size": "The largest change in the latest judged window, in about standard deviations.",
    "feature_drift_score": "The most changed columns of the latest judged window, in standard deviations.",
    "last_window_timestamp_seconds": "When the latest judged window closed.",
    "alarm": "1 while an incident is open.",
    "alarm_pressure_ratio": "How far evidence has added up towards an incident.",
    "state": "1 for the monitor's current state, 0 for the others.",
    "scorer_up": "1 if a scorer has recently been at work on the monitor.",
    "backlog_windows": "Closed windows that wait to be scored.",
    "pending_rows": "Rows in the open window.",
    "rows_total": "Rows accepted.",
    "windows_total": "Windows scored.",
    "incidents_total": "Incidents opened.",
    "rejected_requests_total": "Requests refused with a 4xx status.",
    "extra_column_requests_total": "Accepted requests that had columns which the reference lacks.",
    "outbox_events": "Events that wait for delivery to a receiver.",
    "deliveries_total": "Attempts to deliver an event, by outcome.",
}
_LOCAL = {
    "redis_up": "1 if Redis answered this scrape. While it is 0, the shared series are absent.",
    "reference_up": "1 if the monitor's reference could be opened.",
    "unavailable_requests_total": "Requests refused with status 503.",
}
_HELP = {name: f"{text} Shared by all replicas." for name, text in _SHARED.items()} | {
    name: f"{text} Per process." for name, text in _LOCAL.items()
}

Reading = tuple[str, float, dict[str, str]]


class _Scrape(Collector):
    def __init__(self, readings: Iterable[Reading]) -> None:
        self._readings = readings

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for name, value, labels in self._readings:
            if name not in families:
                kind = "counter" if name.endswith("_total") else "gauge"
                families[name] = Metric(f"latentwatch_{name.removesuffix('_total')}", _HELP[name], kind)
            families[name].add_sample(f"latentwatch_{name}", labels, value)
        return iter(families.values())


async def render(service: Service) -> bytes:
    try:
        readings = [*await _shared(service), ("redis_up", 1, {})]
    except Unavailable:
        readings = [("redis_up", 0, {})]  # a false 0 would read as healthy, or as a counter reset
    readings += [
        ("reference_up", name in service.monitors, {"monitor": name}) for name in (*service.monitors, *service.broken)
    ]
    readings.append(("unavailable_requests_total", service.unavailable_requests, {}))
    return generate_latest(_Scrape(readings))


async def _shared(service: Service) -> list[Reading]:
    readings: list[Reading] = [
        ("rejected_requests_total", (await service.strays.snapshot()).rejected, {"monitor": UNKNOWN})
    ]
    events = {}
    for name, served in service.monitors.items():
        now, labels = await served.store.snapshot(), {"monitor": name}
        events[name] = now.events
        values = {
            "alarm": now.alarm.incident is not None,
            "alarm_pressure_ratio": max([now.alarm.pressure, *(lean.pressure for lean in now.alarm.leans)]),
            "drift_threshold": -math.log10(served.manifest.alpha),
            "scorer_up": now.has_scorer,
            "backlog_windows": now.backlog_windows,
            "pending_rows": now.pending_rows,
            "rows_total": now.rows,
            "windows_total": now.scored,
            "incidents_total": (now.events + 1) // 2,
            "rejected_requests_total": now.rejected,
            "extra_column_requests_total": now.extra_columns,
        }
        if latest := now.latest:
            values |= {
                "drift_score": latest["score"],
                "p_value": latest["p_value"],
                "effect_size": latest["effect"],
            }
            values["last_window_timestamp_seconds"] = latest["time"]
            readings += [
                ("feature_drift_score", f["score"], labels | {"feature": f["name"]}) for f in latest["features"]
            ]
        readings += [(metric, value, labels) for metric, value in values.items()]
        states = "waiting", "ok", "alarm", "stale"
        readings += [("state", state == service.state(now), labels | {"state": state}) for state in states]
    for outbox in service.outboxes:
        tally, labels = await outbox.tally(), {"monitor": outbox.monitor, "receiver": outbox.receiver}
        readings.append(("outbox_events", max(0, events[outbox.monitor] - tally.cursor), labels))
        outcomes = "delivered", "failed", "abandoned"
        readings += [("deliveries_total", getattr(tally, o), labels | {"outcome": o}) for o in outcomes]
    return readings
