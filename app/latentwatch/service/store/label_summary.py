"""Define the small part of the labels' state that every status reads."""

from dataclasses import dataclass, field

from latentwatch.core.labels import LabelOutcomes, MeasuredQuality


@dataclass(slots=True, kw_only=True)
class LabelSummary:
    """Hold the field `labels` of a monitor's state hash.

    Attributes:
        task: The `Task.version` that the predictions and `measured` belong to.
        outcomes: What became of all labels so far.
        kept_predictions: The number of rows that a label can find.
        sample_share: The share of new rows that are kept.
        measured: The quality that the latest labels show.
        point_began: The time, and the count of matched labels, at which the history's latest point was first written.
    """

    task: str = ""
    outcomes: LabelOutcomes = field(default_factory=LabelOutcomes)
    kept_predictions: int = 0
    sample_share: float = 1.0
    measured: MeasuredQuality | None = None
    point_began: tuple[float, int] = 0, 0
