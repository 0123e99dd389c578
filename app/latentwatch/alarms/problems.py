"""Turn a monitor's problems into episodes, each with one start and one end. The code is pure.

An episode is stored in Redis, so that replicas and restarts share it. How long a problem has been present or absent is
known only to the process that watched it, so a restart or an outage of Redis begins those waits again.

The constants were chosen by hand. They trade a quick message against messages about faults that pass by themselves.
"""

import uuid
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import msgspec

from latentwatch.alarms.events import Event
from latentwatch.alarms.feed import FeedHistory

HOLD_SECONDS = 60  # This outlasts a restart. With the scorers' heartbeat of 30 s, a message takes under two minutes.

_FLAPPING_SECONDS = 3600  # The third episode of a cause within this time counts as flapping.
_FLAPPING_HOLD_SECONDS = 900

MANY_REFUSALS = 5
# This many refusals are enough if they span half the hold time, with no good request after the first.
_FEW_REFUSALS = 3
_GOOD_PER_REFUSAL = 4  # With under a fifth of its requests refused, a monitor still sees its traffic.
_MOST_EXCESS = 20  # With this cap, 80 good requests make up for any number of refusals.


@dataclass(frozen=True, slots=True)
class Problem:
    """Describe something that is wrong with a monitor at this moment."""

    kind: str
    summary: str  # It goes to receivers, so it must hold no values from rows.
    severity: Literal["critical", "warning"] = "critical"
    can_start: bool = True  # If false, it only keeps its episode open, or counts towards the hold time.


@dataclass(frozen=True, slots=True, kw_only=True)
class Episode:
    """Record one period in which a problem lasted. Times are in Unix seconds."""

    id: str
    kind: str
    summary: str
    severity: str
    began_at: float
    opened_at: float
    seen_at: float  # A replica saw the problem at this time, or up to a quarter of the hold time later.
    resolved_at: float | None = None
    ending: Literal["recovered", "removed"] | None = None

    def describe(self) -> str:
        """Return the line that is logged when the episode starts or ends."""
        return f"problem {self.id} {'resolved' if self.ending else f'started: {self.summary}'}"

    def event(self, monitor: str) -> Event:
        """Return the event that tells receivers of the episode's start or end."""
        document = msgspec.to_builtins(self) | {"state": "resolved" if self.ending else "open"}
        del document["seen_at"]
        return Event.about("problem", monitor, document)


@dataclass(frozen=True, slots=True, kw_only=True)
class ProblemState:
    """Hold what is stored about a monitor's problems.

    Attributes:
        open: The open episode of each cause.
        ended: For each cause, the times at which its last two episodes ended.
        feed: When the monitor's rows have arrived.
    """

    open: dict[str, Episode] = field(default_factory=dict)
    ended: dict[str, tuple[float, ...]] = field(default_factory=dict)
    feed: FeedHistory = field(default_factory=FeedHistory)


@dataclass(frozen=True, slots=True)
class Observation:
    """Hold what one process has seen of a monitor without a break.

    Attributes:
        began_at: When the process began to watch.
        problems: The present problem of each cause.
        changed_at: When each cause last appeared or disappeared.
    """

    began_at: float
    problems: dict[str, Problem] = field(default_factory=dict)
    changed_at: dict[str, float] = field(default_factory=dict)

    def after(self, problems: dict[str, Problem], now: float) -> Self:
        """Return the observation after a check that found these problems."""
        changed = dict.fromkeys(problems.keys() ^ self.problems.keys(), now)
        return replace(self, problems=problems, changed_at=self.changed_at | changed)

    def since(self, cause: str) -> float:
        """Return the time since which a cause has been present, or absent, without a break."""
        return self.changed_at.get(cause, self.began_at)


class EpisodeUpdate(NamedTuple):
    """Hold the new state, and the episodes that have just started or ended."""

    state: ProblemState
    changes: list[Episode]


def update_episodes(state: ProblemState, seen: Observation, now: float, *, exists: bool = True) -> EpisodeUpdate:
    """Start an episode for a problem that has lasted, and end one whose problem has been absent for as long."""
    episodes, ended, changes = dict(state.open), dict(state.ended), []
    for cause in sorted(seen.problems.keys() | state.open.keys()):
        problem, episode, since = seen.problems.get(cause), state.open.get(cause), seen.since(cause)
        if problem and episode and now - episode.seen_at >= HOLD_SECONDS / 4:
            episodes[cause] = replace(episode, seen_at=now)
        elif problem and not episode and problem.can_start and now - since >= HOLD_SECONDS:
            episodes[cause] = Episode(
                id=f"{uuid.uuid4().hex[:10]}-{problem.kind}",
                kind=problem.kind,
                summary=problem.summary,
                severity=problem.severity,
                began_at=since,
                opened_at=now,
                seen_at=now,
            )
            changes.append(episodes[cause])
        elif episode and not problem:
            recent = [end for end in ended.get(cause, ()) if episode.opened_at - end < _FLAPPING_SECONDS]
            if now - max(since, episode.seen_at) >= (_FLAPPING_HOLD_SECONDS if len(recent) > 1 else HOLD_SECONDS):
                del episodes[cause]
                changes.append(replace(episode, resolved_at=now, ending="recovered" if exists else "removed"))
                ended[cause] = (*recent[-1:], now)
    return EpisodeUpdate(replace(state, open=episodes, ended=ended), changes)


@dataclass(frozen=True, slots=True, kw_only=True)
class Refusals:
    """Hold a cumulative sum (CUSUM) that is above zero while a large share of a monitor's requests is refused.

    Attributes:
        refused: The monitor's count of refused requests at the last check.
        accepted: Its count of accepted requests at that check.
        excess: The sum. A refused request adds 1, and an accepted one takes away a fraction.
        count: The number of refusals since the sum left zero.
        first_at: When the sum left zero.
        is_serious: Whether the refusals are enough to tell someone.
    """

    refused: int
    accepted: int
    excess: float = 0
    count: int = 0
    first_at: float = 0
    is_serious: bool = False

    @classmethod
    def at(cls, refused: int, accepted: int, *, is_open: bool = False) -> Self:
        """Start from these counters. With an open episode, good requests must first show that it is over."""
        return cls(refused=refused, accepted=accepted, excess=_MOST_EXCESS if is_open else 0)

    def after(self, refused: int, accepted: int, unbroken: int, now: float) -> Self:
        """Update the sum from the counters. `unbroken` is the number of latest requests that were all refused."""
        bad, good = max(0, refused - self.refused), max(0, accepted - self.accepted)
        excess = min(_MOST_EXCESS, max(self.excess + bad - good / _GOOD_PER_REFUSAL, unbroken))
        if excess <= 0:
            return self.at(refused, accepted)
        count, first_at = max(self.count + bad, unbroken), self.first_at or now
        is_spread = bad > 0 and unbroken >= _FEW_REFUSALS and now - first_at >= HOLD_SECONDS / 2
        is_serious = self.is_serious or is_spread or count >= MANY_REFUSALS
        return type(self)(
            refused=refused, accepted=accepted, excess=excess, count=count, first_at=first_at, is_serious=is_serious
        )
