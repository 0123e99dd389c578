"""The configuration of a scorer. `serve` sends it on standard input, because a Redis URL may hold a password."""

from dataclasses import dataclass

from latentwatch.service.store.work import QueueConfig


@dataclass(frozen=True, slots=True, kw_only=True)
class ScorerConfig:
    redis: str
    cluster: bool
    models: str
    queue: QueueConfig
    false_alarm_every: str | int | None
    device: str
    worker_count: int  # The number of scorers on this machine, including this one.
