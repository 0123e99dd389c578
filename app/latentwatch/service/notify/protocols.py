"""Give a message the form that each protocol needs, and state the protocol's limits and rules for retrying."""

import base64
import hmac
import html
import re
import time
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from typing import Any, ClassVar

from latentwatch.core.errors import BadInput
from latentwatch.core.secrets import resolve_secret
from latentwatch.service.notify.message import Message
from latentwatch.service.notify.settings import PagerDutySettings, SlackSettings, WebhookSettings, is_web_address

_LONGEST_NAME = 256
_LONGEST_SUMMARY = 2000


class ReceiverProtocol(ABC):
    spacing: ClassVar[float] = 0  # seconds between requests
    pause_after_429: ClassVar[float] = 1  # seconds, unless the reply has Retry-After
    retries_refusals: ClassVar[bool] = False  # whether a 4xx is worth another attempt
    takes_warnings: ClassVar[bool] = True

    def __init__(self, settings: WebhookSettings | SlackSettings | PagerDutySettings) -> None:
        self._place = f"receiver {settings.name!r}"
        self.url = resolve_secret(settings.url, f"{self._place}: `url`")
        if not is_web_address(self.url):
            raise BadInput(f"{self._place}: `url` must be a URL that starts with http:// or https://")

    @abstractmethod
    def documents(self, message: Message) -> list[dict[str, Any]]:
        """Return the JSON body of each request that the message needs."""

    def headers(self, message: Message, body: bytes) -> dict[str, str]:
        return {}


class StandardWebhook(ReceiverProtocol):
    retries_refusals = True

    def __init__(self, settings: WebhookSettings) -> None:
        super().__init__(settings)
        secrets = settings.secret if isinstance(settings.secret, tuple) else (settings.secret,)
        self._keys = [self._decode(resolve_secret(secret, f"{self._place}: `secret`")) for secret in secrets]

    def _decode(self, secret: str) -> bytes:
        try:
            text = secret.removeprefix("whsec_")
            key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        except ValueError:
            key = b""
        if not 24 <= len(key) <= 64:
            raise BadInput(
                f"{self._place}: `secret` must be whsec_ and then 24 to 64 bytes in base64; "
                "`echo whsec_$(openssl rand -base64 32)` makes one"
            )
        return key

    def documents(self, message: Message) -> list[dict[str, Any]]:
        return [{"type": f"{message.topic}.{message.kind}", "timestamp": message.timestamp, "data": _brief(message)}]

    def headers(self, message: Message, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        headers = {"webhook-id": message.id, "webhook-timestamp": now}
        if self._keys:
            digests = (hmac.digest(key, f"{message.id}.{now}.".encode() + body, "sha256") for key in self._keys)
            headers["webhook-signature"] = " ".join(f"v1,{base64.b64encode(one).decode()}" for one in digests)
        return headers


class Slack(ReceiverProtocol):
    spacing = 1

    _SECTION_LENGTH = 3000
    _SIGNS: ClassVar = {"started": "🔴", "reminder": "🟠", "resolved": "✅", "test": "🔔"}

    def documents(self, message: Message) -> list[dict[str, Any]]:
        data = message.data
        # Plain text, so that a column's name can be neither a mention, nor a link, nor in italics.
        changes = {"type": "plain_text", "text": self._escape(message.text), "emoji": False}
        footer = f"<{self._escape(data['url'])}|{message.link_text}>"
        if (began := data.get("began_at")) is not None:
            fallback = f"{datetime.fromtimestamp(began, UTC):%Y-%m-%d %H:%M} UTC"
            footer += f"  ·  began <!date^{int(began)}^{{date_short_pretty}} at {{time}}|{fallback}>"
        blocks = [
            {
                "type": "header",
                "text": {"type": "plain_text", "text": f"{self._SIGNS[message.kind]} {message.headline}"},
            },
            {"type": "section", "text": changes},
            {"type": "context", "elements": [{"type": "mrkdwn", "text": footer, "verbatim": True}]},
        ]
        preview = self._escape(f"{message.headline}: {message.text}")
        return [{"text": preview, "mrkdwn": False, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}]

    def _escape(self, text: str) -> str:
        """Escape the text and then cut it, because escaping makes it longer. Never cut inside an entity."""
        return re.sub(r"&[a-z]*…\Z", "…", _cut(html.escape(text, quote=False), self._SECTION_LENGTH))


class PagerDuty(ReceiverProtocol):
    spacing = 0.5
    pause_after_429 = 30
    takes_warnings = False  # it wakes people

    _SUMMARY_LENGTH = 1024

    def __init__(self, settings: PagerDutySettings) -> None:
        super().__init__(settings)
        self._severity, self._key = (
            settings.severity,
            resolve_secret(settings.routing_key, f"{self._place}: `routing_key`"),
        )
        if len(self._key) != 32:
            raise BadInput(f"{self._place}: `routing_key` must be the 32 characters of an Events API v2 integration")

    def documents(self, message: Message) -> list[dict[str, Any]]:
        data = _brief(message)
        alert = {"routing_key": self._key, "dedup_key": f"latentwatch/{data['monitor']}/{data['incident']}"}
        resolve = alert | {"event_action": "resolve"}
        if message.kind == "resolved":
            return [resolve]
        details: dict[str, Any] = {
            name: data[name] for name in ("incident", "kind", "reference", "score", "effect") if name in data
        }
        if "features" in data:
            details["changes"] = {one["name"]: one["change"] for one in data["features"] if one["change"]}
        payload = {
            "summary": _cut(f"{message.headline}: {message.text}", self._SUMMARY_LENGTH),
            "source": data["monitor"],
            "severity": self._severity,
            "timestamp": message.timestamp,
            "class": message.topic,
            "custom_details": details,
        }
        links = [{"href": data["url"], "text": message.link_text}]
        trigger = alert | {"event_action": "trigger", "payload": payload, "client": "latentwatch", "links": links}
        return [trigger, resolve] if message.kind == "test" else [trigger]


def protocol_for(settings: WebhookSettings | SlackSettings | PagerDutySettings) -> ReceiverProtocol:
    if isinstance(settings, WebhookSettings):
        return StandardWebhook(settings)
    return Slack(settings) if isinstance(settings, SlackSettings) else PagerDuty(settings)


def _brief(message: Message) -> dict[str, Any]:
    """Return the message's data, cut to a few kilobytes however long the columns' names are."""
    data: dict[str, Any] = message.data | {"summary": _cut(message.data["summary"], _LONGEST_SUMMARY)}
    if "features" in data:
        data["features"] = [
            one | {"name": _cut(one["name"], _LONGEST_NAME), "change": _cut(one["change"], 2 * _LONGEST_NAME)}
            for one in data["features"]
        ]
    return data


def _cut(text: str, limit: int) -> str:
    """Cut the text to `limit` bytes, which is within the limit however a receiver counts characters."""
    encoded = text.encode()
    return text if len(encoded) <= limit else encoded[: limit - len("…".encode())].decode(errors="ignore") + "…"
