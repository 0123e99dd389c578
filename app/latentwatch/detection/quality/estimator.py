"""Estimate a model's metrics on windows without labels, with intervals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

import numpy as np

from latentwatch.alarms.performance import RECORD, Baseline
from latentwatch.core.quality import ERRORS, INTERVAL_ERRORS, Estimate, Metric, Performance
from latentwatch.core.quality_metrics import Figure
from latentwatch.data.schema import Batch
from latentwatch.data.task import Task
from latentwatch.detection.quality.coverage import Coverage
from latentwatch.detection.quality.inputs import to_bins
from latentwatch.detection.quality.label_model import Figures, LabelModel, expected_loss
from latentwatch.detection.quality.outputs import Outputs
from latentwatch.detection.quality.trees import BINS

# These were chosen on the tuning pairs of benchmarks/quality.py.
_MOST_OUTSIDE = 0.25  # With more of a window's rows outside the reference, no estimate is made.
_FEWEST_EFFECTIVE_ROWS = 20
_USUAL_OUTSIDE = 0.01
_ERROR_OUTSIDE = 0.5  # The estimate for rows outside may be off by this many standard deviations of one row.
_MODEL_ERROR = 2.0  # The label model's variance, as a multiple of that of a mean of the effective rows.


@dataclass(frozen=True, eq=False)
class Estimator:
    """Hold all that was fitted on labels.

    Attributes:
        labels: The model of the labels.
        coverage: The description of the labelled rows.
        output_range: The range of `Outputs.values` that the labelled rows cover.
        wander: For each metric, the variance that the estimate's error has beyond chance in a reference in time order.
        spreads: The standard deviation of each estimate among healthy windows, times the root of their rows.
        baseline: What the rule for measured quality compares labels with.
    """

    labels: LabelModel
    coverage: Coverage
    output_range: tuple[float, float]
    wander: dict[Metric, float]
    spreads: dict[Metric, float]
    baseline: Baseline

    @property
    def task(self) -> Task:
        """Return the model's task."""
        return self.baseline.task

    def __call__(self, outputs: Outputs, bins: np.ndarray, odd: np.ndarray, sizes: Sequence[int]) -> list[Performance]:
        """Estimate the metrics of successive windows. `odd` marks rows that are known to lie outside the reference."""
        expected, (low, high) = self.labels(self.task, outputs, bins), self.output_range
        outside = odd | ~outputs.known | (outputs.values < low) | (outputs.values > high)
        ends = [0, *accumulate(sizes)]
        effective = self.coverage.effective_rows(bins, np.array(ends), self.task.rows).tolist()
        known = [int(np.count_nonzero(outputs.known[start:end])) for start, end in pairwise(ends)]
        uncovered = [int(np.count_nonzero(outside[start:end])) for start, end in pairwise(ends)]
        figures = self._figures(outputs, expected, known)
        return [self._estimate(*own) for own in zip(figures, sizes, known, uncovered, effective, strict=True)]

    def _figures(self, outputs: Outputs, expected: np.ndarray, known: list[int]) -> Iterator[Figures]:
        """Yield the figures of each window's `known` rows. Neighbours with equally many are computed together."""
        if sum(known) < len(expected):
            outputs, expected = outputs[outputs.known], expected[outputs.known]
        end = 0
        for size, run in groupby(known):
            windows = len(list(run))
            rows = slice(end, end := end + size * windows)
            yield from (
                self.labels.figures(self.task, outputs[rows], expected[rows], windows) if size else [{}] * windows
            )

    def _estimate(self, figures: Figures, rows: int, known: int, uncovered: int, effective: float) -> Performance:
        if rows - known >= _MOST_OUTSIDE * rows:
            return self.unknown(f"{1 - known / max(1, rows):.0%} of the rows have no prediction")
        if (share := uncovered / rows) > _MOST_OUTSIDE:
            return self.unknown(f"{share:.0%} of the rows lie outside what the labelled reference covers")
        if effective < min(_FEWEST_EFFECTIVE_ROWS, self.task.rows / 20):
            return self.unknown("the labelled reference has too few rows like these")
        widening = 1 + known * (_MODEL_ERROR / effective + (_ERROR_OUTSIDE * max(0.0, share - _USUAL_OUTSIDE)) ** 2)
        return {metric: self._interval(metric, figures[metric], widening) for metric in self.task.reference}

    def _interval(self, metric: Metric, figure: Figure | None, widening: float) -> Estimate:
        reference = self.task.reference[metric]
        if figure is None:
            return Estimate(None, None, None, reference)
        value, margin = figure.value, INTERVAL_ERRORS * math.sqrt(figure.variance * widening + self.wander[metric])
        if metric in ERRORS:  # An error is positive and skewed, so its interval is symmetric in the logarithm.
            factor = math.exp(min(margin / value, 5)) if value else 1.0
            return Estimate(value, value / factor, value * factor, reference)
        return Estimate(value, max(0.0, value - margin), min(1.0, value + margin), reference)

    def unknown(self, why: str) -> Performance:
        """Return the result for a window whose metrics cannot be known."""
        return {metric: Estimate(None, None, None, value, why) for metric, value in self.task.reference.items()}


def make_records(
    task: Task, model: LabelModel, outputs: Outputs, expected: np.ndarray, windows: np.ndarray
) -> np.ndarray:
    """Return the records of rows, without their numbers, times and slices. `windows` numbers each row's window."""
    records = np.zeros(len(windows), RECORD)
    records["value"], records["decision"] = np.where(outputs.known, outputs.values, np.nan), outputs.decisions
    records["expected"] = expected_loss(task, outputs, expected)
    if task.kind == "regression":
        leans = to_bins(np.ascontiguousarray(outputs.values[None]), model.edges)[0] / BINS
    else:
        leans = expected[:, 1] if task.kind == "binary" else records["expected"]
    counts = np.bincount(windows, outputs.known).clip(1)
    records["lean"] = leans - (np.bincount(windows, leans * outputs.known) / counts)[windows]
    return records


def slice_codes(slices: Sequence[tuple[str, str]], categorical: Sequence[str], batch: Batch) -> np.ndarray:
    """Return the field "slices" of the rows' records."""
    codes = np.zeros((len(batch), *RECORD["slices"].shape), np.uint8)
    for place, column in enumerate(dict.fromkeys(column for column, _ in slices if column in categorical)):
        scopes = {value: scope for scope, (name, value) in enumerate(slices, 1) if name == column}
        codes[:, place] = [scopes.get(cell, 0) for cell in batch.categories[:, categorical.index(column)].tolist()]
    return codes
