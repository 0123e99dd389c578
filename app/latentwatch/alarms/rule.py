"""When to open an incident and when to resolve it: two cumulative sums, one for each direction.

Pressure adds up log-likelihood ratios, so healthy traffic takes at least e^threshold windows to reach the
threshold (Lorden, 1971). docs/alarms.md explains the rule.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from msgspec import Struct, field, structs

from latentwatch.alarms.budget import FalseAlarmBudget, WindowRate
from latentwatch.alarms.column_cusum import EFFECT_FLOOR, ColumnCusum, update_column_cusums
from latentwatch.core.results import Feature, OutlierRow, Verdict

_NATS_PER_SIGMA = 3.0
_LARGEST_DROP = 1.0  # in sigmas, so that a fault in every other window still adds up
_CALM_MARGIN = 0.75  # evidence must lie this far below zero to count as recovery
_CALM_STEP = 1.5
_CALM_NEEDED = 4.0
_PLAIN_TO_SEE = 100.0  # rows × effect²: ten standard errors
_LINGERING = 0.15  # of the pressure of a lean

Ending = Literal["recovered", "replaced", "removed"]  # said of the traffic, the reference and the monitor


@dataclass(frozen=True, slots=True, kw_only=True)
class Incident:
    id: str
    began_window: int  # where evidence started to add up: the best guess at the change
    began_at: float | None
    opened_window: int
    opened_at: float | None
    resolved_window: int | None = None
    resolved_at: float | None = None
    ending: Ending | None = None
    reference: str
    rows: int  # this and the rest describe the strongest window before it opened
    score: float
    p_value: float
    effect: float
    summary: str
    features: tuple[Feature, ...]
    unusual_window: int
    unusual_rows: tuple[OutlierRow, ...]

    @property
    def is_open(self) -> bool:
        return self.resolved_window is None


@dataclass(frozen=True, slots=True, kw_only=True)
class ScoredWindow:
    window: int
    time: float | None  # Unix seconds at which it closed, where known
    verdict: Verdict


class AlarmState(Struct, frozen=True, kw_only=True):
    window_rate: WindowRate = field(default=WindowRate(), name="pace")
    cusum_ratio: float = field(default=0.0, name="pressure")  # the share of the way to an incident
    began: tuple[int, float | None] | None = None  # the window, and its time, since which pressure has held
    strongest: ScoredWindow | None = None
    column_cusums: tuple[ColumnCusum, ...] = field(default=(), name="leans")
    recovery_sum: float = field(default=0.0, name="calm")
    incident: Incident | None = None  # the open one


class AlarmUpdate(NamedTuple):
    state: AlarmState
    change: Incident | None = None  # the incident that this window opened or resolved


def update_alarm(state: AlarmState, scored: ScoredWindow, budget: FalseAlarmBudget, prefix: str = "") -> AlarmUpdate:
    """Take one window into account. An incident's id is `prefix` and the number of the window that opened it."""
    if scored.verdict.status != "judged":
        return AlarmUpdate(state)
    window_rate = state.window_rate.after(scored.time)
    column_cusums = update_column_cusums(
        state.column_cusums, scored.verdict.levels, (scored.window, scored.time), budget.in_windows(window_rate)
    )
    state = structs.replace(state, window_rate=window_rate, column_cusums=column_cusums)
    if state.incident is None:
        return _watch(state, scored, budget, prefix)
    return _await_recovery(state, state.incident, scored)


def reset(state: AlarmState, window: int, time: float | None, ending: Ending = "replaced") -> AlarmUpdate:
    """For a new reference, from `window` on: evidence against the old one says nothing about it."""
    ended = state.incident and structs.replace(state.incident, resolved_window=window, resolved_at=time, ending=ending)
    return AlarmUpdate(AlarmState(window_rate=state.window_rate), ended)


def fewest_windows_to_alarm(*, autocorrelated: bool) -> int:
    """Return how many windows the strongest possible change takes to open an incident."""
    return math.ceil(1 / _largest_step(autocorrelated=autocorrelated))


def _largest_step(*, autocorrelated: bool) -> float:
    return 0.4 if autocorrelated else 0.6


def _evidence(verdict: Verdict) -> float:
    if verdict.gross:
        return math.inf
    return verdict.evidence if verdict.effect >= EFFECT_FLOOR else min(verdict.evidence, -_CALM_MARGIN - _CALM_STEP)


def _watch(state: AlarmState, scored: ScoredWindow, budget: FalseAlarmBudget, prefix: str) -> AlarmUpdate:
    verdict = scored.verdict
    nats = _NATS_PER_SIGMA * verdict.weight * max(_evidence(verdict), -_LARGEST_DROP)
    most = _largest_step(autocorrelated=verdict.weight <= 0.99)
    cusum_ratio = state.cusum_ratio + min(most, nats / math.log(budget.in_windows(state.window_rate)))
    began = state.began or (scored.window, scored.time)
    strongest = max(scored, state.strongest or scored, key=lambda window: window.verdict.score)
    if cusum_ratio >= 1:
        shown = strongest.verdict
    elif state.column_cusums and (cusum := state.column_cusums[0]).cusum_ratio >= 1:
        culprit = Feature(cusum.column, round(cusum.score, 2), cusum.change)
        began, summary = cusum.began, f"{cusum.column}: {cusum.change}"
        shown = replace(strongest.verdict, effect=cusum.shift, summary=summary, features=(culprit,))
        strongest = scored  # for its rows, which are still at hand to be drawn with this column first
    elif cusum_ratio > 0:
        return AlarmUpdate(structs.replace(state, cusum_ratio=cusum_ratio, began=began, strongest=strongest))
    else:
        return AlarmUpdate(AlarmState(window_rate=state.window_rate, column_cusums=state.column_cusums))
    incident = Incident(
        id=f"{prefix}{scored.window}",
        began_window=began[0],
        began_at=began[1],
        opened_window=scored.window,
        opened_at=scored.time,
        reference=shown.reference,
        rows=shown.rows,
        score=shown.score,
        p_value=shown.p_value,
        effect=shown.effect,
        summary=shown.summary,
        features=shown.features[:5],
        unusual_window=strongest.window,
        unusual_rows=strongest.verdict.unusual_rows,
    )
    return AlarmUpdate(
        AlarmState(
            window_rate=state.window_rate, column_cusums=state.column_cusums, cusum_ratio=1.0, incident=incident
        ),
        incident,
    )


def _await_recovery(state: AlarmState, incident: Incident, scored: ScoredWindow) -> AlarmUpdate:
    verdict = scored.verdict
    # A window too small to have shown the drift says little about its end.
    power_factor = min(1.0, verdict.rows * max(1 / incident.rows, incident.effect**2 / _PLAIN_TO_SEE))
    step = math.sqrt(verdict.weight) * min(_CALM_STEP * power_factor, -_evidence(verdict) - _CALM_MARGIN)
    recovery_sum = max(0.0, state.recovery_sum + step)
    # A drift that was slow to show is as slow to rule out; resolving it on the usual evidence would flap.
    build_up = incident.opened_window - incident.began_window
    needed = _CALM_NEEDED * min(4.0, max(1.0, build_up * verdict.weight / 2))
    leaning = {cusum.column for cusum in state.column_cusums if cusum.cusum_ratio > _LINGERING}
    if recovery_sum < needed or (build_up > 3 and any(feature.name in leaning for feature in incident.features[:1])):
        return AlarmUpdate(structs.replace(state, recovery_sum=recovery_sum))
    resolved = replace(incident, resolved_window=scored.window, resolved_at=scored.time, ending="recovered")
    return AlarmUpdate(AlarmState(window_rate=state.window_rate), resolved)
