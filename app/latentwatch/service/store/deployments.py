"""Define the registry's records: the phase that a monitor is in, and the deployment that changes its reference."""

import time
import uuid
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from typing import Any, Literal, Self

import msgspec

from latentwatch.alarms import AlarmState
from latentwatch.core.results import Feature

# The version of the placeholder manifest that a monitor has while it learns. Redis stores it, and the API shows it.
LEARNING = "learning"


def is_placeholder(version: str | None) -> bool:
    """Return whether a version, or a layout of rows, belongs to a monitor that has no fitted reference yet."""
    return version == LEARNING


class MonitorPhase(Enum):
    """Name the stages of a monitor's life, as Redis knows them."""

    UNREGISTERED = auto()  # It has no reference, so it takes no rows.
    LEARNING = auto()  # It collects the rows for its first reference.
    SERVING = auto()  # Its windows are judged.
    UNREADABLE = auto()  # Its state has a format that this release does not read.

    @classmethod
    def of(cls, version: str | None) -> "MonitorPhase":
        """Return the phase of a monitor whose state is readable, from the version that it serves."""
        if version is None:
            return cls.UNREGISTERED
        return cls.LEARNING if is_placeholder(version) else cls.SERVING


class DeploymentState(StrEnum):
    """Name the stages of a deployment. The values are stored, and the API shows them."""

    WAITING = "waiting"  # It needs more rows, or a replica that takes it.
    RUNNING = "running"  # A replica holds its lease, and fits or validates the reference.
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


def _new_token() -> str:
    return uuid.uuid4().hex[:16]


@dataclass(frozen=True, slots=True, kw_only=True)
class Deployment:
    """Hold a request to serve another reference. A monitor has one at a time, and a new one supersedes it.

    It is stored as JSON, so the names of its fields are part of the stored format.
    """

    kind: Literal["publish", "rollback", "refit", "learn"]
    id: str = field(default_factory=_new_token)
    state: DeploymentState = DeploymentState.WAITING
    time: float = field(default_factory=time.time)
    error: str | None = None
    token: str = field(default_factory=_new_token)  # Each step has a new one, which fences off the previous writer.
    version: str | None = None  # The version to serve, once it is known.
    in_place: bool = False  # The version was found in the monitor's folder.

    options: dict[str, Any] = field(default_factory=dict)  # The fields of `FitOptions` that a refit was given.

    # These fields choose the rows for a fit.
    rows: int = 0  # The number of rows that the fit needs.
    most_rows: int | None = None
    first_row: int = 0  # Earlier rows are not used.
    bytes_limit: int = 0  # A refit stops waiting for rows when the monitor's count of scored bytes passes this.
    lacks_encoder: bool = False  # The fit failed for lack of an encoder, so the same rows can be fitted again.

    # These fields say what a refit may learn from.
    windows_to_judge: int = 0  # It waits for the verdicts of the windows that were closed when it was requested.
    incidents: tuple[str, ...] = ()  # These are the ids of the incidents that were open then, oldest first.
    accepts: str | None = None  # The changes that become normal, in words.
    accepted_features: tuple[Feature, ...] = ()  # The columns' scores in windows that show those changes.
    skipped_rows: int = 0  # Judged rows that its last attempt could not use.
    left_out: str | None = None  # A second change that it found and did not accept, in words.
    left_out_from: int = 0  # The row from which the traffic has been of its latest kind.
    held_rows: int = 0  # Derived: how many scored rows Redis keeps for it, whatever the retention is.

    def __post_init__(self) -> None:
        holds_rows = self.kind == "refit" and self.is_pending
        object.__setattr__(self, "held_rows", self.rows + self.skipped_rows if holds_rows else 0)

    @property
    def is_pending(self) -> bool:
        """Return whether the deployment has not ended yet."""
        return self.state in (DeploymentState.WAITING, DeploymentState.RUNNING)

    def with_new_token(self, **changes: Any) -> Self:
        """Return a copy with these fields changed, and with a new token."""
        return replace(self, token=_new_token(), **changes)


def upgrade_deployment(stored: bytes, alarm: AlarmState, events: int) -> bytes:
    """Convert a deployment of format 1, given the alarm state and the count of events that are stored with it.

    A refit of that format recorded the count of events, where this one records the open incidents.
    """
    deployment = msgspec.json.decode(stored, type=Deployment)
    if deployment.kind == "refit" and deployment.is_pending and not deployment.version:
        if msgspec.json.decode(stored).get("events", 0) != events:
            error = "an incident opened or ended meanwhile; refit again if the present traffic is the new normal"
            deployment = deployment.with_new_token(state=DeploymentState.FAILED, error=error)
        elif incident := alarm.incident:
            deployment = deployment.with_new_token(incidents=(incident.id,), accepts=incident.summary)
            deployment = replace(deployment, accepted_features=incident.features)
    return msgspec.json.encode(deployment)
