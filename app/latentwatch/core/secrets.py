"""Secrets in the config file: written in place, or as { env = "NAME" } or { file = "PATH" }."""

import os
from pathlib import Path

import msgspec

from latentwatch.core.errors import BadInput


class SecretRef(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    env: str | None = None
    file: str | None = None

    def __post_init__(self) -> None:
        if (self.env is None) == (self.file is None):
            raise ValueError("give either `env` or `file`")


Secret = str | SecretRef


def resolve_secret(secret: Secret, key: str) -> str:
    """Errors name only `key`: a secret may have been pasted where its variable or path belongs."""
    if isinstance(secret, str):
        value, lack = secret, "is empty"
    elif secret.env is not None:
        value, lack = os.environ.get(secret.env, ""), "names an environment variable that is unset or empty"
    else:
        try:
            value, lack = Path(secret.file or "").read_text("utf-8-sig"), "names an empty file"
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", "it is not text")
            raise BadInput(f"{key} names a file that cannot be read: {cause}") from None
    if not value.strip():
        raise BadInput(f"{key} {lack}")
    return value.strip()
