"""Define the events that receivers get: the start and the end of an incident or of a problem."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self, cast

from latentwatch.alarms.run import incident_document
from latentwatch.alarms.state import Incident

Topic = Literal["drift", "problem"]
EventType = Literal["drift.started", "drift.resolved", "problem.started", "problem.resolved"]


@dataclass(frozen=True, slots=True)
class Event:
    """Hold one entry of a monitor's outbox. Its JSON is the body of a webhook."""

    type: EventType
    timestamp: str
    data: dict[str, Any]

    @classmethod
    def about(cls, topic: Topic, monitor: str, document: dict[str, Any]) -> Self:
        """Make the event for an incident's or a problem's `document`, in the state that the document has."""
        is_open, details = document["state"] == "open", dict(document)
        return cls(
            cast(EventType, f"{topic}.{'started' if is_open else 'resolved'}"),
            iso_time(document["opened_at" if is_open else "resolved_at"] or 0),
            {"monitor": monitor, "incident": details.pop("id"), **details},
        )

    @property
    def id(self) -> str:
        """Return the id of the incident or problem. Its start and its end share it."""
        return str(self.data["incident"])

    @property
    def topic(self) -> Topic:
        """Return "drift" for an event of an incident, and "problem" for an event of a problem."""
        return cast(Topic, self.type.partition(".")[0])

    @property
    def is_start(self) -> bool:
        """Say whether the event is a start, and not an end."""
        return self.type.endswith(".started")

    @property
    def is_warning(self) -> bool:
        """Say whether the event is too minor to wake someone."""
        return self.data.get("severity") == "warning"

    def resolution(self, ending: str, now: float) -> Self:
        """Make the end that belongs to this start, for when the real end is not in the outbox."""
        document = self.data | {"id": self.id, "state": "resolved", "ending": ending, "resolved_at": now}
        return self.about(self.topic, self.data["monitor"], document)


def incident_event(monitor: str, incident: Incident) -> Event:
    """Return the event for the start of an open incident, or for the end of a resolved one."""
    return Event.about("drift", monitor, incident_document(incident))


def iso_time(seconds: float) -> str:
    """Write Unix seconds as an ISO 8601 time in UTC, to the millisecond."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
