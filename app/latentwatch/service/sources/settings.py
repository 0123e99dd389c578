"""Validate the `[[sources]]` of the config file."""

from importlib.util import find_spec
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, field_validator, model_validator

from latentwatch.core.errors import BadInput
from latentwatch.core.secrets import Secret
from latentwatch.service.notify.receivers.base import is_web_address
from latentwatch.service.registry.repository import is_name

# Counting each message once depends on these options of librdkafka.
FIXED_OPTIONS = {
    "enable.auto.commit": "false",
    "enable.partition.eof": "true",
    "auto.offset.reset": "earliest",
    "allow.auto.create.topics": "false",
    "group.protocol": "classic",
    "partition.assignment.strategy": "range",
}
_OWN_KEYS = {"bootstrap.servers": "bootstrap_servers", "group.id": "group", "auto.offset.reset": "start"}
_SECRET_FORMS = {"value"}, {"env"}, {"file"}


def _flatten(table: Any, prefix: str = "") -> Any:
    """Join the parts of dotted keys, which TOML nests unless they are in quotes. Numbers and booleans become text."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, dict) and set(value) not in _SECRET_FORMS:
            flat |= _flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = str(value).lower() if isinstance(value, int | float) else value
    return flat


class KafkaSettings(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    """Hold the keys of one source. Every option of librdkafka is treated as a secret."""

    type: Literal["kafka"]
    bootstrap_servers: str = Field(pattern=r"^[^@\s][^@]*$")
    topic: str = Field(pattern=r"^[A-Za-z0-9_.-]{1,249}$")
    monitor: str
    carries: Literal["rows", "labels"] = "rows"
    format: Literal["json", "open-inference", "avro"] = "json"
    start: Literal["earliest", "latest"] = "earliest"
    group: str | None = Field(default=None, min_length=1)
    schema_registry: Secret | None = None
    options: Annotated[dict[str, Secret], BeforeValidator(_flatten)] = Field(default={})

    @field_validator("monitor")
    @classmethod
    def _check_monitor(cls, name: str) -> str:
        if not is_name(name):
            raise ValueError("give the name of one monitor")
        return name

    @field_validator("options")
    @classmethod
    def _check_options(cls, options: dict[str, Secret]) -> dict[str, Secret]:
        for name in options:
            if name in _OWN_KEYS:
                raise ValueError(f"set the source's own key `{_OWN_KEYS[name]}` instead of `{name}`")
            if name in FIXED_OPTIONS:
                raise ValueError(f"`{name}` cannot be changed, because latentwatch keeps the positions itself")
        return options

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        if (self.format == "avro") != (self.schema_registry is not None):
            raise ValueError('give `schema_registry` and format = "avro" together, or neither')
        if self.carries == "labels" and self.format == "open-inference":
            raise ValueError('labels have the format "json" or "avro"')
        return self

    @property
    def name(self) -> str:
        """Return the name under which the monitor keeps this source's position, and reports on it."""
        return self.topic if self.carries == "rows" else f"{self.topic}:labels"

    def group_id(self, token: str) -> str:
        """Return the consumer group. `token` comes from Redis, so two deployments never divide a topic between them."""
        return self.group or f"latentwatch.{self.monitor}.{self.name.replace(':', '.')}.{token}"

    def read_options(self) -> dict[str, str]:
        """Return the user's options of librdkafka, with their secrets read."""
        return {name: one.read(f"the source {self.name!r}: `{name}`") for name, one in self.options.items()}

    def registry_url(self) -> str | None:
        """Return the URL of the schema registry, which may hold a password."""
        key = f"the source {self.name!r}: `schema_registry`"
        url = self.schema_registry.read(key) if self.schema_registry else None
        if url is not None and not is_web_address(url):
            raise BadInput(f"{key} must be a URL that starts with http:// or https://")
        return url


def check_distinct(sources: tuple[KafkaSettings, ...]) -> tuple[KafkaSettings, ...]:
    """Refuse two sources that would share a position, or the partitions of one group."""
    if len({(one.monitor, one.name) for one in sources}) < len(sources):
        raise ValueError("two sources give the same topic to the same monitor")
    if len({(one.bootstrap_servers, one.group_id("")) for one in sources}) < len(sources):
        raise ValueError("two sources have the same `group`; give each one its own")
    return sources


def check_usable(sources: tuple[KafkaSettings, ...]) -> None:
    """Raise an error if a library or a secret that these sources need is missing."""
    if sources and not all(map(find_spec, ("confluent_kafka", "fastavro", "google", "google.protobuf"))):
        raise BadInput("a Kafka source needs more libraries; install them with: pip install 'latentwatch[kafka]'")
    for source in sources:
        source.read_options()
        source.registry_url()
