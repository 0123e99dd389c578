"""Define the status of a monitor, which the JSON routes, the metrics and the page all show.

The names of the fields are public: they are the keys of the JSON, and the OpenAPI spec is made from these types.
The `TypedDict`s describe JSON that is read from Redis and passed on unchanged.
"""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, Literal, NotRequired, TypedDict

import msgspec

from latentwatch.alarms import Incident
from latentwatch.core.labels import LabelStatus, QualityStatus
from latentwatch.core.monitor_settings import MonitorSettings
from latentwatch.core.results import Silence
from latentwatch.service.store.deployments import DeploymentState
from latentwatch.service.store.source_report import SourceReport


class Health(StrEnum):
    """The most urgent thing that is true of a monitor. A status has it as `state`."""

    WAITING = auto()  # No window has been judged yet.
    LEARNING = auto()  # The monitor collects the rows for its first reference.
    OK = auto()  # Windows are judged, and no incident is open.
    ALARM = auto()  # At least one incident is open, of either severity.
    STALE = auto()  # No window has been judged recently.
    DEGRADED = auto()  # A problem makes the verdicts doubtful.


@dataclass(frozen=True, slots=True, kw_only=True)
class IncidentReport(Incident):
    """An incident, with whether it is still open."""

    state: Literal["open", "resolved"] = "open"


class FeatureReport(TypedDict):
    """How much one column has changed, in standard deviations, and in words if it is a cause of drift."""

    name: str
    score: float
    change: str


class WindowReport(TypedDict):
    """The verdict on one window. `time` is when it closed, and `alarm` is whether an incident was open after it.

    `sampled_rows` is how many rows of a batch were tested. It is null for a window of a stream.
    """

    window: int
    time: float
    alarm: bool
    rows: int
    sampled_rows: NotRequired[int | None]
    reference: str
    status: str
    score: float
    p_value: float
    drift: bool
    effect: float
    features: list[FeatureReport]
    summary: str
    unusual_rows: list[dict[str, int | str | None]]


class DeploymentReport(TypedDict):
    """A change of reference. Only a refit has `incidents`, `accepts` and `left_out`. A pending fit has `needed`."""

    id: str
    kind: str
    state: DeploymentState
    time: float
    version: str | None
    error: str | None
    incidents: NotRequired[list[str]]
    accepts: NotRequired[str | None]
    left_out: NotRequired[str | None]
    rows: NotRequired[int]
    needed: NotRequired[int]


class ProblemStatus(msgspec.Struct, frozen=True):
    """Something other than drift that is wrong with a monitor."""

    kind: str
    message: str


class MonitorStatus(msgspec.Struct, frozen=True, kw_only=True):
    """All that is known of a served monitor at one moment. docs/serving.md explains the fields.

    `incidents` has all that are open, the critical ones first, and `incident` is the first of them.
    """

    name: str
    state: Health
    stale: bool
    problems: list[ProblemStatus]
    rows_total: int
    windows_total: int
    judged_windows_total: int
    pending_rows: int
    backlog_windows: int
    kept_rows: int
    parked_windows_total: int
    duplicate_requests_total: int
    rejected_requests_total: int
    last_rejected: dict[str, Any] | None
    last_extra_columns: dict[str, Any] | None
    incident: IncidentReport | None
    incidents: list[IncidentReport]
    silence: Silence | None
    column_silences: dict[str, Silence]
    silenced_incidents: dict[str, float]
    latest: WindowReport | None
    quality: QualityStatus | None = None
    labels: LabelStatus | None = None
    sources: dict[str, SourceReport] = {}
    learning: dict[Literal["rows", "needed"], int] | None
    change: DeploymentReport | None
    reference: str
    reference_error: str | None
    window: int
    segment: int
    alpha: float
    detector: str
    flow: str
    settings: MonitorSettings
