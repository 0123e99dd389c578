"""Send messages to PagerDuty's Events API v2."""

from typing import Any, Literal

from latentwatch.alarms.silences import named_columns
from latentwatch.core.errors import BadInput
from latentwatch.core.findings import Severity
from latentwatch.core.secrets import Secret
from latentwatch.service.notify.message import Message
from latentwatch.service.notify.receivers.base import ReceiverProtocol, ReceiverSettings, brief_data


class PagerDutySettings(ReceiverSettings, frozen=True):
    """Add the key of the integration and the PagerDuty severity that a critical incident gets."""

    routing_key: Secret
    min_severity: Severity = "critical"  # An alert wakes people up.
    severity: Literal["critical", "error", "warning", "info"] = "error"
    url: Secret = Secret(value="https://events.pagerduty.com/v2/enqueue")


class PagerDuty(ReceiverProtocol):
    """Trigger and resolve one alert for each incident. The spacing keeps to PagerDuty's 120 events a minute."""

    settings_model = PagerDutySettings
    spacing = 0.5
    pause_after_429 = 30

    _SUMMARY_LENGTH = 1024  # This is PagerDuty's limit.

    def __init__(self, settings: PagerDutySettings) -> None:
        super().__init__(settings)
        self._severity, self._key = settings.severity, settings.routing_key.read(settings.describe("routing_key"))
        if len(self._key) != 32:
            raise BadInput(f"{settings.describe('routing_key')} must be the 32 characters of an Events API v2 key")

    def documents(self, message: Message) -> list[dict[str, Any]]:
        data = brief_data(message)
        alert = {"routing_key": self._key, "dedup_key": f"latentwatch/{data['monitor']}/{data['incident']}"}
        resolve = alert | {"event_action": "resolve"}
        if message.kind == "resolved":
            return [resolve]
        shown = "incident", "severity", "kind", "slice", "reference", "score", "effect"
        details: dict[str, Any] = {name: data[name] for name in shown if data.get(name) is not None}
        if "features" in data:
            details["changes"] = {one["name"]: one["change"] for one in data["features"] if one["change"]}
        payload = {
            "summary": message.title(self._SUMMARY_LENGTH),
            "source": data["monitor"],
            "severity": "warning" if message.is_warning and self._severity != "info" else self._severity,
            "timestamp": message.timestamp,
            "class": message.topic,
            "custom_details": details,
        }
        if columns := named_columns(data):
            payload["component"] = columns[0]
        links = [{"href": data["url"], "text": message.link_text}]
        trigger = alert | {"event_action": "trigger", "payload": payload, "client": "latentwatch", "links": links}
        return [trigger, resolve] if message.kind == "test" else [trigger]
