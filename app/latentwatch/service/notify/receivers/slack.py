"""Send messages to a Slack incoming webhook."""

import html
import re
from datetime import UTC, datetime
from typing import Any

from latentwatch.service.notify.message import Message, truncate
from latentwatch.service.notify.receivers.base import ReceiverProtocol

_HEADER_LENGTH = 150
_SECTION_LENGTH = 3000
_SIGNS = {"started": "🔴", "reminder": "🟠", "resolved": "✅", "test": "🔔"}


class Slack(ReceiverProtocol):
    """Post each message as blocks. The spacing and the lengths of the blocks are Slack's own limits."""

    spacing = 1

    def documents(self, message: Message) -> list[dict[str, Any]]:
        data = message.data
        footer = f"<{self._escape(data['url'])}|{message.link_text}>"
        if (began := data.get("began_at")) is not None:
            fallback = f"{datetime.fromtimestamp(began, UTC):%Y-%m-%d %H:%M} UTC"
            footer += f"  ·  began by <!date^{int(began)}^{{date_short_pretty}} at {{time}}|{fallback}>"
        sign = "🟡" if message.is_warning and message.kind != "resolved" else _SIGNS[message.kind]
        title = self._header(message, sign)
        # In plain text, a column's name cannot become a mention, a link or italics.
        blocks: list[dict[str, Any]] = [
            {"type": "header", "text": {"type": "plain_text", "text": title, "emoji": False}}
        ]
        if (details := self._escape(message.text)) not in title:
            blocks.append({"type": "section", "text": {"type": "plain_text", "text": details, "emoji": False}})
        blocks.append({"type": "context", "elements": [{"type": "mrkdwn", "text": footer, "verbatim": True}]})
        preview = self._escape(message.title(_SECTION_LENGTH))
        return [{"text": preview, "mrkdwn": False, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}]

    def _header(self, message: Message, sign: str) -> str:
        """Return the longest title that fits a header once it is escaped."""
        titles = (f"{sign} {self._escape(message.title(length))}" for length in range(_HEADER_LENGTH, 0, -1))
        return next(title for title in titles if len(title.encode()) <= _HEADER_LENGTH)

    def _escape(self, text: str) -> str:
        """Escape the text and then cut it, because escaping makes it longer. Never cut inside an entity."""
        return re.sub(r"&[a-z]*…\Z", "…", truncate(html.escape(text, quote=False), _SECTION_LENGTH))
