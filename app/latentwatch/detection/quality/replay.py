"""Apply the rule for measured quality to rows that come with their labels, as `check` does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentwatch.alarms import AlarmRun, FalseAlarmBudget, Incident
from latentwatch.alarms.performance import LabelRule, PerformanceState, update_performance, with_labels
from latentwatch.alarms.performance.history import measured_history
from latentwatch.core.errors import BadInput
from latentwatch.core.labels import MeasuredQuality
from latentwatch.data.schema import Batch
from latentwatch.detection.quality.model import QualityModel


class LabelReplay:
    """Follow the measured quality of successive windows. It does nothing unless the reference and the rows have labels.

    Attributes:
        state: The rule's state after the latest window.
        measured: The quality of each stretch of the rows that were added last.
    """

    def __init__(self, model: QualityModel | None, budget: FalseAlarmBudget) -> None:
        self._model, self._budget, self._rows = model, budget, 0
        self.state = PerformanceState()
        self.measured: list[MeasuredQuality] = []

    def add(self, run: AlarmRun, windows: Sequence[Batch], positions: np.ndarray) -> AlarmRun:
        """Return the alarm rule's `run` over these windows, with the incidents of the kind "performance" added.

        `positions` are the rows' places in the input, which an error names.
        """
        if self._model is None or (estimator := self._model.estimator) is None:
            return run
        first_row, self._rows, open_before = self._rows, self._rows + len(positions), len(self.state.open)
        changes: tuple[Incident, ...] = ()
        self.measured = []
        if (cells := Batch.join(windows).labels) is not None:
            try:
                labels = estimator.task.read_labels(cells)
            except BadInput as error:
                raise BadInput(error.problem, row=int(positions[error.row or 0]), column=error.column) from None
            records = self._model.records(windows, first_row, run.windows[0].window, [one.time for one in run.windows])
            budget = self._budget.in_windows(run.state.window_rate)
            rule = LabelRule(estimator.baseline, run.windows[0].verdict.reference, budget)
            self.state, changes = update_performance(self.state, rule, labelled := with_labels(records, labels))
            self.measured = measured_history(estimator.task, labelled)
        moments = [(_window_of(one), 1 if one.is_open else -1) for one in changes]
        alarms = [
            alarm or open_before + sum(step for window, step in moments if window <= scored.window) > 0
            for scored, alarm in zip(run.windows, run.alarms, strict=True)
        ]
        in_order = sorted([*run.changes, *changes], key=_window_of)
        return replace(run, alarms=alarms, changes=in_order)


def _window_of(change: Incident) -> int:
    return change.opened_window if change.resolved_window is None else change.resolved_window
