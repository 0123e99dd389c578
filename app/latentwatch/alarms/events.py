"""The events that receivers get: the start and the end of an incident or of a problem."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self, cast

from latentwatch.alarms.rule import Incident
from latentwatch.alarms.run import incident_document

Topic = Literal["drift", "problem"]
EventType = Literal["drift.started", "drift.resolved", "problem.started", "problem.resolved"]


@dataclass(frozen=True, slots=True)
class Event:
    """One entry of a monitor's outbox. Its JSON is the body of a webhook."""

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
        """The id of the incident or problem. Its start and its end share it."""
        return str(self.data["incident"])

    @property
    def topic(self) -> Topic:
        return cast(Topic, self.type.partition(".")[0])

    @property
    def is_start(self) -> bool:
        return self.type.endswith(".started")

    @property
    def is_warning(self) -> bool:
        """Whether it is too small a matter to wake someone."""
        return self.data.get("severity") == "warning"

    def resolution(self, ending: str, now: float) -> Self:
        """Make the end of this start, for when the real end is not in the outbox."""
        return self.about(
            self.topic,
            self.data["monitor"],
            self.data | {"id": self.id, "state": "resolved", "ending": ending, "resolved_at": now},
        )


def incident_event(monitor: str, incident: Incident) -> Event:
    return Event.about("drift", monitor, incident_document(incident))


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
