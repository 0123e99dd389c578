"""What `serve` hands to a scorer. It travels on standard input, since a Redis URL may hold a password."""

from dataclasses import dataclass

from latentwatch.store.work import Policy


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    redis: str
    cluster: bool
    models: str
    policy: Policy
    false_alarm_every: str | int | None
    device: str
    siblings: int  # scorers on this machine, this one included
