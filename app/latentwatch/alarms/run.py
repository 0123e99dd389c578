"""Apply the alarm rule to a run of windows, and give the JSON that users see. `check` and `serve` share this."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from latentwatch.alarms.batch import update_with_batches
from latentwatch.alarms.budget import FalseAlarmBudget
from latentwatch.alarms.cost import with_costs
from latentwatch.alarms.state import AlarmState, Incident, ScoredWindow


@dataclass(frozen=True, slots=True)
class AlarmRun:
    """Hold the result of the alarm rule on successive windows.

    Attributes:
        state: The state after the last window.
        windows: The windows, in order.
        alarms: For each window, whether an incident was open after it.
        changes: Each incident as it opened, and again as it resolved.
    """

    state: AlarmState
    windows: list[ScoredWindow]
    alarms: list[bool]
    changes: list[Incident]

    @property
    def incidents(self) -> list[Incident]:
        """Return each incident once, in its latest state."""
        return list({incident.id: incident for incident in self.changes}.values())

    def window_documents(self) -> list[dict[str, Any]]:
        """Return each window as the JSON that users see, which leaves out the verdict's internal fields."""
        return [
            {"window": scored.window, "time": scored.time, "alarm": alarm, **scored.verdict.to_dict()}
            for scored, alarm in zip(self.windows, self.alarms, strict=True)
        ]


def evaluate(
    state: AlarmState, windows: Iterable[ScoredWindow], budget: FalseAlarmBudget, prefix: str = ""
) -> AlarmRun:
    """Apply the alarm rule to each window in turn.

    Args:
        state: The state before the first window. `AlarmState()` is that of a new monitor.
        windows: The windows and their verdicts, in order.
        budget: How rarely healthy traffic may open an incident.
        prefix: The text that starts each incident's id.
    """
    seen, alarms = [], []
    changes: list[Incident] = []
    for scored in windows:
        state, changed = with_costs(state, *update_with_batches(state, scored, budget, prefix), scored)
        seen.append(scored)
        alarms.append(bool(state.open))
        changes += changed
    return AlarmRun(state, seen, alarms, changes)


def incident_document(incident: Incident) -> dict[str, Any]:
    """Return an incident as the JSON that users see."""
    return {"state": "open" if incident.is_open else "resolved", **msgspec.to_builtins(incident)}
