"""Define the results of testing a window, and the other plain records that several packages share."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal
from urllib.parse import urlencode

import msgspec

from latentwatch.core.findings import Finding, Severity
from latentwatch.core.quality import ModelFacts, Performance
from latentwatch.core.symptoms import Symptoms

MIN_WINDOW = 2
MIN_ALPHA = 1e-6
ALL_MONITORS = "(all)"  # Messages about the whole service name this monitor. No real monitor can have the name.
OWN_FLOW = "own"  # A manifest gives this name to a flow that the user supplied.


def usual_window(segment: int) -> int:
    """Return the default size of a window: in rows, or for a signal in segments."""
    return 256 if segment == 1 else 16


@dataclass(frozen=True, slots=True)
class Feature:
    """Say how much one column has changed in a window.

    Attributes:
        name: The column's name.
        score: Standard deviations above what healthy windows show. About 4 or more stands out.
        change: What changed, in the column's own units. Only the columns that explain a suspect window have it.
    """

    name: str
    score: float
    change: str = ""


@dataclass(frozen=True, slots=True)
class OutlierRow:
    """Name an unusual row by its position in the window, counted from 0, and by the caller's id for it, if any."""

    row: int
    id: str | None


@dataclass(frozen=True, slots=True)
class MeanShifts:
    """Say how far the means of some numeric columns have moved in a window, roughly in standard deviations.

    Attributes:
        names: The columns.
        shifts: How far each column's mean lies above the reference's. It is negative for a fall.
        noise: The standard deviation of each shift in healthy windows.
        errors: How far the reference's own mean of each column may be from the true one.
    """

    names: tuple[str, ...] = ()
    shifts: tuple[float, ...] = ()
    noise: tuple[float, ...] = ()
    errors: tuple[float, ...] = ()


@dataclass(frozen=True, slots=True)
class Cause:
    """Describe one cause of change. In a batch, `findings` begins with one for each of `features`."""

    severity: Severity
    effect: float
    summary: str
    features: tuple[Feature, ...]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """Hold the result of testing one window. A window that was not judged has a score of 0 and a p-value of 1.

    Attributes:
        rows: The number of rows in the window.
        reference: The version of the reference that the window was compared with.
        status: "judged", or the reason why the window was not tested.
        score: −log10 of the p-value before its floor is applied, so that it keeps growing with the change.
        p_value: The chance that a healthy window looks at least this unusual.
        drift: Whether the p-value is at most the reference's alpha.
        effect: The largest change that was found, on the scale of a shift in standard deviations.
        approximate: Whether the window is larger than any that could be calibrated.
        features: The columns, with the most changed first.
        summary: The changes in one line. It is empty unless the window is suspect.
        unusual_rows: The most unusual rows of a suspect window.
        evidence: Standard deviations beyond what the reference's own sampling error can explain.
        weight: The share of an independent window that this one is worth. It is below 1 for autocorrelated rows.
        gross: Whether most rows lie far outside the reference.
        performance: The estimated quality of the model in this window, by metric. It is None unless the reference was
            fitted with a label.
        model: What the alarm rule needs to know about the model, if a prediction is named. The JSON leaves it out.
        sampled_rows: For a batch, how many of its rows were tested. It is None for a window of a stream.
        causes: For a batch, what has changed. A batch has drifted if it has any. The JSON leaves them out.
        levels: The shifts of the columns' means, for the alarm rule. The JSON that users see leaves them out.
        findings: The typed changes that `summary` and each feature's `change` were written from. The JSON that users
            see leaves them out, so a verdict that is read back from it has none.
        symptoms: The symptom statistics, for the alarm rule. Only a table under the default detector has them, and the
            JSON leaves them out too.
    """

    rows: int
    reference: str
    status: Literal["judged", "too_small", "other_schema", "parked", "learned"] = "judged"
    score: float = 0.0
    p_value: float = 1.0
    drift: bool = False
    effect: float = 0.0
    approximate: bool = False
    features: tuple[Feature, ...] = ()
    summary: str = ""
    unusual_rows: tuple[OutlierRow, ...] = ()
    evidence: float = 0.0
    weight: float = 1.0
    gross: bool = False
    performance: Performance | None = None
    model: ModelFacts | None = field(default=None, repr=False, compare=False)
    sampled_rows: int | None = None
    causes: tuple[Cause, ...] = field(default=(), repr=False)
    levels: MeanShifts = field(default=MeanShifts(), repr=False)
    findings: tuple[Finding, ...] = field(default=(), repr=False)
    symptoms: Symptoms | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that the API shows, as plain values that `json.dumps` takes."""
        document: dict[str, Any] = msgspec.to_builtins({name: getattr(self, name) for name in _SHOWN})
        return document


_SHOWN = [one.name for one in fields(Verdict) if one.repr]  # The other fields are internal.


@dataclass(frozen=True, slots=True)
class Silence:
    """Hold back a monitor's messages until a time, in Unix seconds."""

    until: float
    reason: str = ""

    def seconds_left(self, now: float) -> float:
        """Return how much longer the silence is in force, or 0 if it has ended."""
        return max(0.0, self.until - now)


def page_query(monitor: str, incident: str | None = None) -> str:
    """Return the query string of the status page for a monitor, or for one of its incidents."""
    if monitor == ALL_MONITORS:
        return ""
    return "?" + urlencode({"monitor": monitor} | ({} if incident is None else {"incident": incident}))
