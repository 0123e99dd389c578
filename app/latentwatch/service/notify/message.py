"""Build the message that a receiver is sent, before a protocol gives it a form."""

import time
import uuid
from dataclasses import dataclass
from typing import Any, Self

from latentwatch.alarms.delivery import Reason
from latentwatch.alarms.events import Event, Topic, iso_time
from latentwatch.core.results import ALL_MONITORS, page_query

_REMOVED = "The monitor was removed."
_INCIDENT_DEFAULTS = {"severity": "critical", "kind": "data", "slice": None}  # Events of format 1 lack these.
_ENDINGS = {
    "drift": {
        "recovered": "This change has ended.",
        "replaced": "The monitor has a new reference.",
        "removed": _REMOVED,
        "lost": "Redis lost the monitor's state. If the drift goes on, a new incident opens.",
    },
    "problem": {
        "recovered": "The problem is over.",
        "removed": _REMOVED,
        "lost": "The service lost its record of the problem. If it goes on, it is reported again.",
    },
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    """Hold one message for a receiver.

    `id` is the same on every attempt. `kind` is "started", "reminder", "resolved" or "test". `data` has the monitor's
    name, a link to the status page, and the fields of the incident or problem.
    """

    id: str
    topic: Topic = "drift"
    kind: str
    timestamp: str
    data: dict[str, Any]

    @classmethod
    def about(cls, event: Event, reason: Reason, id: str, public_url: str) -> Self:
        """Return the message about an event, which is being sent for this reason."""
        query = page_query(event.data["monitor"], event.id if event.topic == "drift" else None)
        timestamp = iso_time(time.time()) if reason is Reason.REMINDER else event.timestamp
        data = (_INCIDENT_DEFAULTS if event.topic == "drift" else {}) | event.data | {"url": f"{public_url}/{query}"}
        return cls(id=id, topic=event.topic, kind=reason.value, timestamp=timestamp, data=data)

    @classmethod
    def test(cls, public_url: str) -> Self:
        """Return a message that only shows that a receiver works."""
        name = f"test-{uuid.uuid4().hex[:12]}"
        summary = "This receiver works. Nothing has drifted."
        data = {"monitor": "test", "incident": name, "summary": summary, "features": [], "url": f"{public_url}/"}
        return cls(id=name, kind="test", timestamp=iso_time(time.time()), data=data)

    @property
    def is_warning(self) -> bool:
        """Return whether the incident or problem is only a warning."""
        return self.data.get("severity") == "warning"

    def title(self, length: int) -> str:
        """Return the severity, what has changed and the monitor's name. A long summary is cut to fit `length` bytes."""
        if self.kind == "test":
            return "A test from latentwatch"
        severity = "warning" if self.is_warning else "critical"
        lead = {
            "started": severity.capitalize(),
            "reminder": f"{severity.capitalize()}, still open",
            "resolved": f"Resolved, was {severity}",
        }[self.kind]
        monitor = "all monitors" if self.data["monitor"] == ALL_MONITORS else self.data["monitor"]
        room = length - len(f"{lead}:  ({monitor})".encode())
        return f"{lead}: {truncate(self.data['summary'], max(room, len('…'.encode())))} ({monitor})"

    @property
    def text(self) -> str:
        """Return the sentences that say what has happened, with the whole summary."""
        summary: str = self.data["summary"]
        if self.kind != "resolved":
            return summary
        ending = _ENDINGS[self.topic][self.data.get("ending") or "recovered"]
        return f"{ending} {'What had changed' if self.topic == 'drift' else 'What was wrong'}: {summary}"

    @property
    def link_text(self) -> str:
        """Return the words for the link to the status page."""
        return "See what changed" if self.topic == "drift" and self.kind != "test" else "Open the status page"


def truncate(text: str, limit: int) -> str:
    """Cut the text to `limit` bytes, which is within the limit however a receiver counts characters."""
    encoded = text.encode()
    return text if len(encoded) <= limit else encoded[: limit - len("…".encode())].decode(errors="ignore") + "…"
