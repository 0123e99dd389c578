"""Turn steps in the symptom statistics into findings with a severity, and detect when each of them ends.

`alarms.step_evidence` defines steps and ramps. Unless a source is given, a constant here was set by hand on the tuning
streams of benchmarks/replay.py. It trades the faults that are named against incidents on healthy traffic.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from latentwatch.alarms.column_cusum import EFFECT_FLOOR
from latentwatch.alarms.state import History, OpenFinding
from latentwatch.alarms.step_evidence import FAR_EFFECT, StepEvidence
from latentwatch.alarms.symptom_findings import SHARE_OF_BUDGET, count_absences, finding_at
from latentwatch.core.findings import DIRECT, INDIRECT
from latentwatch.core.steps import LONGEST
from latentwatch.core.symptoms import Symptoms

MATERIAL_EFFECT = 0.2  # This is a small effect, by Cohen's convention. A smaller step is a warning.

_LARGE_EFFECT = 0.8  # This is a large effect, by the same convention.
_MAX_CANDIDATES = 128  # At most this many statistics are looked into in one window.
_LOGARITHMS = "scatter", "roughness"
_ONE_TEST = 2.33  # One two-sided test at 2% needs this many standard deviations.
_SUGGESTIVE = 2.8  # A step of this many standard deviations is a hint.
_CLEAR_SLICE = 4.0  # A step in a slice adds to the blame of its column from this many on.
_SUPPORTED_EFFECT = 0.3  # A step that relies on unseen values needs at least this effect.
# Unseen values count from this effect on: about 40% of all rows, or half of a slice. Fewer also come by themselves.
_MANY_UNSEEN = 1.0, 0.5
# The next three are on the scale of `_sharpness`. A change is sudden from the first on, and clearly a ramp below the
# second. The third is the unit of the allowances for what is known of a change, such as its speed.
_SUDDEN, _CLEAR_RAMP, _ALLOWANCE = 3.0, -6.0, 4.0
_SPEEDS = 0.03, 0.07, 0.13  # These effects for each window are slow, middling and fast.
# Scores are clipped, so a level with a wide null cannot reach the threshold. If it is far off, this is enough.
_FAR_EVIDENCE = 4.5
_RECOVERY_WINDOWS = 3


def threshold(tests: int, budget: float) -> float:
    """Return the threshold, in standard deviations, at which `tests` two-sided tests use their share of the budget."""
    return -NormalDist().inv_cdf(SHARE_OF_BUDGET / (2 * tests * budget))


def step_threshold(noise: np.ndarray, budget: float) -> float:
    """Return the threshold for steps with this noise. Each is tested against the recent past and the reference."""
    return threshold(2 * noise.size, budget)


class StepTest(StepEvidence):
    """Find the steps and the absences in one window.

    Args:
        history: The history before this window.
        symptoms: This window's symptoms.
        windows: The numbers of the last few windows, this one last.
        budget: The least mean number of healthy windows between false alarms.
        outputs: The columns of the model's output.
        creeping: The columns for which a warning is open.
    """

    def __init__(
        self,
        history: History,
        symptoms: Symptoms,
        windows: list[int],
        budget: float,
        outputs: Iterable[str] = (),
        creeping: Collection[str] = (),
    ) -> None:
        super().__init__(history, symptoms, len(windows))
        self.windows, self.limit = windows, step_threshold(symptoms.noise, budget)
        self._creeping, self._stored = creeping, history.values
        self._outputs = [i for name in outputs for i in self.statistics.by_column.get(name, ())]
        if self._outputs:  # The model's output gets as much of the budget as all other columns together.
            self.weights = np.ones(len(symptoms.values), np.float32)
            self.weights[self._outputs] = self.limit / step_threshold(symptoms.noise[:, self._outputs], budget)
        self.absences, self.gone = count_absences(history.absences, symptoms, windows[-1], budget)

    def history(self, recovered_columns: Iterable[str]) -> History:
        """Return the new history.

        For each recovered column, the history is filled with the mean of its latest windows. Otherwise its values
        during the fault would be the baseline for the next step.
        """
        values = np.empty(self.values.shape, np.float16)
        # The cast is slow, so the windows that are stored already are only copied.
        stored = np.frombuffer(self._stored, np.float16)[self.values.shape[1] :]
        values.ravel()[: len(stored)], values.ravel()[len(stored) :] = stored, self.values.ravel()[len(stored) :]
        for positions in filter(None, map(self.statistics.by_column.get, recovered_columns)):
            values[:, positions] = self.values[1 - _RECOVERY_WINDOWS :, positions].mean(0)
        return History(
            values=values.tobytes(),
            rows=self.rows,
            absences=self.absences,
            without_times=self.symptoms.without_times,
            borrowed=self.borrowed,
            mixed=self.mixed,
        )

    def findings(self) -> list[OpenFinding]:
        """Return the steps and the absences that have reached their thresholds."""
        found = []
        for position in self._above(self.limit) if self.may_reach(self.limit) else ():
            is_sure = self.evidence[:, [position]] >= self.limit
            if self.statistics.subjects[position].symptom == "unseen":
                found.append(self._moved_with_unseen(position, is_sure))
            else:
                found.append(self._clearest([position], is_sure))
        steps = [one for one in found if one]
        far = [one for one in self._far_levels() if all(one.position != step.position for step in steps)]
        return [*self.gone, *steps, *far]

    def _far_levels(self) -> list[OpenFinding]:
        """Return a warning for each level that has been far from the reference in all of the last few windows.

        A column that wanders has no CUSUM, so nothing else shows that it has crept away, or began in another season.
        """
        latest, found = self.values[-LONGEST:, self.statistics.levels], []
        means = latest.sum(0) / LONGEST
        evidence = np.abs(means) / self.symptoms.reference_noise[-1, self.statistics.levels]
        if len(self.windows) < LONGEST or self.mixed or evidence.max(initial=0) < min(self.limit, _FAR_EVIDENCE):
            return []
        is_far = (evidence >= self.limit) | ((evidence >= _FAR_EVIDENCE) & (np.abs(means) >= FAR_EFFECT))
        for j in np.flatnonzero(is_far).tolist():
            position, mean = int(self.statistics.levels[j]), float(means[j])
            if abs(mean) >= MATERIAL_EFFECT and (latest[:, j] / mean).min() > 0.5:
                finding = finding_at(self.symptoms, position, self.windows[0], abs(mean), evidence[j])
                found.append(OpenFinding(finding=finding, position=position, step=mean))
        return found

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
            has_moved = self.evidence[k, level] >= _ONE_TEST and step * one.step > 0
            undoes_little = one.before / one.step < -3
            is_return = not has_moved or (self.before[k, level] / step < -0.5 and not undoes_little)
        return one.finding.effect >= EFFECT_FLOOR and not is_return

    def blame(self, column: str) -> float:
        """Return about twice the log-likelihood that the fault lies in this column.

        A broken relation shows in all of its columns. But only in the faulty one does the level move with it.
        """
        positions = self.statistics.by_column.get(column, [])
        squares: dict[str, float] = {}
        subjects = [self.statistics.subjects[i] for i in positions]
        for subject, evidence in zip(subjects, self.evidence[:, positions].max(0).tolist(), strict=True):
            key = "relation" if subject.symptom in INDIRECT else subject.symptom  # These count only once.
            squares[key] = max(squares.get(key, 0), min(evidence, 2 * self.limit) ** 2)
        if means := self.statistics.means(column):
            level, relation = means
            k = self.evidence[:, relation].argmax()
            moved, implied = self.steps[k, [level, relation]] / self.noise[k, level]
            shortfall = np.clip(abs(implied) - moved * np.sign(implied), 0, 2 * self.limit)
            squares["level"] = float(moved**2 - shortfall**2)
        if means and np.abs(self.steps[:, relation]).max() < MATERIAL_EFFECT:
            # A slice has no level. The column that is predicted most exactly is the likeliest to be wrong in it.
            is_sliced = [bool(subject.slice) and subject.symptom == "relation" for subject in subjects]
            in_slices = (np.abs(self.steps[:, positions]) * (self.evidence[:, positions] >= _CLEAR_SLICE))[:, is_sliced]
            squares["slice"] = 2 * self.limit * math.log1p(in_slices.max(initial=0) / self.noise[0, relation])
        return sum(squares.values())

    def _clearest(self, positions: list[int], is_sure: np.ndarray) -> OpenFinding | None:
        """Return the clearest fault among some steps, which `is_sure` marks with shape (lengths, positions).

        A change that may be a ramp waits for the longest length, since more windows may yet show that it is a step. A
        clear ramp is left to the CUSUMs.
        """
        pairs, longest = [(k, positions[i]) for k, i in np.argwhere(is_sure).tolist()], len(self.lengths) - 1
        decided = [(k, i) for k, i in pairs if self._sharpness(k, i) >= (_CLEAR_RAMP if k == longest else _SUDDEN)]
        faults = filter(self._is_fault, (self._tracked(k, i) for k, i in decided))
        return max(faults, key=lambda one: (one.finding.severity == "critical", one.finding.evidence), default=None)

    def _sharpness(self, k: int, position: int) -> float:
        """Return how much better a step fits a statistic than a ramp does, as twice the log of their odds.

        A creep in a column can make one of its statistics jump, so the others that follow its location count too.
        They are correlated, and so count half.
        """
        subject, odds = self.statistics.subjects[position], self.against_ramps[k]
        if subject.symptom in DIRECT:
            return float(odds[position]) + 2 * _ALLOWANCE
        speed = abs(self.steps[k, position]) * self.symptoms.units[position] / self.lengths[k]
        prior = _ALLOWANCE * float(np.interp(speed, _SPEEDS, (-2, 0, 1)))  # Healthy ramps are mostly slow.
        prior -= 2 * _ALLOWANCE * (subject.column in self._creeping)  # A creep has many chances to look like a step.
        others = [i for i in self.statistics.locations(subject.column) if i != position]
        return float(odds[position] + odds[others].clip(-2 * _ALLOWANCE, 2 * _ALLOWANCE).sum() / 2 + prior)

    def _tracked(self, k: int, position: int) -> OpenFinding:
        """Return the finding for the step of length `lengths[k]` in the statistic at `position`."""
        step, subject = float(self.steps[k, position]), self.statistics.subjects[position]
        change = abs(math.expm1(-step)) if subject.symptom in _LOGARITHMS and not subject.slice else abs(step)
        effect, began = change * float(self.symptoms.units[position]), self.windows[-self.lengths[k]]
        finding = finding_at(self.symptoms, position, began, effect, self.evidence[k, position])
        if effect >= self._critical_effect(position) and self._sharpness(k, position) >= _SUDDEN:
            finding = replace(finding, severity="critical")
        return OpenFinding(finding=finding, position=position, before=float(self.before[k, position]), step=step)

    def _critical_effect(self, position: int) -> float:
        """Return the least effect with which a step is critical."""
        statistics, subject = self.statistics, self.statistics.subjects[position]
        if position in statistics.critical_effects:  # A share that falls to nothing is no healthy change.
            return statistics.critical_effects[position] if self.symptoms.observed[position] else MATERIAL_EFFECT
        if subject.symptom not in DIRECT and self._has_new_mix:
            return math.inf if subject.slice else _LARGE_EFFECT
        return EFFECT_FLOOR if position in self._outputs else MATERIAL_EFFECT

    @cached_property
    def _has_new_mix(self) -> bool:
        """Say whether the mix of categories has just jumped. Other kinds of rows then move the numbers too."""
        return bool(self.evidence[:, self.statistics.mix].max(initial=0) >= self.limit)

    def _moved_with_unseen(self, position: int, is_sure: np.ndarray) -> OpenFinding | None:
        """Return a material step in a column's mean or scatter that came with unseen values, and ends with them.

        Such values are harmless by themselves. But they show that the pipeline has changed, and when, so one plain
        test is enough. If the mean is too noisy even for that, its measured step makes a warning.
        """
        subject, k = self.statistics.subjects[position], int(self.evidence[:, position].argmax())
        unseen, means = self._tracked(k, position), self.statistics.means(subject.column, subject.slice)
        if unseen.finding.effect < _MANY_UNSEEN[bool(subject.slice)] or unseen.step < 0 or not means:
            return None
        tested = means + self.statistics.scatter(subject.column, subject.slice)
        moved = self._clearest(tested, is_sure & (self.from_past[:, tested] >= _ONE_TEST))
        if not moved and self.lengths[k] == LONGEST:
            moved = self._tracked(k, min(means, key=self.noise[k].__getitem__)).with_severity("warning")
        if not moved or moved.finding.effect < _SUPPORTED_EFFECT:
            return None
        return replace(unseen, finding=moved.finding, with_unseen=True)


def follow_step(tracked: OpenFinding, steps: StepTest) -> OpenFinding:
    """Update a step's recovery from the latest window.

    A window counts as recovered if the statistic is more than half of the way back to its value before the step, or is
    near its value in the reference.
    """
    assert tracked.position is not None
    if tracked.finding.subject.symptom == "absent":
        return replace(tracked, recovery=float(tracked.position not in steps.absences))
    value = float(steps.symptoms.values[tracked.position])  # An unknown value counts as recovered.
    if tracked.with_unseen and math.isnan(value):  # But values beyond the reference's range are not its own ones.
        return tracked
    if tracked.finding.subject.slice:  # A small slice has few rows or none in some windows, so average several.
        count = min(LONGEST, steps.windows[-1] - tracked.finding.began_window + 1)
        value = float(steps.values[-count:, tracked.position].mean())
    is_back = math.isnan(value) or min((value - tracked.before) / tracked.step, value / tracked.step + 0.25) < 0.5
    return replace(tracked, recovery=max(0.0, tracked.recovery + (1.001 if is_back else -2) / _RECOVERY_WINDOWS))
