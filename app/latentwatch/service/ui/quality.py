"""Put the quality of the user's model into words and figures for the page."""

from collections.abc import Sequence
from dataclasses import dataclass

from latentwatch.core.labels import LabelStatus, MeasuredQuality
from latentwatch.core.plurals import plural
from latentwatch.core.quality import NAMES, Estimate, Metric, Performance, loss_of, write_value


@dataclass(frozen=True, slots=True, kw_only=True)
class QualityView:
    """All that the page or the report shows of the model's quality.

    Attributes:
        reference: The metrics of the labelled reference.
        estimated: The estimates of the latest window, if one has been judged.
        measured: The quality of the latest labelled rows, if there are enough.
        history: The measurements so far, in any order.
        labels: The counts of the labels, or None in a report.
    """

    reference: dict[Metric, float]
    estimated: Performance | None
    measured: MeasuredQuality | None
    history: Sequence[MeasuredQuality]
    labels: LabelStatus | None = None


def title(metric: Metric) -> str:
    """Return a metric's name as a heading."""
    return NAMES[metric][0].upper() + NAMES[metric][1:]


def interval(metric: Metric, one: Estimate) -> str:
    """Write an estimate's interval, such as "0.771–0.812"."""
    return "–".join(write_value(metric, end) for end in (one.low, one.high) if end is not None)


def is_worse(metric: Metric, one: Estimate) -> bool:
    """Say whether the whole of an estimate's interval is worse than the reference."""
    return all(end is not None and loss_of(metric, end, one.reference) > 0 for end in (one.low, one.high))


def note(performance: Performance | None) -> str:
    """Return why some metrics cannot be known or may mislead, if that is so."""
    return next((one.note for one in (performance or {}).values() if one.note), "")


def label_counts(labels: LabelStatus) -> str:
    """Say what became of the labels, as in "900 labels received: 880 matched, 20 unmatched"."""
    counts = {
        "matched": labels.matched,
        "corrected": labels.corrected,
        "repeated": labels.repeated,
        "unmatched": labels.unmatched,
        "sampled out": labels.sampled_out,
        "waiting": labels.queued,
    }
    outcomes = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return f"{plural(labels.received, 'label')} received: {outcomes}"
