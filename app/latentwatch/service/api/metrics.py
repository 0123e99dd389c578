"""Read the Prometheus metrics from Redis at each scrape. docs/monitoring.md lists them."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

import latentwatch
from latentwatch.core.errors import Unavailable
from latentwatch.data.manifest import Manifest
from latentwatch.service.api.service import STATES, UNKNOWN, Service
from latentwatch.service.store.deployments import is_placeholder
from latentwatch.service.store.outbox import read_delivery_stats
from latentwatch.service.store.state import MonitorState

_SHARED = {
    "alarm": "1 while an incident is open.",
    "alarm_pressure_ratio": "How far evidence has added up towards an incident.",
    "incident_feature_score": "The columns behind the open incident, in standard deviations.",
    "silenced": "1 while the monitor's pages are held back.",
    "state": "1 for the monitor's current state, 0 for the others.",
    "stale": "1 if no window has been judged lately, whatever the state.",
    "problem": "1 for each kind of problem that the monitor has.",
    "drift_score": "Evidence of drift in the latest judged window: -log10 of its p-value, without a floor.",
    "drift_threshold": "The score at which a window counts as drifted.",
    "p_value": "The p-value of the latest judged window.",
    "effect_size": "The largest change in the latest judged window, in about standard deviations.",
    "feature_drift_score": "The most changed columns of the latest judged window, in standard deviations.",
    "last_window_timestamp_seconds": "When the latest judged window closed.",
    "scorer_up": "1 if a scorer has recently been at work on the monitor.",
    "backlog_windows": "Closed windows that wait to be scored.",
    "backlog_bytes": "The size of the rows that wait to be scored.",
    "pending_rows": "Rows in the open window.",
    "kept_rows": "Scored rows that are kept for a refit.",
    "rows_total": "Rows accepted.",
    "windows_total": "Windows scored.",
    "parked_windows_total": "Windows set aside because scorers kept failing on them.",
    "incidents_total": "Incidents opened.",
    "requests_total": "Requests accepted.",
    "duplicate_requests_total": "Requests that stored nothing, since their idempotency key was known.",
    "rejected_requests_total": "Requests refused with a 4xx status, other than for their token.",
    "missing_column_requests_total": "Requests refused because they lacked a column.",
    "extra_column_requests_total": "Accepted requests that had columns which the reference lacks.",
    "reference_info": "The reference that is served.",
    "reference_change": "1 for the latest change of reference that was asked for, by its kind and state.",
    "outbox_events": "Events that wait for delivery to a receiver.",
    "delivery_attempts": "Attempts so far at the message that a receiver is owed.",
    "deliveries_total": "Messages to a receiver, and failed attempts, by outcome.",
    "receiver_up": "0 if the receiver has said that it is gone.",
    "redis_full": "1 while Redis refuses writes for lack of memory.",
}
_LOCAL = {
    "info": "The release, and the address of the status page.",
    "redis_up": "1 if Redis answered this scrape. While it is 0, the shared series are absent.",
    "reference_up": "1 if the monitor's reference in the models folder can be used.",
    "unavailable_requests_total": "Requests refused with status 503.",
    "unauthorized_requests_total": "Requests refused for their token.",
}
_HELP = {name: f"{text} Shared by all replicas." for name, text in _SHARED.items()} | {
    name: f"{text} Per replica." for name, text in _LOCAL.items()
}

_NARROW_COLUMNS = 20
_ALWAYS_SHOWN = 3
_STANDS_OUT = 4
_LABEL_LENGTH = 128

Sample = tuple[str, float, dict[str, str]]


class _Scrape(Collector):
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._samples = samples

    def collect(self) -> Iterator[Metric]:
        families = defaultdict(list)
        for name, value, labels in self._samples:
            families[name].append((labels, value))
        for name, series in families.items():
            kind = "counter" if name.endswith("_total") else "gauge"
            family = Metric(f"latentwatch_{name.removesuffix('_total')}", _HELP[name], kind)
            for labels, value in series:
                family.add_sample(f"latentwatch_{name}", labels, value)
            yield family


async def render(service: Service) -> bytes:
    try:
        samples = [*await _shared(service), ("redis_up", 1, {})]
    except Unavailable:
        samples = [("redis_up", 0, {})]  # a false 0 would read as healthy, or as a counter reset
    samples += [
        ("info", 1, {"version": latentwatch.__version__, "url": service.notifier.public_url}),
        ("unavailable_requests_total", service.counts.total("unavailable"), {}),
        ("unauthorized_requests_total", service.counts.total("unauthorized"), {}),
    ]
    return await asyncio.to_thread(generate_latest, _Scrape(samples))


async def _shared(service: Service) -> list[Sample]:
    snapshots, notifier = await service.snapshots(), service.notifier
    samples: list[Sample] = []
    for name in service.broken.keys() - snapshots.keys():
        samples.append(("reference_up", 0, {"monitor": name}))
        samples.append(("problem", 1, {"monitor": name, "kind": "broken_reference"}))
    for name, now in snapshots.items():
        if served := service.monitors.get(name):
            for metric, value, labels in _of_monitor(service, now, served.manifest):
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
    samples.append(
        ("rejected_requests_total", (await service.unknown_monitor_store.snapshot()).rejected, {"monitor": UNKNOWN})
    )
    return [*samples, ("redis_full", await service.redis_full(), {})]


def _of_monitor(service: Service, now: MonitorState, manifest: Manifest) -> Iterator[Sample]:
    values = {
        "alarm": now.alarm.incident is not None,
        "alarm_pressure_ratio": max([now.alarm.cusum_ratio, *(cusum.cusum_ratio for cusum in now.alarm.column_cusums)]),
        "silenced": now.silence_in_force is not None,
        "stale": service.is_stale(now),
        "drift_threshold": -math.log10(manifest.alpha),
        "reference_up": not now.reference_error,
        "scorer_up": now.has_scorer,
        "backlog_windows": now.backlog_windows,
        "backlog_bytes": now.backlog_bytes,
        "pending_rows": now.pending_rows,
        "kept_rows": now.kept_rows,
        "rows_total": now.rows,
        "windows_total": now.scored,
        "parked_windows_total": now.parked,
        "incidents_total": now.incidents,
        "requests_total": now.requests,
        "duplicate_requests_total": now.duplicates,
        "rejected_requests_total": now.rejected,
        "missing_column_requests_total": now.missing_column,
        "extra_column_requests_total": now.extra_columns,
    }
    if latest := now.latest:
        values |= {"drift_score": latest["score"], "p_value": latest["p_value"], "effect_size": latest["effect"]}
        values["last_window_timestamp_seconds"] = latest["time"]
        scores = [(feature["name"], feature["score"]) for feature in latest["features"]]
        if manifest.schema.width > _NARROW_COLUMNS and not manifest.schema.image:
            # Among many healthy columns the top ones are others in every window, and each would be a new series.
            scores = [pair for rank, pair in enumerate(scores) if rank < _ALWAYS_SHOWN or pair[1] >= _STANDS_OUT]
        yield from _by_feature("feature_drift_score", scores)
    yield from ((metric, value, {}) for metric, value in values.items())
    if incident := now.alarm.incident:
        yield from _by_feature("incident_feature_score", [(one.name, one.score) for one in incident.features])
    state = service.state(now)
    yield from (("state", one == state, {"state": one}) for one in STATES)
    yield from (("problem", 1, {"kind": kind}) for kind in now.problems)
    if not is_placeholder(manifest.version):
        yield "reference_info", 1, {"version": manifest.version, "detector": manifest.detector, "flow": manifest.flow}
    if now.change:
        yield "reference_change", 1, {"kind": now.change.kind, "state": now.change.state}


def _by_feature(metric: str, ranked: list[tuple[str, float]]) -> list[Sample]:
    """Return one sample for each name. If two are the same once cut, keep the first, or the scrape would fail."""
    scores = {name[:_LABEL_LENGTH]: score for name, score in reversed(ranked)}
    return [(metric, score, {"feature": name}) for name, score in scores.items()]
