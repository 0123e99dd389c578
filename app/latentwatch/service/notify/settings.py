"""The keys of the config file that define the receivers. docs/receivers.md describes them."""

from collections import Counter
from typing import Annotated, Literal

import httpx
import msgspec

from latentwatch.core.durations import parse_duration
from latentwatch.core.secrets import Secret

_Name = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}\Z")]
_Pattern = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_.*?-]+\Z")]


def is_web_address(text: str) -> bool:
    try:
        url = httpx.URL(text)
        return url.scheme in ("http", "https") and bool(url.host) and (url.port or 0) < 65536
    except (httpx.InvalidURL, ValueError):
        return False


class ReceiverSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="type"):
    name: _Name
    monitors: Annotated[tuple[_Pattern, ...], msgspec.Meta(min_length=1)] = ("*",)
    remind_every: str | None = None

    def __post_init__(self) -> None:
        try:
            parse_duration("1s" if self.remind_every is None else self.remind_every)
        except ValueError as error:
            raise ValueError(f"`remind_every`: {error}") from None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    __rich_repr__ = None  # type: ignore[assignment]  # msgspec's would list the secrets


class WebhookSettings(ReceiverSettings, frozen=True, kw_only=True, tag="webhook"):
    url: Secret
    secret: Secret | tuple[Secret, ...] = ()  # several while one replaces another


class SlackSettings(ReceiverSettings, frozen=True, kw_only=True, tag="slack"):
    url: Secret


class PagerDutySettings(ReceiverSettings, frozen=True, kw_only=True, tag="pagerduty"):
    routing_key: Secret
    severity: Literal["critical", "error", "warning", "info"] = "error"
    url: Secret = "https://events.pagerduty.com/v2/enqueue"


class NotifySettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    public_url: str | None = None  # where people reach the status page
    receivers: tuple[WebhookSettings | SlackSettings | PagerDutySettings, ...] = ()

    def __post_init__(self) -> None:
        url = self.public_url
        if url is not None and (not is_web_address(url) or len(url) > 500 or set(url) & set("?#@<>| ")):
            raise ValueError("`public_url` must be like https://host/path, with no query and no password")
        for name, count in Counter(receiver.name for receiver in self.receivers).items():
            if count > 1:
                raise ValueError(f"`receivers` has {count} with the `name` {name!r}")
