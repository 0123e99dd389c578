"""A pure rule: verdicts in, incident changes out. No clock and no I/O."""

from latentwatch.alarms.budget import FalseAlarmBudget
from latentwatch.alarms.rule import AlarmState, Incident, ScoredWindow, fewest_windows_to_alarm, reset
from latentwatch.alarms.run import AlarmRun, evaluate, incident_document

__all__ = [
    "AlarmRun",
    "AlarmState",
    "FalseAlarmBudget",
    "Incident",
    "ScoredWindow",
    "evaluate",
    "fewest_windows_to_alarm",
    "incident_document",
    "reset",
]
