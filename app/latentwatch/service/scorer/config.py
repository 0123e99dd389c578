"""The configuration of a scorer. `serve` sends it on standard input, because a Redis URL may hold a password."""

from dataclasses import dataclass

from latentwatch.service.store.work import Policy


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    redis: str
    cluster: bool
    models: str
    policy: Policy
    false_alarm_every: str | int | None
    device: str
    siblings: int  # The number of scorers on this machine, including this one.
