"""What `serve` hands to a scorer. It travels on standard input, since a Redis URL may hold a password."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    redis: str
    folders: dict[str, str]  # by monitor
    max_age: float
    false_alarm_every: str | int | None
    device: str
