"""Define what a scorer process is told at its start."""

from dataclasses import dataclass

from latentwatch.service.store.work import QueueConfig


@dataclass(frozen=True, slots=True, kw_only=True)
class ScorerConfig:
    """Hold a scorer's settings. They are sent on standard input, because a Redis URL may hold a password."""

    redis: str
    cluster: bool
    models: str
    queue: QueueConfig
    false_alarm_every: str | int | None
    device: str
    worker_count: int  # The number of scorers on this machine, including this one.
