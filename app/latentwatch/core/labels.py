"""Define what the service reports about a monitor's labels, and about the quality that they show."""

from dataclasses import dataclass

from latentwatch.core.quality import Metric, Performance


@dataclass(slots=True, kw_only=True)
class LabelOutcomes:
    """Count labels by what became of them. Each label is in one count.

    Attributes:
        matched: It was the first label of its row.
        repeated: It changed nothing, because the same label had come before.
        corrected: It replaced or withdrew an earlier label.
        sampled_out: It has no row, and sampling may be the cause.
        unmatched: It has no row. If the row comes soon after, the label moves to `matched`.
    """

    matched: int = 0
    repeated: int = 0
    corrected: int = 0
    sampled_out: int = 0
    unmatched: int = 0

    @property
    def total(self) -> int:
        """Return the number of labels that have an outcome."""
        return self.matched + self.repeated + self.corrected + self.sampled_out + self.unmatched


@dataclass(slots=True, kw_only=True)
class LabelStatus(LabelOutcomes):
    """The labels of a monitor. `received` is the sum of `queued` and the five outcomes.

    `queued` labels wait for a scorer, or for the window of their row to close. `kept_predictions` is the number of rows
    that a label can still find, and `sample_share` is the share of new rows that are kept.
    """

    received: int
    queued: int
    kept_predictions: int
    sample_share: float


@dataclass(frozen=True, slots=True, kw_only=True)
class MeasuredQuality:
    """The metrics of the latest labelled rows at one `time`, when `window` was the latest scored window.

    There are `rows` of them, from the windows `first_window` to `last_window`. `rows_time` is their median time.
    """

    time: float
    window: int
    rows: int
    first_window: int
    last_window: int
    rows_time: float
    performance: Performance


@dataclass(frozen=True, slots=True, kw_only=True)
class QualityStatus:
    """The quality of the user's model: in the reference, as estimated in the latest window, and as measured."""

    reference: dict[Metric, float]
    estimated: Performance | None
    measured: MeasuredQuality | None
