"""A pure rule: verdicts in, incident changes out. No clock and no I/O."""

from latentwatch.alarms.budget import Budget
from latentwatch.alarms.rule import AlarmState, Incident, ScoredWindow, Step, advance

__all__ = ["AlarmState", "Budget", "Incident", "ScoredWindow", "Step", "advance"]
