"""Open and resolve incidents, several at once. docs/alarm-rule.md explains the rule to users.

Findings come from four sources: steps in the symptom statistics, rare values that have gone, the whole-row CUSUM, and
each column's CUSUM. Each judged window goes through the same stages:

1. Follow the findings of each open incident, and resolve the incident if all of them have ended.
2. Collect the new findings, and drop those that an open incident accounts for.
3. Add a finding that began with an open incident to that incident.
4. Make one new incident of the rest. It is critical if any of them is, and otherwise a warning.

The limits were chosen by hand. They bound the size of the state, and the messages that one monitor can cause.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from latentwatch.alarms import whole_rows
from latentwatch.alarms.budget import FalseAlarmBudget
from latentwatch.alarms.causes import Predictors, accounts_for, began_with, rank
from latentwatch.alarms.column_cusum import ColumnCusum, update_column_cusums
from latentwatch.alarms.opening import MAX_TRACKED, open_incident
from latentwatch.alarms.output_causes import with_cause_first
from latentwatch.alarms.state import AlarmState, Ending, Incident, OpenFinding, OpenIncident, ScoredWindow
from latentwatch.alarms.steps import MATERIAL_EFFECT, StepTest, follow_step
from latentwatch.core.findings import Severity
from latentwatch.core.results import MeanShifts, Verdict
from latentwatch.core.steps import LONGEST

MAX_OPEN = {"critical": 8, "warning": 4}  # Further findings join the newest incident of their severity.
_MAX_COLUMNS = 256
_LONGEST_WAIT = 3  # A warning waits at most this many windows for a critical step.
_SETTLING = 2  # For this many windows after it opens, an incident takes in the columns that the verdicts blame.


class AlarmUpdate(NamedTuple):
    """Hold the new state and the changes: the incidents that have resolved, and then one that has opened, if any."""

    state: AlarmState
    changes: tuple[Incident, ...] = ()


def update_alarm(state: AlarmState, scored: ScoredWindow, budget: FalseAlarmBudget, prefix: str = "") -> AlarmUpdate:
    """Take one window into account. An incident's id is `prefix` and the number of the window that opened it."""
    verdict, symptoms, now = scored.verdict, scored.verdict.symptoms, (scored.window, scored.time)
    if verdict.status != "judged":
        return AlarmUpdate(state)
    if state.reference not in (None, verdict.reference):  # Another reference has other statistics.
        state, replaced = reset(state, *now)
        state, opened = update_alarm(state, scored, budget, prefix)
        return AlarmUpdate(state, replaced + opened)
    window_rate, recent = state.window_rate.after(scored.time), (*state.recent[1 - LONGEST :], now)
    windows = budget.in_windows(window_rate)
    column_cusums = update_column_cusums(state.column_cusums, _levels(verdict), now, windows)
    outputs = verdict.model.predictions if verdict.model else ()
    creeping = {column for one in state.open if one.incident.severity == "warning" for column in one.columns}
    numbers = [number for number, _ in recent]
    steps = StepTest(state.history, symptoms, numbers, windows, outputs, creeping) if symptoms else None
    predictors = symptoms.statistics.predictors if symptoms else {}

    followed = [_follow(one, scored, steps, column_cusums) for one in state.open]
    incidents, ended = [one for one in followed if one.tracked], [one for one in followed if not one.tracked]
    changes = [_resolved(one.incident, *now, "recovered") for one in ended]
    recovered_columns = {column for one in ended for column in one.columns}
    column_cusums = tuple(
        column_cusum for column_cusum in column_cusums if column_cusum.column not in recovered_columns
    )
    cusum = whole_rows.accumulate(state.whole_rows, scored, followed, windows)

    found = [
        *(steps.findings() if steps else ()),
        *(OpenFinding(finding=one.finding()) for one in column_cusums if one.cusum_ratio >= 1),
    ]
    if of_rows := whole_rows.rows_finding(cusum, followed, steps):
        found.append(of_rows)
    found = _unaccounted(found, followed, predictors)
    for position, owner in enumerate(incidents):
        late = [one for one in found if began_with(owner, one.finding)]
        incidents[position], found = _joined(owner, late), [one for one in found if not began_with(owner, one.finding)]

    # A warning waits while a material step in its column nears the threshold, so that one cause makes one incident.
    support = _unaccounted(steps.hints(), followed, predictors) if steps and found else []
    support = [one for one in support if one.position not in {other.position for other in found}]
    is_critical = any(one.finding.severity == "critical" for one in found)
    columns = {one.finding.subject.column for one in found}
    rising = [one.finding for one in support if one.finding.subject.column in columns]
    is_rising = any(one.severity == "critical" for one in rising)
    if all(one.position is None for one in found):  # A CUSUM can be quicker than the shortest step.
        is_rising = any(one.effect >= MATERIAL_EFFECT for one in rising)
    waits = bool(found) and not is_critical and is_rising and state.waited < _LONGEST_WAIT
    if found and not waits:
        times = dict([*recent, *(column_cusum.began for column_cusum in column_cusums), cusum.began or now])
        ranked = with_cause_first(rank(found, support, steps.blame if steps else lambda column: 0.0), support, outputs)
        severity: Severity = "critical" if is_critical else "warning"
        new = open_incident(ranked, severity, scored, cusum.strongest if of_rows else None, times, prefix)
        alike = [i for i, one in enumerate(incidents) if one.incident.severity == new.incident.severity]
        if len(alike) < MAX_OPEN[new.incident.severity]:
            incidents.append(new)
            changes.append(new.incident)
        else:
            incidents[alike[-1]] = _joined(incidents[alike[-1]], new.tracked)
    if changes or (of_rows and not waits):
        cusum = whole_rows.restart(verdict)

    history = steps.history(recovered_columns) if steps else state.history
    waited = state.waited + 1 if waits else 0
    after = AlarmState(
        window_rate=window_rate,
        reference=verdict.reference,
        recent=recent,
        history=history,
        whole_rows=cusum,
        column_cusums=column_cusums,
        waited=waited,
        open=tuple(incidents),
    )
    return AlarmUpdate(after, tuple(changes))


def reset(state: AlarmState, window: int, time: float | None, ending: Ending = "replaced") -> AlarmUpdate:
    """End every incident and forget all evidence, for a new reference from `window` on."""
    return AlarmUpdate(
        AlarmState(window_rate=state.window_rate),
        tuple(_resolved(one.incident, window, time, ending) for one in state.open),
    )


def _resolved(incident: Incident, window: int, time: float | None, ending: Ending) -> Incident:
    return replace(incident, resolved_window=window, resolved_at=time, ending=ending)


def _levels(verdict: Verdict) -> MeanShifts:
    """Return the shifts of the columns' means, less what a new mix of the context explains."""
    levels, symptoms = verdict.levels, verdict.symptoms
    if not symptoms or not symptoms.confounded:
        return levels
    means = {column: symptoms.statistics.means(column) for column in symptoms.confounded}
    given_context = {column: float(np.nan_to_num(symptoms.values[some[0]])) for column, some in means.items() if some}
    return replace(levels, shifts=tuple(map(given_context.get, levels.names, levels.shifts)))


def _follow(
    owner: OpenIncident, scored: ScoredWindow, steps: StepTest | None, column_cusums: Sequence[ColumnCusum]
) -> OpenIncident:
    """Update the recovery of each finding of an open incident, and drop the findings that have ended."""
    tracked = []
    for one in owner.tracked:
        if steps and one.position is not None:
            tracked.append(follow_step(one, steps))
        else:  # A window that is too small for the symptoms still has the whole-row test.
            tracked.append(whole_rows.follow_rows(one, owner, scored.verdict, column_cusums))
    if scored.window - owner.incident.opened_window <= _SETTLING and not scored.verdict.gross:
        # The blame for a broken relation moves among its columns from one window to the next.
        owner = whole_rows.with_blamed(owner, scored.verdict)
    return replace(owner, tracked=tuple(one for one in tracked if one.recovery < 1))


def _unaccounted(
    found: list[OpenFinding], incidents: Sequence[OpenIncident], predictors: Predictors
) -> list[OpenFinding]:
    """Return the findings that no open incident accounts for."""
    return [one for one in found if not any(accounts_for(owner, one, predictors) for owner in incidents)]


def _joined(owner: OpenIncident, found: Sequence[OpenFinding]) -> OpenIncident:
    """Let an open incident explain more findings. What its receivers were told stays as it was."""
    if not found:
        return owner
    known = {one.finding.subject for one in owner.tracked}
    own = [one for one in found if one.finding.subject not in known and not one.is_indirect]
    tracked = [*owner.tracked, *own]
    columns = dict.fromkeys([*owner.columns, *(one.finding.subject.column for one in found)])
    return replace(owner, tracked=tuple(tracked[:MAX_TRACKED]), columns=tuple(columns)[:_MAX_COLUMNS])
