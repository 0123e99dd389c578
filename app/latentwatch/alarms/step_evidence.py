"""Keep the last windows of each symptom statistic, and measure the evidence for a step in each.

A *step* is a lasting jump: the mean of the last few windows differs from the mean of the windows before them. Its
*length* is the number of windows after the jump, and `k` is an index into the lengths. A *ramp* is a gradual change.

Unless a source is given, a constant here was set by hand on the tuning streams of benchmarks/replay.py.
"""

from functools import cached_property

import numpy as np

from latentwatch.alarms.state import History
from latentwatch.core.findings import DIRECT
from latentwatch.core.steps import BEFORE, HISTORY, LONGEST, measure_steps, sides, standard_errors, step_against_ramp
from latentwatch.core.symptoms import Symptoms

FAR_EFFECT = 3.0  # A level this many standard deviations off lies beyond nearly all rows of the reference.

_LARGEST_VALUE = 6e4  # Half precision holds values up to this size.
# The test against the reference gives a step at most this many times its evidence against the recent past. The first
# applies to the reference's noise, and the second to the noise of the recent windows, which rules out bursts.
_LARGEST_GAIN, _LARGEST_LOCAL_GAIN = 1.5, 1.2
_STILL_USUAL = (
    2.0  # That test needs the windows before the step to be within this many standard errors of the reference.
)
_SAME_SIZE = 0.8  # A window with this share of the rows has about the same noise.
_BORROWED_NOISE = 1.7  # A step of three windows is this much noisier against one earlier window than against eight.
_TYPICAL_NOISE = 0.8  # A null is widened for rare events, so most windows show only this share of its noise.

with np.errstate(invalid="ignore"):  # This table converts from half precision faster than a cast does.
    _FROM_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


class StepEvidence:
    """Add one window to the history, and measure a step of each length in every statistic.

    `live` is the number of windows that the monitor has judged, which need not be counted past `LONGEST`.

    Attributes:
        values: The history, with shape (windows, statistics). The other arrays have shape (lengths, statistics).
        before: The mean before each step.
        steps: The size of each step.
        noise: Its standard deviation in healthy traffic.
        from_past: The step in standard errors, of the reference or of the recent windows, whichever are larger.
        weights: A factor on the evidence of each statistic, with shape (statistics,), or one for all.
    """

    def __init__(self, history: History, symptoms: Symptoms, live: int) -> None:
        statistics = symptoms.statistics
        self.symptoms, self.statistics, self.lengths = symptoms, statistics, statistics.lengths
        latest, unknown = symptoms.values.clip(-_LARGEST_VALUE, _LARGEST_VALUE), np.isnan(symptoms.values)
        if history.values:
            earlier, rows = _FROM_HALF.take(np.frombuffer(history.values, np.uint16)).reshape(HISTORY, -1), history.rows
            self.borrowed = max(0, history.borrowed - 1)
        else:
            earlier, rows, self.borrowed = statistics.first_history, (statistics.first_rows,) * HISTORY, 0
            if not symptoms.follows_reference:  # The season may have changed since the reference's end.
                earlier, self.borrowed = np.where(self._seasonal() & ~unknown, latest, earlier), BEFORE + 1
        self.values = np.concatenate([earlier[1:], latest[None]], dtype=np.float32)
        self.rows = *rows[1:], symptoms.rows
        if unknown.any():
            self.values[-1, unknown] = self.values[-1 - BEFORE : -1, unknown].mean(0)
        has_switched = bool(history.values) and history.without_times != symptoms.without_times
        self.mixed = HISTORY - 1 if has_switched else max(0, history.mixed - 1)

        self.before, self.steps, self._local = measure_steps(self.values, self.lengths)
        self.noise = self._noise()
        self.from_past = np.abs(self.steps) / np.maximum(self.noise, self._local * statistics.local_weights)
        if live < LONGEST:
            self.from_past[np.array(self.lengths) > live] = 0
        if self.mixed:  # Means given the calendar and means without it cannot be compared.
            self.from_past[:, [one.symptom == "clock" or one.symptom not in DIRECT for one in statistics.subjects]] = 0
        if symptoms.confounded:
            self.from_past[:, statistics.moved_by_context(symptoms.confounded)] = 0
        self.weights: np.ndarray | float = 1.0

    @cached_property
    def evidence(self) -> np.ndarray:
        """Return the evidence against the recent past or against the reference, whichever is stronger."""
        return np.maximum(self.from_past, self._from_reference() * (self.from_past > 0)) * self.weights

    def may_reach(self, evidence: float) -> bool:
        """Say whether any step may have this evidence. Most healthy windows are spared the rest of the work by this."""
        return bool(self.from_past.max(initial=0) * _LARGEST_GAIN * np.max(self.weights) >= evidence)

    def _seasonal(self) -> np.ndarray:
        """Mark the statistics that a change of season may have moved.

        They are those that wander, which means that their recent past predicts them better than the reference does.
        In a season far beyond the reference's, the regressions fail too, and only the steady levels can be trusted.
        """
        symptoms, levels = self.symptoms, self.statistics.levels
        wanders = symptoms.reference_noise[-1] > symptoms.noise[-1]
        if (np.abs(symptoms.values[levels[wanders[levels]]]) >= FAR_EFFECT).any():
            wanders[np.setdiff1d(np.arange(len(wanders)), levels)] = True
        return wanders & ~self.statistics.rising

    def _noise(self) -> np.ndarray:
        noise, rows = self.symptoms.noise, self.symptoms.rows
        if min(self.rows) < rows:  # Earlier windows were smaller, so they are noisier.
            weights = np.square(sum(sides(self.lengths)))
            noise = noise * np.sqrt(weights @ (rows / np.array(self.rows)).clip(1) / weights.sum(1))[:, None]
        return noise * np.where(self._seasonal(), _BORROWED_NOISE, 1) if self.borrowed else noise

    def _from_reference(self) -> np.ndarray | float:
        """Return the evidence that a statistic has left its value in the reference, which it had until the step.

        The reference is a longer baseline than the recent past, so this test is the keener one for a statistic that
        does not wander.
        """
        if min(self.rows[-LONGEST:]) < _SAME_SIZE * self.symptoms.rows:
            return 0.0
        noise = self.symptoms.reference_noise
        errors = np.maximum(
            self.noise / _LARGEST_GAIN, self._local * self.statistics.local_weights / _LARGEST_LOCAL_GAIN
        )
        evidence = np.minimum(np.abs(self.before + self.steps) / noise, np.abs(self.steps) / errors)
        return evidence * (np.abs(self.before) < _STILL_USUAL * noise[-1])

    @cached_property
    def against_ramps(self) -> np.ndarray:
        """Return twice the log-likelihood ratio of each step against the ramp that fits the same windows best."""
        errors = np.maximum(_TYPICAL_NOISE * self.noise, self._local) / standard_errors(self.lengths)
        return step_against_ramp(self.values, self.lengths) / np.square(errors)
