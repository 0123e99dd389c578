"""Validate the keys of the config file that define the receivers. docs/receivers.md describes them."""

from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, SerializeAsAny, field_validator

from latentwatch.service.notify.receivers import RECEIVER_TYPES
from latentwatch.service.notify.receivers.base import ReceiverSettings, is_web_address


class _Receiver(BaseModel):
    """Check a receiver's type alone. A discriminated union would quote a wrong type, which may be a pasted secret."""

    type: Literal[tuple(RECEIVER_TYPES)]  # type: ignore[valid-type]


def _validate_receiver(keys: Any) -> ReceiverSettings:
    return RECEIVER_TYPES[_Receiver.model_validate(keys).type].settings_model.model_validate(keys)


class NotifySettings(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    """Hold the receivers, and the URL at which people reach the status page."""

    public_url: str | None = None
    receivers: tuple[Annotated[SerializeAsAny[ReceiverSettings], BeforeValidator(_validate_receiver)], ...] = ()

    @field_validator("public_url")
    @classmethod
    def _check_public_url(cls, url: str | None) -> str | None:
        if url is not None and (not is_web_address(url) or len(url) > 500 or set(url) & set("?#@<>| ")):
            raise ValueError("give a URL like https://host/path, with no query and no password")
        return url

    @field_validator("receivers")
    @classmethod
    def _check_names(cls, receivers: tuple[ReceiverSettings, ...]) -> tuple[ReceiverSettings, ...]:
        for name, count in Counter(receiver.name for receiver in receivers).items():
            if count > 1:
                raise ValueError(f"{count} receivers have the `name` {name!r}; give each one its own")
        return receivers
