"""What a receiver is told, before any protocol gives it a form."""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self

import msgspec

from latentwatch.records import page_query
from latentwatch.store.outbox import Event

_ENDINGS = {
    "recovered": "Its inputs look like the reference again.",
    "replaced": "The monitor has a new reference.",
    "removed": "The monitor was removed.",
    "lost": "Redis lost the monitor's state. If the drift goes on, a new incident opens.",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    id: str  # the same on every attempt
    kind: Literal["started", "reminder", "resolved", "test"]
    timestamp: str
    data: dict[str, Any]  # the monitor, the link, and the fields of the incident

    @classmethod
    def about(cls, event: Event, public_url: str) -> Self:
        stored = msgspec.json.decode(event.body)
        data, timestamp = stored["data"], stored["timestamp"]
        data["url"] = f"{public_url}/{page_query(data['monitor'], data['incident'])}"
        if event.reason == "reminder":
            name = f"{data['incident']}-reminder-{event.reminders + 1}"
            return cls(id=name, kind="reminder", timestamp=_now(), data=data)
        if event.reason != "event":  # all that is left of the incident is its start
            data, timestamp = data | {"state": "resolved", "ending": event.reason}, _now()
        kind: Literal["started", "resolved"] = "started" if data["state"] == "open" else "resolved"
        return cls(id=f"{data['incident']}-{kind}", kind=kind, timestamp=timestamp, data=data)

    @classmethod
    def test(cls, public_url: str) -> Self:
        name = f"test-{uuid.uuid4().hex[:12]}"
        summary = "This receiver works. Nothing has drifted."
        data = {"monitor": "test", "incident": name, "summary": summary, "features": [], "url": f"{public_url}/"}
        return cls(id=name, kind="test", timestamp=_now(), data=data)

    @property
    def headline(self) -> str:
        monitor = self.data["monitor"]
        return {
            "started": f"Drift on {monitor}",
            "reminder": f"Still open: drift on {monitor}",
            "resolved": f"Resolved: drift on {monitor}",
            "test": "A test from latentwatch",
        }[self.kind]

    @property
    def text(self) -> str:
        summary: str = self.data["summary"]
        if self.kind == "resolved":
            return f"{_ENDINGS[self.data.get('ending') or 'recovered']} What had changed: {summary}"
        return summary


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
