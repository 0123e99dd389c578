"""Open and resolve incidents, several at once. docs/alarms.md explains the rule to users.

Findings come from four sources: steps in the symptom statistics, rare values that have gone, the whole-row CUSUM, and
each column's CUSUM. Each judged window goes through the same stages:

1. Follow the findings of each open incident, and resolve the incident if all of them have ended.
2. Collect the new findings, and drop those that an open incident accounts for.
3. Add a finding that began with an open incident to that incident.
4. Make one new incident of the rest. It is critical if any of them is, and otherwise a warning.

The limits were chosen by hand. They bound the size of the state, and the messages that one monitor can cause.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from latentwatch.alarms import whole_rows
from latentwatch.alarms.budget import FalseAlarmBudget
from latentwatch.alarms.causes import accounts_for, began_with, follows_from, rank
from latentwatch.alarms.column_cusum import ColumnCusum, update_column_cusums
from latentwatch.alarms.state import AlarmState, Ending, Incident, OpenFinding, OpenIncident, RowsCusum, ScoredWindow
from latentwatch.alarms.steps import StepTest, follow_step
from latentwatch.core.findings import INDIRECT, Finding, Severity
from latentwatch.core.results import Feature
from latentwatch.core.steps import LONGEST
from latentwatch.core.wording import describe, headline

MAX_OPEN = {"critical": 8, "warning": 4}  # Further findings join the newest incident of their severity.
_MAX_TRACKED = 32  # One incident tracks at most this many findings.
_MAX_COLUMNS = 256
_MAX_SHOWN = 5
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
    column_cusums = update_column_cusums(state.column_cusums, verdict.levels, now, windows)
    steps = StepTest(state.history, symptoms, [number for number, _ in recent], windows) if symptoms else None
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
    if of_rows := whole_rows.rows_finding(cusum, followed, has_steps=steps is not None):
        found.append(_as_warning(of_rows) if steps and _only_broke_ties(of_rows, cusum, steps) else of_rows)
    found = _without_lone_unseen(_unaccounted(found, followed, predictors))
    for position, owner in enumerate(incidents):
        late = [one for one in found if began_with(owner, one.finding)]
        incidents[position], found = _joined(owner, late), [one for one in found if not began_with(owner, one.finding)]

    # A warning waits while a critical step in its column nears the threshold, so that one cause makes one incident.
    support = _unaccounted(steps.hints(), followed, predictors) if steps and found else []
    support = [one for one in support if one.position not in {other.position for other in found}]
    is_critical = any(one.finding.severity == "critical" for one in found)
    columns = {one.finding.subject.column for one in found}
    is_rising = any(one.finding.severity == "critical" and one.finding.subject.column in columns for one in support)
    waits = bool(found) and not is_critical and is_rising and state.waited < _LONGEST_WAIT
    if found and not waits:
        times = dict([*recent, *(column_cusum.began for column_cusum in column_cusums), cusum.began or now])
        new = _open(
            found,
            rank(found, support, steps.blame if steps else lambda column: 0.0),
            scored,
            cusum.strongest if of_rows else None,
            times,
            prefix,
        )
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


def _follow(
    owner: OpenIncident, scored: ScoredWindow, steps: StepTest | None, column_cusums: Sequence[ColumnCusum]
) -> OpenIncident:
    """Update the recovery of each finding of an open incident, and drop the findings that have ended."""
    tracked = []
    for one in owner.tracked:
        if one.position is None:
            one = whole_rows.follow_rows(one, owner, scored.verdict, column_cusums)
        elif steps:
            one = follow_step(one, steps)
        tracked.append(one)
    if scored.window - owner.incident.opened_window <= _SETTLING and not scored.verdict.gross:
        # The blame for a broken relation moves among its columns from one window to the next.
        owner = whole_rows.with_blamed(owner, scored.verdict)
    return replace(owner, tracked=tuple(one for one in tracked if one.recovery < 1))


def _only_broke_ties(of_rows: OpenFinding, cusum: RowsCusum, steps: StepTest) -> bool:
    """Say whether the whole-row test blames a column for a shift that is not material in the column's own spread.

    That test reads ranks, and a small offset moves the ranks of a column with many ties a long way. Its rounding hides
    only an offset of up to 0.05 standard deviations, so this check covers those from there to `MATERIAL_EFFECT`.
    """
    assert cusum.strongest is not None
    column, verdict = of_rows.finding.subject.column, cusum.strongest.verdict
    described = {one.subject.symptom for one in verdict.findings if one.subject.column == column}
    if verdict.gross or column not in steps.statistics.by_column or not described & {"median_shift", "mean_shift"}:
        return False
    material = (one.finding.subject for one in steps.hints() if one.finding.severity == "critical")
    return not any(subject.column == column and subject.symptom != "unseen" for subject in material)


def _as_warning(one: OpenFinding) -> OpenFinding:
    return replace(one, finding=replace(one.finding, severity="warning"))


def _unaccounted(
    found: list[OpenFinding], incidents: Sequence[OpenIncident], predictors: Mapping[str, Mapping[str, float]]
) -> list[OpenFinding]:
    """Return the findings that no open incident accounts for."""
    return [one for one in found if not any(accounts_for(owner, one.finding, predictors) for owner in incidents)]


def _without_lone_unseen(found: list[OpenFinding]) -> list[OpenFinding]:
    """Drop each "unseen" finding that is the only one in its column, because unseen values alone are harmless."""
    changed = {one.finding.subject.column for one in found if one.finding.subject.symptom != "unseen"}
    return [one for one in found if one.finding.subject.column in changed]


def _joined(owner: OpenIncident, found: Sequence[OpenFinding]) -> OpenIncident:
    """Let an open incident explain more findings. What its receivers were told stays as it was."""
    if not found:
        return owner
    known = {one.finding.subject for one in owner.tracked}
    own = [one for one in found if one.finding.subject not in known and not _is_indirect(one)]
    tracked = [*owner.tracked, *own]
    columns = dict.fromkeys([*owner.columns, *(one.finding.subject.column for one in found)])
    return replace(owner, tracked=tuple(tracked[:_MAX_TRACKED]), columns=tuple(columns)[:_MAX_COLUMNS])


def _open(
    found: list[OpenFinding],
    ranked: list[OpenFinding],
    scored: ScoredWindow,
    strongest: ScoredWindow | None,
    times: dict[int, float | None],
    prefix: str,
) -> OpenIncident:
    """Make one incident of the findings.

    `strongest` is the highest-scoring window of the whole-row CUSUM, or None if that sum has not reached its threshold.
    `times` maps the numbers of windows to their times.
    """
    severity: Severity = "critical" if any(one.finding.severity == "critical" for one in found) else "warning"
    # A column's CUSUM that reaches its threshold now is a slow drift, and is not part of a sudden fault.
    ranked = [one for one in ranked if severity == "warning" or one.finding.subject.symptom != "drift"] or ranked
    if any(one.position is not None and one.finding.severity == severity for one in ranked):
        ranked = [one for one in ranked if one.position is not None]  # Steps are more specific and resolve sooner.
    firsts: dict[str, Finding] = {}
    for one in ranked:
        firsts.setdefault(one.finding.subject.column, one.finding)
    cause = ranked[0].finding
    shown = strongest if strongest and cause.subject.symptom == "rows" else scored
    # A column that shows nothing but a broken relation most likely only follows the cause.
    own = {one.finding.subject.column for one in ranked if not _is_indirect(one)}
    summarised = listed = [one for name, one in firsts.items() if one is cause or name in own]
    if cause.subject.column not in own:  # The fault may then lie in any of the columns.
        listed = list(firsts.values())
    elif symptoms := scored.verdict.symptoms:
        predictors = symptoms.statistics.predictors
        summarised = listed = [
            one for one in firsts.values() if one in summarised or not follows_from(cause, one, predictors)
        ]
    if cause.subject.symptom == "rows":
        features = list(shown.verdict.features)
        summary = shown.verdict.summary or "; ".join(
            f"{f.name}: {f.change or 'differs from the reference'}" for f in features[:1]
        )
    else:
        features = [Feature(one.subject.column, round(one.evidence, 2), describe([one])) for one in listed]
        summary = "; ".join(headline([one]) for one in summarised[:3]) + (
            f"; and {len(summarised) - 3} more" if len(summarised) > 3 else ""
        )
    verdict, began = shown.verdict, cause.began_window
    incident = Incident(
        id=f"{prefix}{scored.window}",
        severity=severity,
        slice=dict([cause.subject.slice]) if cause.subject.slice else None,
        findings=tuple(listed[:_MAX_SHOWN]),
        began_window=began,
        began_at=times.get(began),
        opened_window=scored.window,
        opened_at=scored.time,
        reference=verdict.reference,
        rows=verdict.rows,
        score=verdict.score,
        p_value=verdict.p_value,
        effect=cause.effect,
        summary=summary,
        features=tuple(features[:_MAX_SHOWN]),
        unusual_window=shown.window,
        unusual_rows=verdict.unusual_rows,
    )
    # Broken relations of other columns do not keep the incident open. They end with the cause, and the next fault may
    # break them again.
    tracked = [one for one in ranked if one.finding.subject.column == cause.subject.column or not _is_indirect(one)]
    owner = OpenIncident(
        incident=incident,
        tracked=tuple(tracked[:_MAX_TRACKED]),
        columns=tuple(firsts),
        is_wide=len(firsts) > _MAX_TRACKED,
    )
    return whole_rows.with_blamed(owner, (strongest or scored).verdict)


def _is_indirect(one: OpenFinding) -> bool:
    return one.finding.subject.symptom in INDIRECT
