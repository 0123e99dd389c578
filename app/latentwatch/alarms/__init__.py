"""Turn verdicts into incidents, and decide what receivers are sent. The code is pure: it has no clock and no I/O."""

from latentwatch.alarms.budget import FalseAlarmBudget
from latentwatch.alarms.rule import reset, update_alarm
from latentwatch.alarms.run import AlarmRun, evaluate, incident_document
from latentwatch.alarms.state import AlarmState, Incident, ScoredWindow
from latentwatch.alarms.whole_rows import fewest_windows_to_alarm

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
    "update_alarm",
]
