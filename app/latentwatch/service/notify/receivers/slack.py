"""Send messages to a Slack incoming webhook."""

import html
import re
from datetime import UTC, datetime
from typing import Any

from latentwatch.service.notify.message import Message
from latentwatch.service.notify.receivers.base import ReceiverProtocol, truncate

_SECTION_LENGTH = 3000
_SIGNS = {"started": "🔴", "reminder": "🟠", "resolved": "✅", "test": "🔔"}


class Slack(ReceiverProtocol):
    """Post each message as blocks. The spacing and the length of a section are Slack's own limits."""

    spacing = 1

    def documents(self, message: Message) -> list[dict[str, Any]]:
        data = message.data
        # In plain text, a column's name cannot become a mention, a link or italics.
        changes = {"type": "plain_text", "text": self._escape(message.text), "emoji": False}
        footer = f"<{self._escape(data['url'])}|{message.link_text}>"
        if (began := data.get("began_at")) is not None:
            fallback = f"{datetime.fromtimestamp(began, UTC):%Y-%m-%d %H:%M} UTC"
            footer += f"  ·  began <!date^{int(began)}^{{date_short_pretty}} at {{time}}|{fallback}>"
        sign = "🟡" if message.is_warning and message.kind != "resolved" else _SIGNS[message.kind]
        blocks = [
            {"type": "header", "text": {"type": "plain_text", "text": f"{sign} {message.headline}"}},
            {"type": "section", "text": changes},
            {"type": "context", "elements": [{"type": "mrkdwn", "text": footer, "verbatim": True}]},
        ]
        preview = self._escape(f"{message.headline}: {message.text}")
        return [{"text": preview, "mrkdwn": False, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}]

    def _escape(self, text: str) -> str:
        """Escape the text and then cut it, because escaping makes it longer. Never cut inside an entity."""
        return re.sub(r"&[a-z]*…\Z", "…", truncate(html.escape(text, quote=False), _SECTION_LENGTH))
