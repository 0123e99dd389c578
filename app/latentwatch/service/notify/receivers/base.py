"""Define what every type of receiver provides: its settings and its protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import httpx
from pydantic import AfterValidator, BaseModel, Field

from latentwatch.core.durations import parse_duration
from latentwatch.core.errors import BadInput
from latentwatch.core.findings import Severity
from latentwatch.core.secrets import Secret
from latentwatch.service.notify.message import Message, truncate

MONITOR_PATTERN = r"^[A-Za-z0-9_.*?-]+$"  # A monitor's name, which may have wildcards.

# Both limits are in bytes. They were chosen by hand, so that a message stays within a few kilobytes.
_LONGEST_NAME = 256
_LONGEST_SUMMARY = 2000


def accepted_by(parse: Callable[[str], object]) -> AfterValidator:
    """Return a validator that keeps a setting as text, provided that `parse` does not raise `ValueError` for it."""

    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


Duration = Annotated[str, Field(coerce_numbers_to_str=True), accepted_by(parse_duration)]


class ReceiverSettings(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    """Hold the keys that every receiver has in the config file. A type of receiver adds its own in a subclass."""

    type: str
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    url: Secret
    monitors: tuple[Annotated[str, Field(pattern=MONITOR_PATTERN)], ...] = Field(default=("*",), min_length=1)
    remind_every: Duration | None = None
    min_severity: Severity = "warning"

    def describe(self, key: str) -> str:
        """Return the words with which an error names one of this receiver's keys."""
        return f"receiver {self.name!r}: `{key}`"


class ReceiverProtocol(ABC):
    """Turn a message into HTTP requests for one type of receiver, and state that type's rules for retrying.

    Attributes:
        settings_model: The model of the receiver's keys in the config file. `__init__` gets an instance of it.
        spacing: The shortest time between two requests, in seconds.
        pause_after_429: How many seconds to wait after a 429 that has no Retry-After header.
        retries_refusals: Whether a message is sent again after a 4xx status.
    """

    settings_model: ClassVar[type[ReceiverSettings]] = ReceiverSettings
    spacing: ClassVar[float] = 0
    pause_after_429: ClassVar[float] = 1
    retries_refusals: ClassVar[bool] = False

    def __init__(self, settings: ReceiverSettings) -> None:
        self.url = settings.url.read(settings.describe("url"))
        if not is_web_address(self.url):
            raise BadInput(f"{settings.describe('url')} must be a URL that starts with http:// or https://")

    @abstractmethod
    def documents(self, message: Message) -> list[dict[str, Any]]:
        """Return the JSON body of each request that the message needs."""

    def headers(self, message: Message, body: bytes) -> dict[str, str]:
        """Return the extra headers of the request that has this body."""
        return {}


def is_web_address(text: str) -> bool:
    """Return whether the text is an http or https URL that has a host."""
    try:
        url = httpx.URL(text)
        return url.scheme in ("http", "https") and bool(url.host) and (url.port or 0) < 65536
    except (httpx.InvalidURL, ValueError):
        return False


def brief_data(message: Message) -> dict[str, Any]:
    """Return the message's data, cut to a few kilobytes however long the columns' names are."""
    data: dict[str, Any] = message.data | {"summary": truncate(message.data["summary"], _LONGEST_SUMMARY)}
    if "features" in data:
        data["features"] = [
            one | {"name": truncate(one["name"], _LONGEST_NAME), "change": truncate(one["change"], 2 * _LONGEST_NAME)}
            for one in data["features"]
        ]
    return data | {name: _truncate_names(data[name]) for name in ("slice", "findings") if name in data}


def _truncate_names(value: Any) -> Any:
    """Cut every text in a JSON value. In a slice and in findings, the long ones are names of columns and categories."""
    if isinstance(value, dict):
        return {_truncate_names(name): _truncate_names(one) for name, one in value.items()}
    if isinstance(value, list | tuple):
        return [_truncate_names(one) for one in value]
    return truncate(value, _LONGEST_NAME) if isinstance(value, str) else value
