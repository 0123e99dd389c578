"""Define the settings of `serve`, with their defaults, and read them from the config file.

Flags take precedence over the environment, which takes precedence over the file. Typer reads the first two.
"""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from latentwatch.alarms import FalseAlarmBudget
from latentwatch.core.durations import parse_duration
from latentwatch.core.errors import BadInput
from latentwatch.core.secrets import Secret, Secrets
from latentwatch.service.notify import NotifySettings
from latentwatch.service.notify.receivers.base import Duration, accepted_by

_FOLDERS = "models", "state"  # In the file, these are relative to the file's own folder.
_LEAST_MEMORY = 16 << 20  # An empty Redis with a few connections uses about 2 MiB.

_Budget = Annotated[str, Field(coerce_numbers_to_str=True), accepted_by(FalseAlarmBudget.parse)]


def _parse_memory(text: str) -> int:
    """Read a size in the units of Redis's `maxmemory`, where 1mb is 1,048,576 bytes."""
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([mg])i?b", text.lower())
    if not found or (size := int(float(found[1]) * (1 << 20 if found[2] == "m" else 1 << 30))) < _LEAST_MEMORY:
        raise BadInput(f"give a size of {_LEAST_MEMORY >> 20}mb or more, like 512mb or 4gb")
    return size


class Settings(NotifySettings, frozen=True):
    """Hold the options of `serve`, which are also the keys of the config file. docs/serving.md describes them."""

    models: str = "models"
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535, strict=True)
    redis: Secret | None = None
    state: str = ".latentwatch"
    redis_memory: Annotated[str, accepted_by(_parse_memory)] | None = None
    webhook: Secrets = ()
    max_window_age: Duration = "15m"
    false_alarm_every: _Budget | None = None
    device: str = "auto"
    role: Literal["all", "api", "scorer"] = "all"
    workers: int = Field(default=1, ge=1, le=256, strict=True)
    lease: Duration = "10s"
    keep_rows: int = Field(default=20_000, ge=0, le=10**9, strict=True)
    keep_rows_for: Duration = "7d"
    ingest_token: Secrets = ()
    read_token: Secrets = ()
    admin_token: Secrets = ()
    url_token: Secrets = ()

    def seconds(self, key: Literal["max_window_age", "lease", "keep_rows_for"]) -> float:
        """Return a length of time in seconds."""
        return parse_duration(getattr(self, key))

    def redis_bytes(self) -> int | None:
        """Return the private Redis's memory limit in bytes, or None if it is not set."""
        return None if self.redis_memory is None else _parse_memory(self.redis_memory)

    def redis_url(self) -> str | None:
        """Return the URL of the user's own Redis, or None if `serve` is to start a private one."""
        return self.redis.read("redis") if self.redis else None

    def secrets(self, key: str) -> list[str]:
        """Read the values of a key that may hold several secrets."""
        return [secret.read(key) for secret in getattr(self, key)]


def read_settings(file: Path | None, given: dict[str, Any]) -> Settings:
    """Return the settings in the config file, overridden by those that were `given` as flags or in the environment."""
    keys = {} if file is None else _read_file(file)
    _validate(keys, f"{file}: ")
    return _validate(keys | given, "")


def _read_file(file: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        raise BadInput(f"{file} is not UTF-8 text") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{file} is not valid TOML: {error}") from None
    keys: dict[str, Any] = {}
    for written, value in document.items():
        if (key := written.replace("-", "_")) in keys:
            raise BadInput(f"{file}: `{key}` is given twice")
        keys[key] = str(file.parent / value) if key in _FOLDERS and isinstance(value, str) else value
    return keys


def _validate(keys: dict[str, Any], source: str) -> Settings:
    """Return the settings, or raise an error that names the first wrong key. Pydantic's messages quote no value."""
    try:
        return Settings.model_validate(keys)
    except ValidationError as errors:
        error = errors.errors()[0]
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])[1:]
        if error["type"] == "extra_forbidden":
            raise BadInput(f"{source}there is no key `{key}`") from None
        raise BadInput(f"{source}`{key}`: {error.get('ctx', {}).get('error', error['msg'])}") from None
