"""Send messages to a webhook, signed as the Standard Webhooks specification describes."""

import base64
import hmac
import time
from typing import Any

from latentwatch.core.errors import BadInput
from latentwatch.core.secrets import Secret, Secrets
from latentwatch.service.notify.message import Message
from latentwatch.service.notify.receivers.base import ReceiverProtocol, ReceiverSettings, brief_data

_TITLE_LENGTH = 250  # Chosen by hand, to fit the title of a ticket or the subject of a mail.


class WebhookSettings(ReceiverSettings, frozen=True):
    """Add the signing secret. There are several while a new one replaces an old one."""

    secret: Secrets = ()


class StandardWebhook(ReceiverProtocol):
    """Post each message as one JSON document. The specification asks for a retry after any failure."""

    settings_model = WebhookSettings
    retries_refusals = True

    def __init__(self, settings: WebhookSettings) -> None:
        super().__init__(settings)
        self._keys = [_signing_key(secret, settings.describe("secret")) for secret in settings.secret]

    def documents(self, message: Message) -> list[dict[str, Any]]:
        data = {"title": message.title(_TITLE_LENGTH)} | brief_data(message)
        return [{"type": f"{message.topic}.{message.kind}", "timestamp": message.timestamp, "data": data}]

    def headers(self, message: Message, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        headers = {"webhook-id": message.id, "webhook-timestamp": now}
        if self._keys:
            digests = (hmac.digest(key, f"{message.id}.{now}.".encode() + body, "sha256") for key in self._keys)
            headers["webhook-signature"] = " ".join(f"v1,{base64.b64encode(one).decode()}" for one in digests)
        return headers


def _signing_key(secret: Secret, setting: str) -> bytes:
    text = secret.read(setting).removeprefix("whsec_")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if not 24 <= len(key) <= 64:
        raise BadInput(
            f"{setting} must be whsec_ and then 24 to 64 bytes in base64; "
            "`echo whsec_$(openssl rand -base64 32)` makes one"
        )
    return key
