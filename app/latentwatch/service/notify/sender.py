"""Make one attempt to send a message. A receiver's URL may be a credential, so neither it nor a reply is shown."""

import asyncio
import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from http import HTTPStatus
from typing import Literal

import httpx
import msgspec

import latentwatch
from latentwatch.alarms.delivery import Subscription
from latentwatch.core.durations import parse_duration
from latentwatch.core.errors import BadInput
from latentwatch.core.monitor_settings import SettingsByMonitor
from latentwatch.core.proxies import REQUEST_ERRORS, open_http
from latentwatch.core.results import ALL_MONITORS
from latentwatch.core.retry_after import parse_retry_after
from latentwatch.core.secrets import Secret
from latentwatch.service.notify.message import Message
from latentwatch.service.notify.receivers import RECEIVER_TYPES
from latentwatch.service.notify.receivers.base import ReceiverSettings, is_web_address
from latentwatch.service.notify.receivers.webhook import WebhookSettings
from latentwatch.service.notify.settings import NotifySettings

# Both times were chosen by hand. They bound how long one receiver can hold up its own messages.
TIMEOUT_SECONDS = 15

_LONGEST_RETRY_AFTER_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class Attempt:
    """Hold the result of one attempt. The receiver wants no request at all for `retry_after` seconds."""

    result: Literal["delivered", "retry", "refused", "gone"]
    problem: str = ""
    retry_after: float = 0


class Receiver:
    """Send messages over HTTP to one configured receiver, in the form that its protocol gives them."""

    def __init__(self, settings: ReceiverSettings, by_monitor: SettingsByMonitor) -> None:
        self.name, self.type, self.monitors = settings.name, settings.type, settings.monitors
        self.protocol = RECEIVER_TYPES[settings.type](settings)
        self._remind_every = parse_duration(settings.remind_every) if settings.remind_every else math.inf
        self._min_severity, self._by_monitor = settings.min_severity, by_monitor
        self.open_client()  # This refuses unusable proxy settings at the start. It opens no connection.

    def open_client(self) -> httpx.AsyncClient:
        """Return a new HTTP client for this receiver."""
        headers = {"content-type": "application/json", "user-agent": f"latentwatch/{latentwatch.__version__}"}
        return open_http(httpx.AsyncClient, self.protocol.url, timeout=None, headers=headers, follow_redirects=False)

    def follows(self, monitor: str) -> bool:
        """Return whether this receiver is told about a monitor. A monitor's own list of receivers decides first."""
        if monitor == ALL_MONITORS:
            return True
        if (chosen := self._by_monitor.of(monitor).receivers) is not None:
            return self.name in chosen
        return any(fnmatchcase(monitor, pattern) for pattern in self.monitors)

    def subscription(self, monitor: str) -> Subscription:
        """Return what this receiver wants of a monitor. It gets warnings only if both of them allow that."""
        if not self.follows(monitor):  # It is only owed the ends of what it was told before the settings changed.
            return Subscription(starts=False)
        warnings = self._min_severity == self._by_monitor.of(monitor).min_severity == "warning"
        return Subscription(remind_every=self._remind_every, warnings=warnings)

    async def send(self, client: httpx.AsyncClient, message: Message) -> Attempt:
        """Make one attempt to deliver a message. A failure is returned, not raised."""
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                for document in self.protocol.documents(message):
                    body = msgspec.json.encode(document)
                    headers = self.protocol.headers(message, body)
                    async with client.stream("POST", self.protocol.url, content=body, headers=headers) as reply:
                        if not reply.is_success:
                            return self._read_failure(reply)
        except TimeoutError:
            return Attempt("retry", f"no reply within {TIMEOUT_SECONDS} s")
        except (*REQUEST_ERRORS, OSError, UnicodeError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                return Attempt("retry", "its certificate is not trusted")
            return Attempt("retry", f"no reply ({type(error).__name__})")
        return Attempt("delivered")

    def _read_failure(self, reply: httpx.Response) -> Attempt:
        status = reply.status_code
        problem = f"status {status} {httpx.codes.get_reason_phrase(status)}".strip()
        if status == HTTPStatus.GONE:
            return Attempt("gone", problem)
        is_temporary = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
        if reply.is_client_error and not is_temporary and not self.protocol.retries_refusals:
            return Attempt("refused", problem)
        pause = parse_retry_after(reply.headers.get("retry-after", ""))
        if pause is None:
            pause = {429: self.protocol.pause_after_429, 502: 1, 504: 1}.get(status, 0)
        return Attempt("retry", problem, min(pause, _LONGEST_RETRY_AFTER_SECONDS))


def build_receivers(
    settings: NotifySettings, webhooks: Iterable[str], by_monitor: SettingsByMonitor | None = None
) -> list[Receiver]:
    """Build the config file's receivers, and one for each plain URL. This reads and checks their secrets."""
    receivers = list(settings.receivers)
    for url in dict.fromkeys(webhooks):
        if not is_web_address(url):
            raise BadInput("--webhook takes a URL that starts with http:// or https://")
        name = f"webhook-{hashlib.sha256(url.encode()).hexdigest()[:12]}"
        receivers.append(WebhookSettings(type="webhook", name=name, url=Secret(value=url)))
    return [Receiver(one, by_monitor or SettingsByMonitor()) for one in receivers]


async def send_test(receivers: list[Receiver], names: Iterable[str], public_url: str) -> list[dict[str, str | bool]]:
    """Send one test message to each named receiver, or to all, with no retry."""
    known = {receiver.name: receiver for receiver in receivers}
    if not known:
        raise BadInput("there are no receivers: add some to the config file, or give --webhook URL")
    wanted = list(dict.fromkeys(names)) or list(known)
    if not known.keys() >= set(wanted):
        raise BadInput(f"there is no such receiver; the receivers are: {', '.join(known)}")

    async def test(receiver: Receiver) -> Attempt:
        async with receiver.open_client() as client:
            return await receiver.send(client, Message.test(public_url))

    attempts = await asyncio.gather(*(test(known[name]) for name in wanted))
    return [
        {"name": name, "type": known[name].type, "delivered": attempt.result == "delivered", "problem": attempt.problem}
        for name, attempt in zip(wanted, attempts, strict=True)
    ]
