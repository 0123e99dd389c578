"""Define incidents, and the state that the alarm rule carries from one window to the next.

The state is stored as JSON, so a released key never changes.
"""

from dataclasses import dataclass, replace
from typing import Literal

from msgspec import Struct, field

from latentwatch.alarms.budget import WindowRate
from latentwatch.alarms.column_cusum import ColumnCusum
from latentwatch.core.findings import DIRECT, INDIRECT, Finding, Severity
from latentwatch.core.quality import Performance
from latentwatch.core.results import Feature, OutlierRow, Verdict

# The traffic recovered, the reference was replaced, or the monitor was removed.
Ending = Literal["recovered", "replaced", "removed"]


@dataclass(frozen=True, slots=True, kw_only=True)
class ScoredWindow:
    """Hold a window's number, the time at which it closed (in Unix seconds, or None if unknown) and its verdict."""

    window: int
    time: float | None
    verdict: Verdict


@dataclass(frozen=True, slots=True, kw_only=True)
class Incident:
    """Record one cause of change in the traffic, from its start to its end. Users see every field.

    It `began` where the change most likely started, and `opened` where the evidence was enough. Times are in Unix
    seconds, or None if unknown. After it has opened, only the three fields of its end change.

    Attributes:
        severity: "critical" for a step or a gross fault, and "warning" for a gradual or slight change. An incident
            that format 1 stored has no severity, and is read as critical.
        kind: "data" if the traffic has changed, and "performance" if the labels show that the model has got worse.
        slice: The categorical column and the value to which the change is confined, or None.
        findings: One finding for each of up to 32 columns, with the likeliest cause first.
        performance: The model's quality since the change began, if the reference has labels. It is estimated for the
            kind "data", and measured for the kind "performance".
        cost: What the change is likely to cost the model, if a prediction is named. `summary` ends with these words.
        unusual_window: The window that shows the change best. `rows`, `score` and `p_value` are from its verdict.
    """

    id: str
    severity: Severity = "critical"
    kind: Literal["data", "performance"] = "data"
    slice: dict[str, str] | None = None
    began_window: int
    began_at: float | None
    opened_window: int
    opened_at: float | None
    resolved_window: int | None = None
    resolved_at: float | None = None
    ending: Ending | None = None
    reference: str
    rows: int
    score: float
    p_value: float
    effect: float
    summary: str
    features: tuple[Feature, ...]
    findings: tuple[Finding, ...] = ()
    performance: Performance | None = None
    cost: str = ""
    unusual_window: int
    unusual_rows: tuple[OutlierRow, ...]

    @property
    def is_open(self) -> bool:
        """Say whether the incident has not resolved yet."""
        return self.resolved_window is None


@dataclass(frozen=True, slots=True, kw_only=True)
class OpenFinding:
    """Hold a finding that has not ended, and what the rule needs in order to see it end.

    Attributes:
        finding: The finding.
        position: Its position among the symptom statistics, or None if it comes from a CUSUM.
        before: The statistic's value before the step.
        step: The size of the step.
        recovery: The evidence that it has ended, as a share of what is needed.
        with_unseen: Whether the step came with unseen values. The statistic that is followed is then their share.
    """

    finding: Finding
    position: int | None = None
    before: float = 0.0
    step: float = 0.0
    recovery: float = 0.0
    with_unseen: bool = False

    def with_severity(self, severity: Severity) -> "OpenFinding":
        """Return a copy whose finding has this severity."""
        return replace(self, finding=replace(self.finding, severity=severity))

    @property
    def is_direct(self) -> bool:
        """Say whether only a fault in the finding's own column can have caused it."""
        return self.with_unseen or self.finding.subject.symptom in DIRECT

    @property
    def is_indirect(self) -> bool:
        """Say whether a fault in another column can have caused it."""
        return not self.with_unseen and self.finding.subject.symptom in INDIRECT


@dataclass(frozen=True, slots=True, kw_only=True)
class OpenIncident:
    """Hold an open incident, and what it accounts for.

    Attributes:
        incident: The incident, as receivers were told of it.
        tracked: Its findings that have not ended. It resolves when none is left.
        columns: The columns whose change it explains.
        followers: The columns that changed with it, perhaps as a side effect. It explains only small changes in them.
        is_wide: Whether it has more columns than a verdict lists.
        of_batch: Whether a batch opened it. Only a batch can then resolve it.
    """

    incident: Incident
    tracked: tuple[OpenFinding, ...]
    columns: tuple[str, ...]
    followers: tuple[str, ...] = ()
    is_wide: bool = False
    of_batch: bool = False


class History(Struct, frozen=True, kw_only=True):
    """Hold the last few windows of the symptom statistics.

    Attributes:
        values: The bytes of a half-precision array of shape (windows, statistics).
        rows: The number of rows in each of those windows.
        absences: For each absent value's statistic, by position, its evidence in nats and its number of windows.
        without_times: The `Symptoms.without_times` of the latest window.
        borrowed: For how many more windows the history holds stand-ins for a recent past that is unknown.
        mixed: For how many more windows the history holds values both with and without the calendar.
    """

    values: bytes = b""
    rows: tuple[int, ...] = ()
    absences: dict[int, tuple[float, int]] = field(default_factory=dict)
    without_times: bool = False
    borrowed: int = 0
    mixed: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class RowsCusum:
    """Hold the CUSUM of the whole-row evidence that no open incident explains.

    Attributes:
        ratio: The sum divided by its threshold.
        began: The number and the time of the window in which the sum left zero.
        windows: The number of windows since then.
        strongest: The window with the highest score since then, without its symptoms.
        recent_effect: A moving average of the verdicts' effects, which is not updated while the sum is above zero.
        was_gross: Whether the window before `began` was gross.
    """

    ratio: float = 0.0
    began: tuple[int, float | None] | None = None
    windows: int = 0
    strongest: ScoredWindow | None = None
    recent_effect: float | None = None
    was_gross: bool = False


class AlarmState(Struct, frozen=True, kw_only=True):
    """Hold all that the rule remembers between windows.

    Attributes:
        window_rate: How often windows arrive, which turns a budget in time into one in windows.
        reference: The version of the reference that judged the latest window, if that is known.
        recent: The numbers and the times of the last few judged windows.
        history: The recent symptom statistics. It is by far the largest field, and only the rule reads it.
        whole_rows: The CUSUM of the whole-row test.
        column_cusums: The columns' CUSUMs that are above zero, the highest first.
        waited: The number of windows for which a warning has waited on a step.
        open: The open incidents, the oldest first.
        estimates: The number, the rows and the estimated quality of each of the last few windows that had one.
    """

    window_rate: WindowRate = field(default=WindowRate(), name="pace")
    reference: str | None = None
    recent: tuple[tuple[int, float | None], ...] = ()
    history: History = field(default_factory=History)
    whole_rows: RowsCusum = RowsCusum()
    column_cusums: tuple[ColumnCusum, ...] = field(default=(), name="leans")
    waited: int = 0
    open: tuple[OpenIncident, ...] = ()
    estimates: tuple[tuple[int, int, Performance], ...] = ()

    @property
    def incidents(self) -> list[Incident]:
        """Return the open incidents, the critical ones first, and the newest first among equals."""
        return sorted((one.incident for one in reversed(self.open)), key=lambda one: one.severity != "critical")

    @property
    def incident(self) -> Incident | None:
        """Return the most severe open incident, or None."""
        return next(iter(self.incidents), None)

    @property
    def cusum_ratio(self) -> float:
        """Return how near the whole-row test is to opening an incident, from 0 to 1. It is 1 while one is open."""
        return 1.0 if self.open else self.whole_rows.ratio
