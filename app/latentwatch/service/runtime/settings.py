"""Define the settings of `serve`, with their defaults, and read them from the config file.

Flags take precedence over the environment, which takes precedence over the file. Typer reads the first two. A
monitor's own section in the file takes precedence over all of them.
"""

import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, field_validator

from latentwatch.core.durations import parse_duration
from latentwatch.core.errors import BadInput
from latentwatch.core.monitor_settings import MonitorSettings, SettingsByMonitor
from latentwatch.core.secrets import Secret, Secrets
from latentwatch.fit_options import FitOptions
from latentwatch.service.notify import NotifySettings
from latentwatch.service.notify.receivers.base import MONITOR_PATTERN, Duration, accepted_by
from latentwatch.service.registry.location import is_url
from latentwatch.service.runtime.monitor_keys import MonitorKeys, MonitorSection, parse_memory
from latentwatch.service.sources.settings import KafkaSettings, check_distinct

_FOLDERS = "models", "state"  # In the file, these are relative to the file's own folder.


class Settings(NotifySettings, MonitorKeys, frozen=True):
    """Hold the options of `serve`, which are also the keys of the config file. docs/serving.md describes them."""

    models: str = "models"
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535, strict=True)
    redis: Secret | None = None
    state: str = ".latentwatch"
    redis_memory: Annotated[str, accepted_by(parse_memory)] | None = None
    webhook: Secrets = ()
    device: str = "auto"
    role: Literal["all", "api", "scorer"] = "all"
    workers: int = Field(default=1, ge=1, le=256, strict=True)
    lease: Duration = "10s"
    ingest_token: Secrets = ()
    read_token: Secrets = ()
    admin_token: Secrets = ()
    url_token: Secrets = ()
    monitors: dict[str, MonitorSection] = Field(default={})
    sources: Annotated[tuple[KafkaSettings, ...], AfterValidator(check_distinct)] = ()

    @field_validator("monitors")
    @classmethod
    def _check_sections(cls, sections: dict[str, MonitorSection], info: ValidationInfo) -> dict[str, MonitorSection]:
        known = [receiver.name for receiver in info.data.get("receivers", ())]
        for name, section in sections.items():
            if not re.fullmatch(MONITOR_PATTERN, name):
                raise ValueError(f"{name!r} is neither a monitor's name nor a pattern with * and ?")
            if unknown := [one for one in section.receivers or () if one not in known]:
                # The wrong name is not quoted, because it may be a pasted URL.
                advice = _suggest(unknown[0], known) or f"; the receivers are: {', '.join(known) or 'none'}"
                raise ValueError(f"the section {name!r} names a receiver that the file does not define{advice}")
        return sections

    def by_monitor(self) -> SettingsByMonitor:
        """Return the settings that can differ between monitors."""
        sections = {name: section.parsed(section.model_fields_set) for name, section in self.monitors.items()}
        return SettingsByMonitor(MonitorSettings(**self.parsed(MonitorKeys.model_fields)), sections)

    def seconds(self, key: Literal["lease"]) -> float:
        """Return a length of time in seconds."""
        return parse_duration(getattr(self, key))

    def redis_bytes(self) -> int | None:
        """Return the private Redis's memory limit in bytes, or None if it is not set."""
        return None if self.redis_memory is None else parse_memory(self.redis_memory)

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
    keys = _with_underscores(document, file)
    folders = [key for key in _FOLDERS if isinstance(keys.get(key), str) and not is_url(keys[key])]
    keys |= {key: str(file.parent / keys[key]) for key in folders}
    sections = keys.get("monitors", {})
    if not isinstance(sections, dict) or not all(isinstance(section, dict) for section in sections.values()):
        raise BadInput(f'{file}: write the settings of a monitor under [monitors.NAME], or [monitors."PATTERN"]')
    return keys | {"monitors": {name: _with_underscores(section, file) for name, section in sections.items()}}


def _with_underscores(table: dict[str, Any], file: Path) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for written, value in table.items():
        if (key := written.replace("-", "_")) in keys:
            raise BadInput(f"{file}: `{key}` is given twice")
        keys[key] = value
    return keys


def _validate(keys: dict[str, Any], source: str) -> Settings:
    """Return the settings, or raise an error that names the first wrong key. Pydantic's messages quote no value."""
    try:
        return Settings.model_validate(keys)
    except ValidationError as errors:
        error = errors.errors()[0]
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])[1:]
        if error["type"] == "extra_forbidden":
            raise BadInput(f"{source}there is no key `{key}`{_advice(error['loc'], error['input'])}") from None
        raise BadInput(f"{source}`{key}`: {error.get('ctx', {}).get('error', error['msg'])}") from None


def _advice(place: tuple[int | str, ...], value: Any) -> str:
    """Return the end of the error about an unknown key, which says what the user most likely meant."""
    key = str(place[-1])
    if len(place) == 1:
        if key in MonitorSection.model_fields:
            return "; it belongs to a receiver, or under [monitors.NAME]"
        return _suggest(key, list(Settings.model_fields))
    if place[0] == "sources":
        return _suggest(key, list(KafkaSettings.model_fields)) or "; librdkafka's options go under [sources.options]"
    if place[0] != "monitors":
        return ""
    if key in Settings.model_fields:
        return "; it applies to the whole service, so put it above the first section"
    if key in FitOptions.__struct_fields__:
        return "; it is an option of `fit` and `refit`, and is stored in the reference"
    if isinstance(value, dict):
        return f'; a name with a dot needs quotes, as in [monitors."{place[1]}.{key}"]'
    known = list(MonitorSection.model_fields)
    return _suggest(key, known) or f"; a monitor's keys are {', '.join(known)}"


def _suggest(wrong: str, known: list[str]) -> str:
    return "".join(f"; did you mean `{one}`?" for one in get_close_matches(wrong, known, n=1))
