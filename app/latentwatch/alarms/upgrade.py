"""Read the rule's state as format 1 stored it, with one incident at most and no severities."""

from typing import Any

import msgspec

from latentwatch.alarms.state import AlarmState, Incident, OpenFinding, OpenIncident, RowsCusum
from latentwatch.core.findings import Finding, Subject


def state_from_format_1(document: dict[str, Any]) -> AlarmState:
    """Convert the decoded JSON of a format-1 state. An open incident stays open, and its recovery starts again."""
    state = msgspec.convert(document, AlarmState)
    if document["incident"] is not None:
        return msgspec.structs.replace(state, open=(as_open(msgspec.convert(document["incident"], Incident)),))
    ongoing = {"ratio": document["pressure"], "began": document["began"], "strongest": document["strongest"]}
    return msgspec.structs.replace(state, whole_rows=msgspec.convert(ongoing, RowsCusum))


def as_open(incident: Incident) -> OpenIncident:
    """Track an incident that has no findings, so that it resolves when the whole-row test recovers."""
    columns = tuple(feature.name for feature in incident.features)
    subject = Subject("rows", columns[0] if columns else "")
    finding = Finding(subject, severity=incident.severity, began_window=incident.began_window, effect=incident.effect)
    return OpenIncident(incident=incident, tracked=(OpenFinding(finding=finding),), columns=columns)
