"""Find steps in the symptom statistics and rare values that have disappeared, and detect when each of them ends.

A *step* is a lasting jump: the mean of the last few windows differs from the mean of the windows before them. Its
*length* is the number of windows after the jump, and `k` is an index into the lengths. A *ramp* is a gradual change.

Unless a source is given, a constant here was set by hand on the tuning streams of benchmarks/replay.py. It trades the
faults that are named against incidents on healthy traffic.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from latentwatch.alarms.column_cusum import EFFECT_FLOOR
from latentwatch.alarms.state import History, OpenFinding
from latentwatch.core.findings import DIRECT, INDIRECT, Finding, Subject
from latentwatch.core.steps import BEFORE, HISTORY, LONGEST, measure_steps, sides
from latentwatch.core.symptoms import NEW_VALUE, Symptoms
from latentwatch.core.wording import shorten

MATERIAL_EFFECT = 0.2  # This is a small effect, by Cohen's convention. A smaller step is a warning.

_SHARE_OF_BUDGET = 0.02  # Steps get this share, and so do absences. It is small because their tails are not Gaussian.
# After a step, a statistic may grow by this share of the step, or by this many standard errors. A ramp grows by
# at least 0.67 of its apparent step when it has just begun.
_LARGEST_GROWTH, _GROWTH_ERRORS = 0.4, 0.7
_MAX_CANDIDATES = 128  # At most this many statistics are looked into in one window.
_LOGARITHMS = "scatter", "roughness"
_ONE_TEST = 2.6  # One two-sided test at 1% needs this many standard deviations.
_SUGGESTIVE = 2.8  # A step of this many standard deviations is a hint.
_SUPPORTED_EFFECT = 0.3  # A step that relies on unseen values needs at least this effect.
_RECOVERY_WINDOWS = 3
_LARGEST_VALUE = 6e4  # Half precision holds values up to this size.


def threshold(tests: int, budget: float) -> float:
    """Return the threshold, in standard deviations, at which `tests` two-sided tests use their share of the budget."""
    return -NormalDist().inv_cdf(_SHARE_OF_BUDGET / (2 * tests * budget))


class StepTest:
    """Add one window to the history, and test every statistic for a step of each length.

    `windows` are the numbers of the last few windows, this one last. Arrays have shape (lengths, statistics).
    """

    def __init__(self, history: History, symptoms: Symptoms, windows: list[int], budget: float) -> None:
        statistics = symptoms.statistics
        self.symptoms, self.statistics, self.lengths, self.windows = symptoms, statistics, statistics.lengths, windows
        if history.values:
            earlier, rows = np.frombuffer(history.values, np.float16).reshape(HISTORY, -1), history.rows
        else:
            earlier, rows = statistics.first_history, (statistics.first_rows,) * HISTORY
        self.values = np.vstack([earlier[1:], symptoms.values.clip(-_LARGEST_VALUE, _LARGEST_VALUE)], dtype=np.float32)
        self.rows, unknown = (*rows[1:], symptoms.rows), np.isnan(symptoms.values)
        self.values[-1, unknown] = self.values[-1 - BEFORE : -1, unknown].mean(0)
        self.absences, self.gone = _count_absences(history.absences, symptoms, windows[-1], budget)

        self.before, self.steps, local = measure_steps(self.values, self.lengths)
        self.noise = symptoms.noise
        if min(self.rows) < symptoms.rows:  # Earlier windows were smaller, so they are noisier.
            weights = np.square(sum(sides(self.lengths)))
            inflation = weights @ (symptoms.rows / np.array(self.rows)).clip(1) / weights.sum(1)
            self.noise = self.noise * np.sqrt(inflation)[:, None]
        self.evidence = np.abs(self.steps) / np.maximum(self.noise, local * statistics.local_weights)
        self.evidence[np.array(self.lengths) > len(windows)] = 0
        has_switched = bool(history.values) and history.without_times != symptoms.without_times
        self.mixed = HISTORY - 1 if has_switched else max(0, history.mixed - 1)
        if self.mixed:  # Means given the calendar and means without it cannot be compared.
            self.evidence[:, [one.symptom == "clock" or one.symptom not in DIRECT for one in statistics.subjects]] = 0
        self.limit = threshold(self.noise.size, budget)

    def history(self, recovered_columns: Iterable[str]) -> History:
        """Return the new history.

        For each recovered column, the history is filled with the mean of its latest windows. Otherwise its values
        during the fault would be the baseline for the next step.
        """
        values = self.values.astype(np.float16)
        for positions in filter(None, map(self.statistics.by_column.get, recovered_columns)):
            values[:, positions] = self.values[1 - _RECOVERY_WINDOWS :, positions].mean(0)
        return History(
            values=values.tobytes(),
            rows=self.rows,
            absences=self.absences,
            without_times=self.symptoms.without_times,
            mixed=self.mixed,
        )

    def findings(self) -> list[OpenFinding]:
        """Return the steps and the absences that have reached their thresholds."""
        found = {}
        for position in self._above(self.limit):
            evidence, subject = self.evidence[:, position], self.statistics.subjects[position]
            sure = [k for k in np.flatnonzero(evidence >= self.limit).tolist() if self._is_flat_around(k, position)]
            if not sure or not self._is_fault(one := self._tracked(max(sure, key=evidence.__getitem__), position)):
                continue
            if subject.symptom == "unseen":
                if moved := self._moved_with(subject, sure):
                    found.update({position: one, moved.position: moved})
            elif subject.symptom in DIRECT or not self._is_ramping(subject.column):
                found[position] = one
        return [*self.gone, *found.values()]

    def hints(self) -> list[OpenFinding]:
        """Return the steps that are at least suggestive. They open nothing, but say where a change may lie."""
        steps = (self._tracked(int(self.evidence[:, i].argmax()), i) for i in self._above(_SUGGESTIVE))
        return list(filter(self._is_fault, steps))

    def _above(self, evidence: float) -> list[int]:
        """Return the positions of the statistics that have at least this evidence, the strongest first."""
        strongest = self.evidence.max(0, initial=0)
        positions = np.flatnonzero(strongest >= evidence)
        return positions[np.argsort(-strongest[positions])[:_MAX_CANDIDATES]].tolist()

    def _is_fault(self, one: OpenFinding) -> bool:
        """Say whether a step is large enough, and is no return towards the reference."""
        subject = one.finding.subject
        is_return = one.before / one.step < -0.5 or (one.step < 0 and subject.symptom in DIRECT)
        if is_return and subject.symptom == "relation" and not subject.slice:
            # Another column's drift may have moved the relation, while this column's own level now steps away.
            level = self.statistics.means(subject.column)[0]
            k = self.evidence[:, level].argmax()
            step = self.steps[k, level]
            is_return = (
                self.evidence[k, level] < _ONE_TEST or step * one.step < 0 or self.before[k, level] / step < -0.5
            )
        return one.finding.effect >= EFFECT_FLOOR and not is_return

    def blame(self, column: str) -> float:
        """Return about twice the log-likelihood that the fault lies in this column.

        A broken relation shows in all of its columns. But only in the faulty one does the level move with it.
        """
        positions = self.statistics.by_column.get(column, [])
        squares: dict[str, float] = {}
        for i, evidence in zip(positions, self.evidence[:, positions].max(0).tolist(), strict=True):
            symptom = self.statistics.subjects[i].symptom
            key = "relation" if symptom in INDIRECT else symptom  # The indirect symptoms count only once.
            squares[key] = max(squares.get(key, 0), min(evidence, 2 * self.limit) ** 2)
        if means := self.statistics.means(column):
            level, relation = means
            k = self.evidence[:, relation].argmax()
            moved, implied = self.steps[k, [level, relation]] / self.noise[k, level]
            shortfall = np.clip(abs(implied) - moved * np.sign(implied), 0, 2 * self.limit)
            squares["level"] = float(moved**2 - shortfall**2)
        return sum(squares.values())

    def _tracked(self, k: int, position: int) -> OpenFinding:
        """Return the finding for the step of length `lengths[k]` in the statistic at `position`."""
        step = float(self.steps[k, position])
        change = abs(math.expm1(-step)) if self.statistics.subjects[position].symptom in _LOGARITHMS else abs(step)
        effect = change * float(self.symptoms.units[position])
        finding = _finding(self.symptoms, position, self.windows[-self.lengths[k]], effect, self.evidence[k, position])
        return OpenFinding(finding=finding, position=position, before=float(self.before[k, position]), step=step)

    def _is_flat_around(self, k: int, position: int) -> bool:
        """Say whether a statistic is flat on both sides of a step. In a ramp, it keeps moving the same way."""
        half, step, after = self.lengths[k] // 2, self.steps[k, position], self.values[-self.lengths[k] :, position]
        growth = (after[-half:].sum() - after[:half].sum()) / half * np.sign(step)
        error = self.noise[k, position] * math.sqrt(2 / half / (1 / len(after) + 1 / BEFORE))
        earlier = self.values[-len(after) - 3 : -len(after) - 1, position].mean() - self.before[k, position]
        was_moving = earlier * np.sign(step) > max(_LARGEST_GROWTH / 2 * abs(step), 2 * self.noise[k, position])
        return bool(growth < max(_LARGEST_GROWTH * abs(step), _GROWTH_ERRORS * error) and not was_moving)

    def _is_ramping(self, column: str) -> bool:
        """Say whether a column's mean is clearly moving, but without a step. Its other symptoms may then jump."""
        moving = [
            self._is_flat_around(k, i)
            for i in self.statistics.means(column)
            for k in np.flatnonzero(np.abs(self.steps[:, i]) > self.limit * self.noise[:, i]).tolist()
            if self.lengths[k] <= len(self.windows)
        ]
        return bool(moving) and not any(moving)

    def _moved_with(self, subject: Subject, lengths: list[int]) -> OpenFinding | None:
        """Return a material step in a column's mean that came with unseen values.

        Such values are harmless by themselves. But they say where and when to look, so one plain test is enough.
        """
        means = self.statistics.means(subject.column, subject.slice)
        pairs = [(k, i) for k in lengths for i in means if self.evidence[k, i] >= _ONE_TEST]
        moved = [self._tracked(k, i) for k, i in pairs if self._is_flat_around(k, i)]
        material = [one for one in moved if one.finding.effect >= _SUPPORTED_EFFECT]
        return max(material, key=lambda one: one.finding.evidence, default=None)


def _finding(symptoms: Symptoms, position: int, began: int, effect: float, evidence: float) -> Finding:
    """Return the finding of the statistic at `position`. A new value is named by its commonest text in this window."""
    subject = symptoms.statistics.subjects[position]
    if subject.slice and subject.slice[1] == NEW_VALUE:
        subject = replace(subject, slice=(subject.slice[0], symptoms.new_values.get(subject.slice[0], NEW_VALUE)))
    expected, observed = (float(figures[position]) for figures in (symptoms.expected, symptoms.observed))
    if subject.value == NEW_VALUE:
        commonest = symptoms.new_values.get(subject.column)
        subject = replace(subject, value=commonest and shorten(commonest))
    predictors = symptoms.statistics.predictors.get(subject.column, {}) if subject.symptom == "scatter" else {}
    return Finding(
        subject=subject,
        partner=max(predictors, key=predictors.__getitem__, default=None),
        severity="critical" if effect >= MATERIAL_EFFECT else "warning",
        began_window=began,
        effect=effect,
        evidence=float(evidence),
        expected=expected if math.isfinite(expected) else None,
        observed=observed if math.isfinite(observed) else None,
    )


def _count_absences(
    absences: dict[int, tuple[float, int]], symptoms: Symptoms, window: int, budget: float
) -> tuple[dict[int, tuple[float, int]], list[OpenFinding]]:
    """Add up the evidence for each value that is absent. Any window that has the value clears its sum."""
    positions = symptoms.statistics.absences
    after, gone = {}, []
    for position in positions[symptoms.values[positions] > 0].tolist():
        before, windows = absences.get(position, (0.0, 0))
        nats, needed = before + float(symptoms.values[position]), math.log(len(positions) * budget / _SHARE_OF_BUDGET)
        after[position] = nats, windows + 1
        if nats >= needed and windows >= symptoms.statistics.lengths[0] - 1:
            finding = _finding(symptoms, position, window - windows, 1.0, math.sqrt(2 * nats))
            # A value whose absence took this long to become clear may only be out of season.
            finding = replace(finding, severity="critical" if windows < HISTORY else "warning")
            gone.append(OpenFinding(finding=finding, position=position))
    return after, gone


def follow_step(tracked: OpenFinding, steps: StepTest) -> OpenFinding:
    """Update a step's recovery from the latest window.

    A window counts as recovered if the statistic is more than half of the way back to its value before the step, or is
    near its value in the reference.
    """
    assert tracked.position is not None
    if tracked.finding.subject.symptom == "absent":
        return replace(tracked, recovery=float(tracked.position not in steps.absences))
    value = float(steps.symptoms.values[tracked.position])  # An unknown value counts as recovered.
    if tracked.finding.subject.slice:  # A small slice has few rows or none in some windows, so average several.
        count = min(LONGEST, steps.windows[-1] - tracked.finding.began_window + 1)
        value = float(steps.values[-count:, tracked.position].mean())
    is_back = math.isnan(value) or min((value - tracked.before) / tracked.step, value / tracked.step + 0.25) < 0.5
    return replace(tracked, recovery=max(0.0, tracked.recovery + (1.001 if is_back else -2) / _RECOVERY_WINDOWS))
