"""Read the Prometheus metrics from Redis at each scrape. docs/monitoring.md lists them.

The limits on the series for columns were chosen by hand. They trade detail against the number of series.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

import latentwatch
from latentwatch.alarms.silences import incident_columns
from latentwatch.core.errors import Unavailable
from latentwatch.core.findings import Severity
from latentwatch.core.wording import shorten
from latentwatch.service.api import quality
from latentwatch.service.api.service import UNKNOWN, Service
from latentwatch.service.status import Health, MonitorStatus
from latentwatch.service.store.deployments import is_placeholder
from latentwatch.service.store.outbox import read_delivery_stats
from latentwatch.service.store.state import MonitorState

_SHARED = {
    "alarm": "This is 1 while any incident is open.",
    "open_incidents": "The number of open incidents, by severity.",
    "incident_info": "The labels describe one open incident. The series ends when the incident resolves.",
    "incident_silenced": "This is 1 while a silence of the monitor, or of its columns, holds an open incident back.",
    "incident_opened_timestamp_seconds": "The time at which an open incident opened.",
    "alarm_pressure_ratio": "The evidence of drift so far, as a share of what opens an incident.",
    "incident_feature_score": "The change in each column that caused an open incident, in standard deviations.",
    "silenced": "This is 1 while the whole monitor is silenced.",
    "silenced_columns": "The number of columns that are silenced.",
    "state": "This is 1 for the monitor's current state, and 0 for the others.",
    "stale": "This is 1 if no window has been judged recently, whatever the state is.",
    "problem": "This is 1 for each kind of problem that the monitor has.",
    "drift_score": "The evidence of drift in the latest judged window: -log10 of its p-value, with no upper limit.",
    "drift_threshold": "The score at which a window counts as drifted.",
    "p_value": "The p-value of the latest judged window.",
    "effect_size": "The largest change in the latest judged window, roughly in standard deviations.",
    "feature_drift_score": "The most changed columns of the latest judged window, in standard deviations.",
    "last_window_timestamp_seconds": "The time at which the latest judged window closed.",
    "scorer_up": "This is 1 if a scorer has recently worked on the monitor.",
    "backlog_windows": "The number of closed windows that are waiting to be scored.",
    "backlog_bytes": "The size of the rows that are waiting to be scored.",
    "pending_rows": "The number of rows in the open window.",
    "kept_rows": "The number of scored rows that are kept for a refit.",
    "rows_total": "The number of rows that were accepted.",
    "windows_total": "The number of windows that were scored.",
    "parked_windows_total": "The number of windows that were skipped because scorers kept failing on them.",
    "incidents_total": "The number of incidents that were opened.",
    "requests_total": "The number of requests that were accepted.",
    "duplicate_requests_total": "The number of requests that stored nothing because their idempotency key was known.",
    "rejected_requests_total": "The number of requests refused with a 4xx status, except those refused for a token.",
    "missing_column_requests_total": "The number of requests that were refused because they lacked a column.",
    "extra_column_requests_total": "The number of accepted requests with columns that the reference does not have.",
    "source_lag_messages": "The number of offsets in a source's topic that are not stored yet.",
    "source_messages_total": "The number of messages that a source has read, including those that it skipped.",
    "source_skipped_messages_total": "The number of messages that a source skipped because they could not be used.",
    "source_expired_messages_total": "The number of offsets that Kafka deleted before the source had read them.",
    "reference_info": "The labels describe the reference that is served.",
    "reference_change": "The labels give the kind and the state of the latest requested change of reference.",
    "outbox_events": "The number of events that are waiting for delivery to a receiver.",
    "delivery_attempts": "The number of attempts so far to deliver a receiver's oldest waiting message.",
    "deliveries_total": "The number of messages to a receiver, and of failed attempts, by outcome.",
    "receiver_up": "This is 0 if the receiver has answered that it no longer exists.",
    "redis_full": "This is 1 while Redis refuses writes for lack of memory.",
    **quality.METRICS,
}
_LOCAL = {
    "info": "The labels give the release and the address of the status page.",
    "redis_up": "This is 1 if Redis answered this scrape. While it is 0, the shared series are absent.",
    "reference_up": "This is 1 if the monitor's reference in the models folder can be used.",
    "unavailable_requests_total": "The number of requests that were refused with status 503.",
    "unauthorized_requests_total": "The number of requests that were refused because of their token.",
}
_HELP = {name: f"{text} All replicas report the same value." for name, text in _SHARED.items()}
_HELP |= {name: f"{text} Each replica reports its own value." for name, text in _LOCAL.items()}
_STATUS_FIELDS = [
    name for name in _SHARED if name in MonitorStatus.__struct_fields__ and name not in ("state", "quality")
]

_NARROW_COLUMNS = 20  # A monitor with more columns reports only its top ones, and those that stand out.
_ALWAYS_SHOWN = 3
_STANDS_OUT = 4  # In standard deviations.
_LABEL_LENGTH = 128
_SUMMARY_LENGTH = 256

Sample = tuple[str, float, dict[str, str]]


class _Scrape(Collector):
    """A collector of samples that have already been read."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._samples = samples

    def collect(self) -> Iterator[Metric]:
        series_by_name = defaultdict(list)
        for name, value, labels in self._samples:
            series_by_name[name].append((labels, value))
        for name, series in series_by_name.items():
            kind = "counter" if name.endswith("_total") else "gauge"
            metric = Metric(f"latentwatch_{name.removesuffix('_total')}", _HELP[name], kind)
            for labels, value in series:
                metric.add_sample(f"latentwatch_{name}", labels, value)
            yield metric


async def render(service: Service) -> bytes:
    """Return all metrics in Prometheus's text format."""
    try:
        samples = [*await _shared(service), ("redis_up", 1, {})]
    except Unavailable:
        samples = [("redis_up", 0, {})]  # A 0 in the other series would look healthy, or like a counter reset.
    samples += [
        ("info", 1, {"version": latentwatch.__version__, "url": service.notifier.public_url}),
        ("unavailable_requests_total", service.counters.total("unavailable"), {}),
        ("unauthorized_requests_total", service.counters.total("unauthorized"), {}),
    ]
    return await asyncio.to_thread(generate_latest, _Scrape(samples))


async def _shared(service: Service) -> list[Sample]:
    snapshots, notifier = await service.snapshots(), service.notifier
    samples: list[Sample] = []
    for name in service.monitor_cache.broken.keys() - snapshots.keys():
        samples.append(("reference_up", 0, {"monitor": name}))
        samples.append(("problem", 1, {"monitor": name, "kind": "broken_reference"}))
    for name, snapshot in snapshots.items():
        for metric, value, labels in _of_monitor(service, name, snapshot):
            samples.append((metric, value, {"monitor": name, **labels}))

    outboxes = [outbox for name in snapshots for outbox in notifier.outboxes(name)]
    for outbox, stats in zip(outboxes, await read_delivery_stats(service.store, outboxes), strict=True):
        labels = {"monitor": outbox.monitor, "receiver": outbox.receiver}
        samples.append(("outbox_events", max(0, snapshots[outbox.monitor].events - stats.handled), labels))
        samples.append(("delivery_attempts", stats.attempts, labels))
        for outcome in "delivered", "failed", "abandoned", "silenced":
            samples.append(("deliveries_total", getattr(stats, outcome), labels | {"outcome": outcome}))
    disabled = await notifier.disabled()
    samples += [("receiver_up", one.name not in disabled, {"receiver": one.name}) for one in notifier.receivers]
    unknown = await service.unknown_monitor_store.snapshot()
    samples.append(("rejected_requests_total", unknown.rejected, {"monitor": UNKNOWN}))
    return [*samples, ("redis_full", await service.redis_full(), {})]


def _of_monitor(service: Service, name: str, snapshot: MonitorState) -> Iterator[Sample]:
    """Yield one monitor's samples. They come from its status, except the few figures that a status lacks."""
    status, schema = service.describe(name, snapshot), service.find(name).manifest.schema
    values = {field: getattr(status, field) for field in _STATUS_FIELDS} | {
        "alarm": status.incident is not None,
        "alarm_pressure_ratio": max(
            [snapshot.alarm.cusum_ratio, *(cusum.cusum_ratio for cusum in snapshot.alarm.column_cusums)]
        ),
        "silenced": status.silence is not None,
        "silenced_columns": len(status.column_silences),
        "drift_threshold": -math.log10(status.alpha),
        "reference_up": not status.reference_error,
        "scorer_up": snapshot.has_scorer,
        "backlog_bytes": snapshot.backlog_bytes,
        "incidents_total": snapshot.incidents,
        "requests_total": snapshot.requests,
        "missing_column_requests_total": snapshot.missing_column,
        "extra_column_requests_total": snapshot.extra_columns,
    }
    if latest := status.latest:
        values |= {"drift_score": latest["score"], "p_value": latest["p_value"], "effect_size": latest["effect"]}
        values["last_window_timestamp_seconds"] = latest["time"]
        scores = [(feature["name"], feature["score"]) for feature in latest["features"]]
        if schema.width > _NARROW_COLUMNS and not schema.image:
            # Among many healthy columns, the top ones differ in every window, and each would be a new series.
            scores = [pair for rank, pair in enumerate(scores) if rank < _ALWAYS_SHOWN or pair[1] >= _STANDS_OUT]
        yield from _by_feature("feature_drift_score", scores)
    yield from ((metric, value, {}) for metric, value in values.items())
    for severity in get_args(Severity):
        incidents = [incident for incident in status.incidents if incident.severity == severity]
        yield "open_incidents", len(incidents), {"severity": severity}
        scores = [(feature.name, feature.score) for incident in incidents for feature in incident.features]
        yield from _by_feature("incident_feature_score", scores, severity=severity)
    yield from _of_incidents(status)
    yield from quality.samples(status.labels, status.quality)
    yield from _of_sources(snapshot)
    yield from (("state", one is status.state, {"state": one.value}) for one in Health)
    yield from (("problem", 1, {"kind": problem.kind}) for problem in status.problems)
    if not is_placeholder(status.reference):
        yield "reference_info", 1, {"version": status.reference, "detector": status.detector, "flow": status.flow}
    if change := status.change:
        yield "reference_change", 1, {"kind": change["kind"], "state": change["state"]}


def _of_incidents(status: MonitorStatus) -> Iterator[Sample]:
    """Yield three samples for each open incident. The alarm rule limits their number, and their labels never change."""
    for incident in status.incidents:
        identity = {"incident": incident.id, "severity": incident.severity, "kind": incident.kind}
        words = {
            "column": next(iter(incident_columns(incident)), "")[:_LABEL_LENGTH],
            "slice": ", ".join(f"{name} = {value}" for name, value in (incident.slice or {}).items())[:_LABEL_LENGTH],
            "summary": shorten(incident.summary, _SUMMARY_LENGTH),
        }
        yield "incident_info", 1, identity | words
        yield "incident_silenced", incident.id in status.silenced_incidents, identity
        if incident.opened_at is not None:
            yield "incident_opened_timestamp_seconds", incident.opened_at, identity


def _of_sources(snapshot: MonitorState) -> Iterator[Sample]:
    for name, report in snapshot.source_reports.items():
        if report.lag is not None:
            yield "source_lag_messages", report.lag, {"source": name}
        yield "source_messages_total", report.messages, {"source": name}
        yield "source_skipped_messages_total", report.skipped, {"source": name}
        yield "source_expired_messages_total", report.expired, {"source": name}


def _by_feature(metric: str, ranked: list[tuple[str, float]], **labels: str) -> list[Sample]:
    """Return one sample for each column. If two shortened names are equal, keep the first, or the scrape fails."""
    scores = {name[:_LABEL_LENGTH]: score for name, score in reversed(ranked)}
    return [(metric, score, {"feature": name, **labels}) for name, score in scores.items()]
