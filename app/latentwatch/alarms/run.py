"""A run of windows through the rule, and the JSON that users see of it. `check` and `serve` both use this."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from latentwatch.alarms.budget import FalseAlarmBudget
from latentwatch.alarms.rule import AlarmState, Incident, ScoredWindow, update_alarm
from latentwatch.core.results import Verdict

_SHOWN = [name for name in Verdict.__dataclass_fields__ if name != "levels"]


@dataclass(frozen=True, slots=True)
class AlarmRun:
    state: AlarmState  # after the last window
    windows: list[ScoredWindow]
    alarms: list[bool]  # whether an incident was open after each window
    changes: list[Incident]  # each incident as it opened, and again as it resolved

    @property
    def incidents(self) -> list[Incident]:
        """Each incident once, in its latest state."""
        return list({incident.id: incident for incident in self.changes}.values())

    def window_documents(self) -> list[dict[str, Any]]:
        documents = []
        for scored, alarm in zip(self.windows, self.alarms, strict=True):
            verdict = {name: getattr(scored.verdict, name) for name in _SHOWN}
            documents.append(
                {"window": scored.window, "time": scored.time, "alarm": alarm, **msgspec.to_builtins(verdict)}
            )
        return documents


def evaluate(
    state: AlarmState, windows: Iterable[ScoredWindow], budget: FalseAlarmBudget, prefix: str = ""
) -> AlarmRun:
    seen, alarms, changes = [], [], []
    for scored in windows:
        state, change = update_alarm(state, scored, budget, prefix)
        seen.append(scored)
        alarms.append(state.incident is not None)
        if change:
            changes.append(change)
    return AlarmRun(state, seen, alarms, changes)


def incident_document(incident: Incident) -> dict[str, Any]:
    return {"state": "open" if incident.is_open else "resolved", **msgspec.to_builtins(incident)}
