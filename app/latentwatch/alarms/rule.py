"""Decide when an incident opens and when it resolves. docs/alarms.md explains the rule to users.

A monitor is in one of three states, and each judged window may move it to another:

    quiet    The CUSUM of the verdicts' evidence is zero. Any evidence makes the monitor suspect.
    suspect  That CUSUM is above zero. If it falls to zero, the monitor is quiet again.
    open     That CUSUM, or the CUSUM of one column, has reached its threshold, and an incident is open. A third CUSUM
             adds up the evidence of recovery. When it is high enough, the incident resolves and the monitor is quiet.

The CUSUM (cumulative sum) adds log-likelihood ratios, so healthy traffic takes at least e^threshold windows on average
to reach the threshold (Lorden, 1971). The threshold is therefore the log of the false-alarm budget.

The constants were chosen by hand. Those for opening trade a quick alarm against alarms on short bursts, and those for
recovery trade a quick resolution against an incident that opens again. benchmarks/budget.py measures the false alarms.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from msgspec import Struct, field, structs

from latentwatch.alarms.budget import FalseAlarmBudget, WindowRate
from latentwatch.alarms.column_cusum import EFFECT_FLOOR, ColumnCusum, update_column_cusums
from latentwatch.core.results import Feature, OutlierRow, Verdict
from latentwatch.core.wording import describe, headline

_NATS_PER_SIGMA = 3.0  # Each standard deviation of evidence adds this much to the CUSUM.
_LARGEST_DROP = 1.0  # A healthy window takes away at most this evidence, so a fault in every other window adds up.
_RECOVERY_MARGIN = 0.75  # Evidence must lie this far below zero to count as recovery.
_LARGEST_RECOVERY_STEP = 1.5
_RECOVERY_THRESHOLD = 4.0  # With the largest step, this takes three windows.
_FULL_POWER = 100.0  # With rows × effect² this large, a window would show the change at ten standard errors.
_STILL_SHIFTED = 0.15  # A column whose CUSUM is above this share of its threshold has not recovered.

Ending = Literal["recovered", "replaced", "removed"]  # These are said of the traffic, the reference and the monitor.


@dataclass(frozen=True, slots=True, kw_only=True)
class Incident:
    """Record one period in which the traffic differed from the reference. Users see every field.

    It `began` where evidence started to add up, which is the best estimate of the change, and `opened` where the
    evidence was enough. Times are in Unix seconds, or None if unknown. The fields from `reference` to `features` come
    from the verdict with the highest score between the two. `unusual_rows` are rows of the window `unusual_window`.
    """

    id: str
    began_window: int
    began_at: float | None
    opened_window: int
    opened_at: float | None
    resolved_window: int | None = None
    resolved_at: float | None = None
    ending: Ending | None = None
    reference: str
    rows: int
    score: float
    p_value: float
    effect: float
    summary: str
    features: tuple[Feature, ...]
    unusual_window: int
    unusual_rows: tuple[OutlierRow, ...]

    @property
    def is_open(self) -> bool:
        """Say whether the incident has not resolved yet."""
        return self.resolved_window is None


@dataclass(frozen=True, slots=True, kw_only=True)
class ScoredWindow:
    """Hold a window's number, the time at which it closed (in Unix seconds, or None if unknown) and its verdict."""

    window: int
    time: float | None
    verdict: Verdict


class AlarmState(Struct, frozen=True, kw_only=True):
    """Hold all that the rule remembers between windows. It is stored as JSON, and a stored key never changes.

    Attributes:
        window_rate: How often windows arrive, which turns a budget in time into one in windows.
        cusum_ratio: The CUSUM of the verdicts' evidence divided by its threshold. It is 1 while an incident is open.
        began: While the monitor is suspect, the number and the time of the window in which that CUSUM left zero.
        strongest: While the monitor is suspect, the window with the highest score since then.
        column_cusums: The columns' CUSUMs that are above zero, the highest first.
        recovery_sum: While an incident is open, the CUSUM of the evidence that it is over.
        incident: The open incident, if there is one.
    """

    window_rate: WindowRate = field(default=WindowRate(), name="pace")
    cusum_ratio: float = field(default=0.0, name="pressure")
    began: tuple[int, float | None] | None = None
    strongest: ScoredWindow | None = None
    column_cusums: tuple[ColumnCusum, ...] = field(default=(), name="leans")
    recovery_sum: float = field(default=0.0, name="calm")
    incident: Incident | None = None


class AlarmUpdate(NamedTuple):
    """Hold the new state, and the incident that has just opened or resolved, if one has."""

    state: AlarmState
    change: Incident | None = None


def update_alarm(state: AlarmState, scored: ScoredWindow, budget: FalseAlarmBudget, prefix: str = "") -> AlarmUpdate:
    """Apply the rule to one window. An incident's id is `prefix` and the number of the window that opened it."""
    if scored.verdict.status != "judged":
        return AlarmUpdate(state)
    window_rate = state.window_rate.after(scored.time)
    windows = budget.in_windows(window_rate)
    cusums = update_column_cusums(state.column_cusums, scored.verdict.levels, (scored.window, scored.time), windows)
    state = structs.replace(state, window_rate=window_rate, column_cusums=cusums)
    if state.incident is None:
        return _while_closed(state, scored, math.log(windows), prefix)
    return _while_open(state, state.incident, scored)


def reset(state: AlarmState, window: int, time: float | None, ending: Ending = "replaced") -> AlarmUpdate:
    """Forget all evidence, and end any open incident at `window`, for the reason that `ending` gives."""
    ended = state.incident and replace(state.incident, resolved_window=window, resolved_at=time, ending=ending)
    return AlarmUpdate(AlarmState(window_rate=state.window_rate), ended)


def fewest_windows_to_alarm(*, autocorrelated: bool) -> int:
    """Return how many windows the strongest possible change takes to open an incident."""
    return math.ceil(1 / _largest_step(autocorrelated=autocorrelated))


def _largest_step(*, autocorrelated: bool) -> float:
    """Return the largest share of the threshold that one window can add.

    No window opens an incident alone. Where windows depend on each other one burst can span two, so it takes three.
    """
    return 0.4 if autocorrelated else 0.6


def _evidence(verdict: Verdict) -> float:
    """Return a window's evidence. A gross fault counts in full, and a negligible effect counts as clearly healthy."""
    if verdict.gross:
        return math.inf
    clearly_healthy = -_RECOVERY_MARGIN - _LARGEST_RECOVERY_STEP
    return verdict.evidence if verdict.effect >= EFFECT_FLOOR else min(verdict.evidence, clearly_healthy)


def _while_closed(state: AlarmState, scored: ScoredWindow, threshold: float, prefix: str) -> AlarmUpdate:
    """Add a window's evidence to a quiet or suspect monitor, which then is quiet, suspect or open."""
    verdict, cusums = scored.verdict, state.column_cusums
    nats = _NATS_PER_SIGMA * verdict.weight * max(_evidence(verdict), -_LARGEST_DROP)
    ratio = state.cusum_ratio + min(_largest_step(autocorrelated=verdict.weight <= 0.99), nats / threshold)
    began = state.began or (scored.window, scored.time)
    strongest = max(scored, state.strongest or scored, key=lambda window: window.verdict.score)
    if ratio >= 1:
        incident = _new_incident(prefix, began, scored, shown=strongest.verdict, unusual=strongest)
    elif cusums and cusums[0].cusum_ratio >= 1:
        # The rows come from this window, because it can still be drawn with the shifted column first.
        shown = _explained_by(strongest.verdict, cusums[0])
        incident = _new_incident(prefix, cusums[0].began, scored, shown=shown, unusual=scored)
    elif ratio > 0:
        return AlarmUpdate(structs.replace(state, cusum_ratio=ratio, began=began, strongest=strongest))
    else:
        return AlarmUpdate(AlarmState(window_rate=state.window_rate, column_cusums=cusums))
    opened = AlarmState(window_rate=state.window_rate, column_cusums=cusums, cusum_ratio=1.0, incident=incident)
    return AlarmUpdate(opened, incident)


def _explained_by(verdict: Verdict, cusum: ColumnCusum) -> Verdict:
    """Return the verdict with its explanation replaced by what one column's CUSUM has found."""
    findings = [cusum.finding()]
    feature = Feature(cusum.column, round(cusum.score, 2), describe(findings))
    return replace(verdict, effect=cusum.shift, summary=headline(findings), features=(feature,))


def _new_incident(
    prefix: str, began: tuple[int, float | None], opened: ScoredWindow, *, shown: Verdict, unusual: ScoredWindow
) -> Incident:
    return Incident(
        id=f"{prefix}{opened.window}",
        began_window=began[0],
        began_at=began[1],
        opened_window=opened.window,
        opened_at=opened.time,
        reference=shown.reference,
        rows=shown.rows,
        score=shown.score,
        p_value=shown.p_value,
        effect=shown.effect,
        summary=shown.summary,
        features=shown.features[:5],
        unusual_window=unusual.window,
        unusual_rows=unusual.verdict.unusual_rows,
    )


def _while_open(state: AlarmState, incident: Incident, scored: ScoredWindow) -> AlarmUpdate:
    """Add a window's evidence of recovery to an open incident, which then stays open or resolves.

    Two things guard against an incident that resolves and opens again. A window that is too small to have shown the
    change counts for less. And a change that was slow to show is as slow to rule out: it needs up to four times the
    evidence, and the CUSUM of its first column must have fallen.
    """
    verdict, windows_to_open = scored.verdict, incident.opened_window - incident.began_window
    power_factor = min(1.0, verdict.rows * max(1 / incident.rows, incident.effect**2 / _FULL_POWER))
    step = min(_LARGEST_RECOVERY_STEP * power_factor, -_evidence(verdict) - _RECOVERY_MARGIN)
    recovery_sum = max(0.0, state.recovery_sum + math.sqrt(verdict.weight) * step)
    threshold = _RECOVERY_THRESHOLD * min(4.0, max(1.0, windows_to_open * verdict.weight / 2))
    shifted = {cusum.column for cusum in state.column_cusums if cusum.cusum_ratio > _STILL_SHIFTED}
    is_still_shifted = windows_to_open > 3 and any(feature.name in shifted for feature in incident.features[:1])
    if recovery_sum < threshold or is_still_shifted:
        return AlarmUpdate(structs.replace(state, recovery_sum=recovery_sum))
    return reset(state, scored.window, scored.time, "recovered")
