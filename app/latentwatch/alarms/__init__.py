"""A pure rule: verdicts in, incident changes out. No clock and no I/O."""

from latentwatch.alarms.budget import Budget
from latentwatch.alarms.rule import AlarmState, Incident, ScoredWindow, start_afresh
from latentwatch.alarms.run import Ledger, fold, incident_document

__all__ = ["AlarmState", "Budget", "Incident", "Ledger", "ScoredWindow", "fold", "incident_document", "start_afresh"]
