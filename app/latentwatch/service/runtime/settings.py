"""What `serve` is told. Flags beat the environment, which beats the config file."""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from latentwatch.alarms import FalseAlarmBudget
from latentwatch.core.durations import parse_duration
from latentwatch.core.errors import BadInput
from latentwatch.core.secrets import Secret, resolve_secret
from latentwatch.service.api.auth import PERMISSIONS, Tokens
from latentwatch.service.notify import NotifySettings

_Secrets = Secret | tuple[Secret, ...]
_FOLDERS = "models", "state"
_LEAST_MEMORY = 16 << 20  # an empty Redis with a few connections uses about 2 MiB


class Settings(NotifySettings, frozen=True, kw_only=True):
    """The fields are the options of `serve`, and the keys of the file."""

    models: str = "models"
    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8000
    redis: Secret | None = None
    state: str = ".latentwatch"
    redis_memory: str | None = None
    webhook: _Secrets = ()
    max_window_age: str | int = "15m"
    false_alarm_every: str | int | None = None
    device: str = "auto"
    role: Literal["all", "api", "scorer"] = "all"
    workers: Annotated[int, msgspec.Meta(ge=1, le=256)] = 1
    lease: str | int = "10s"
    keep_rows: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 20_000
    keep_rows_for: str | int = "7d"
    ingest_token: _Secrets = ()
    read_token: _Secrets = ()
    admin_token: _Secrets = ()
    url_token: _Secrets = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        checks: dict[str, Callable[[str], object]] = {
            "false_alarm_every": FalseAlarmBudget.parse,
            "redis_memory": _parse_memory,
        }
        checks |= dict.fromkeys(["max_window_age", "lease", "keep_rows_for"], parse_duration)
        for key, check in checks.items():
            try:
                if (value := getattr(self, key)) is not None:
                    check(str(value))
            except BadInput as error:
                raise ValueError(f"`{key}`: {error}") from None

    def __repr__(self) -> str:
        return "<Settings>"

    __rich_repr__ = None  # type: ignore[assignment]  # msgspec's would list the secrets

    def seconds(self, key: Literal["max_window_age", "lease", "keep_rows_for"]) -> float:
        return parse_duration(str(getattr(self, key)))

    def redis_bytes(self) -> int | None:
        return None if self.redis_memory is None else _parse_memory(self.redis_memory)

    def tokens(self) -> Tokens:
        return Tokens({permission: self.secrets(f"{permission}_token") for permission in PERMISSIONS})

    def secrets(self, key: str) -> list[str]:
        """The values of a key that holds none, one or several."""
        given = getattr(self, key)
        listed = () if given is None else given if isinstance(given, tuple) else (given,)
        return [resolve_secret(secret, key) for secret in listed]


def read_settings(file: Path | None, given: dict[str, Any]) -> Settings:
    """`given` is what flags and the environment said."""
    keys = {} if file is None else _read_file(file)
    _convert(keys, f"{file}: ")
    return _convert(keys | given, "")


def _parse_memory(text: str) -> int:
    """Read a size in the units of Redis's `maxmemory`, where 1mb is 1,048,576 bytes."""
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([mg])i?b", text.lower())
    if not found or (size := int(float(found[1]) * (1 << 20 if found[2] == "m" else 1 << 30))) < _LEAST_MEMORY:
        raise BadInput(f"give a size of {_LEAST_MEMORY >> 20}mb or more, like 512mb or 4gb")
    return size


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


def _convert(keys: dict[str, Any], source: str) -> Settings:
    try:
        return msgspec.convert(keys, Settings)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        if problem.startswith(("Invalid enum value", "Invalid value")):  # it goes on to quote the value
            problem = "not one of the values that this key takes"
        problem = problem.replace("Object contains unknown field", "there is no key")
        raise BadInput(source + (f"`{place}: " if place else "") + problem) from None
