"""Define what a verdict and an incident say about the quality of the user's model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Metric = Literal["accuracy", "roc_auc", "f1", "mae", "rmse"]

ERRORS: tuple[Metric, ...] = "mae", "rmse"  # For these metrics, lower is better.
NAMES: dict[Metric, str] = {"accuracy": "accuracy", "roc_auc": "AUROC", "f1": "F1", "mae": "MAE", "rmse": "RMSE"}
INTERVAL_ERRORS = 1.645  # A 90% interval reaches this many standard errors to each side.
_IMITATED, _NEGLIGIBLE = 0.7, 0.002  # These shares of the prediction's variance were chosen by hand.


@dataclass(frozen=True, slots=True)
class Estimate:
    """Hold the value of one metric for some rows, with a 90% interval.

    Attributes:
        estimate: The value. It is None if it cannot be known, and so are `low` and `high`.
        low: The lower end of the interval.
        high: The upper end of the interval.
        reference: The value in the labelled reference.
        note: Why the value cannot be known, or may mislead. It is usually empty.
    """

    estimate: float | None
    low: float | None
    high: float | None
    reference: float
    note: str = ""


Performance = dict[Metric, Estimate]


@dataclass(frozen=True, slots=True)
class ModelFacts:
    """Describe the user's model to the alarm rule. All verdicts of a reference share one such record.

    Attributes:
        predictions: The columns that hold the model's output, as findings name them.
        dependence: For each input that was examined, the share of the prediction's variance that is lost without it.
        explained: The share of the prediction's variance that the inputs explain together.
        spreads: The standard deviation of each estimate among healthy windows, times the root of their rows.
    """

    predictions: tuple[str, ...]
    dependence: dict[str, float]
    explained: float
    spreads: dict[Metric, float]

    @property
    def is_imitated(self) -> bool:
        """Say whether the inputs explain so much of the prediction that a small dependence can be trusted."""
        return self.explained >= _IMITATED

    def ignores(self, column: str) -> bool:
        """Say whether the prediction is known to depend hardly at all on a column."""
        return self.is_imitated and self.dependence.get(column, 1) < _NEGLIGIBLE


def loss_of(metric: Metric, value: float, reference: float) -> float:
    """Return how much worse a value is than the reference's: in points, or for an error as a share of it."""
    if metric in ERRORS:
        return (value - reference) / reference if reference else float(value > 0)
    return reference - value


def write_values(values: Mapping[Metric, float]) -> str:
    """Write some metrics, such as "accuracy 0.831, AUROC 0.902"."""
    return ", ".join(f"{NAMES[metric]} {write_value(metric, value)}" for metric, value in values.items())


def write_value(metric: Metric, value: float) -> str:
    """Write one value of a metric, such as "0.831"."""
    return _write_error(value) if metric in ERRORS else f"{value:.3f}"


def write_change(metric: Metric, old: float, new: float) -> str:
    """Write two values of a metric, such as "0.83 → 0.79", with enough digits to tell them apart."""
    if metric in ERRORS:
        return f"{_write_error(old)} → {_write_error(new)}"
    digits = 2 if abs(old - new) >= 0.02 and max(old, new) < 0.99 else 3
    return f"{old:.{digits}f} → {new:.{digits}f}"


def _write_error(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
