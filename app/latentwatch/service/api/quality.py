"""Report a monitor's labels and its model's quality, for the status and for the metrics."""

from collections.abc import Iterator
from dataclasses import asdict

import msgspec

from latentwatch.core.labels import LabelStatus, QualityStatus
from latentwatch.core.quality import Performance
from latentwatch.data.manifest import Manifest
from latentwatch.service.store.state import MonitorState

METRICS = {
    "quality": "A metric of the model: in the reference, as estimated in the latest window, or as measured on labels.",
    "quality_low": "The lower end of the 90% interval of an estimated or measured metric.",
    "quality_high": "The upper end of the 90% interval of an estimated or measured metric.",
    "quality_unknown": "This is 1 if the latest window is too unlike the labelled reference for an estimate.",
    "measured_rows": "The number of labelled rows on which the metrics were measured.",
    "last_measured_timestamp_seconds": "The time at which labels last changed the measured metrics.",
    "received_labels_total": "The number of labels that were accepted.",
    "labels_total": "The number of labels that were matched, repeated, corrected or sampled out.",
    "unmatched_labels": "The number of labels that have found no row. It falls when a row comes after its label.",
    "queued_labels": "The number of labels that wait for a scorer, or for the window of their row to close.",
    "kept_predictions": "The number of scored rows that a label can still find.",
    "prediction_sample_ratio": "The share of new rows that are kept for their labels.",
}


def label_status(manifest: Manifest, state: MonitorState) -> LabelStatus | None:
    """Return the counts of a monitor's labels, or None if it takes no labels."""
    if manifest.task is None:
        return None
    return LabelStatus(
        **asdict(state.labels.outcomes),
        received=state.labels_received,
        queued=state.labels_received - state.labels.outcomes.total,
        kept_predictions=state.labels.kept_predictions,
        sample_share=state.labels.sample_share,
    )


def quality_status(manifest: Manifest, state: MonitorState) -> QualityStatus | None:
    """Return the quality of a monitor's model, or None if its reference had no labels."""
    if (task := manifest.task) is None:
        return None
    estimated = (state.latest or {}).get("performance")
    return QualityStatus(
        reference=task.reference,
        estimated=estimated and msgspec.convert(estimated, Performance),
        measured=state.labels.measured if state.labels.task == task.version else None,
    )


def samples(labels: LabelStatus | None, quality: QualityStatus | None) -> Iterator[tuple[str, float, dict[str, str]]]:
    """Yield at most 33 samples. A value that is not known has none, because any number would look like a result."""
    if labels is None or quality is None:
        return
    yield "received_labels_total", labels.received, {}
    for outcome in "matched", "repeated", "corrected", "sampled_out":
        yield "labels_total", getattr(labels, outcome), {"outcome": outcome}
    yield "unmatched_labels", labels.unmatched, {}
    yield "queued_labels", labels.queued, {}
    yield "kept_predictions", labels.kept_predictions, {}
    yield "prediction_sample_ratio", labels.sample_share, {}
    for metric, reference in quality.reference.items():
        yield "quality", reference, {"metric": metric, "source": "reference"}
    if quality.estimated:
        yield "quality_unknown", any(one.estimate is None and one.note for one in quality.estimated.values()), {}
    if measured := quality.measured:
        yield "measured_rows", measured.rows, {}
        yield "last_measured_timestamp_seconds", measured.time, {}
    for source, estimates in ("estimated", quality.estimated), ("measured", measured.performance if measured else None):
        for metric, one in (estimates or {}).items():
            for name, value in ("quality", one.estimate), ("quality_low", one.low), ("quality_high", one.high):
                if value is not None:
                    yield name, value, {"metric": metric, "source": source}
