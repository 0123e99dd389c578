"""Plain records that several parts of the package share."""

from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlencode

MIN_WINDOW = 2
MIN_ALPHA = 1e-6
ALL_MONITORS = "(all)"  # stands for the monitor in a message about the whole service; no monitor can have this name
OWN_FLOW = "own"  # what a manifest calls a flow that the user brought


def usual_window(segment: int) -> int:
    """Return the default size of a window: in rows, or for a signal in segments."""
    return 256 if segment == 1 else 16


@dataclass(frozen=True, slots=True)
class Feature:
    """One column's share in a verdict."""

    name: str
    score: float  # standard deviations above what healthy windows show; about 4 or more stands out
    change: str = ""  # what changed, in the column's own units; given for the culprits of a drifted window


@dataclass(frozen=True, slots=True)
class OutlierRow:
    row: int  # position in the window, from 0
    id: str | None  # the caller's id for it


@dataclass(frozen=True, slots=True)
class MeanShifts:
    """How high or low some numeric columns lie in a window. All figures are in about standard deviations."""

    names: tuple[str, ...] = ()
    shifts: tuple[float, ...] = ()
    noise: tuple[float, ...] = ()  # of a shift, in healthy windows
    errors: tuple[float, ...] = ()  # how far the reference's own level may be off


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """The result of testing one window. A window that was not judged has no score to speak of: 0, with p = 1."""

    rows: int
    reference: str  # the version of the reference that it was compared with
    status: Literal["judged", "too_small", "other_schema", "parked", "learned"] = "judged"
    score: float = 0.0  # −log10 of the p-value before its floor, so it keeps growing
    p_value: float = 1.0
    drift: bool = False  # p_value <= alpha
    effect: float = 0.0  # the largest change found, in about the units of a shift in standard deviations
    approximate: bool = False  # the window is larger than any that could be calibrated
    features: tuple[Feature, ...] = ()  # the most changed first
    summary: str = ""  # the changes in one line, for a drifted window
    unusual_rows: tuple[OutlierRow, ...] = ()
    # What the alarm rule reads:
    evidence: float = 0.0  # standard deviations past what the reference's own sampling error can explain
    weight: float = 1.0  # how much of this window is news, given that healthy windows follow each other
    gross: bool = False  # most rows lie far outside the reference
    levels: MeanShifts = field(default=MeanShifts(), repr=False)


@dataclass(frozen=True, slots=True)
class Silence:
    until: float  # Unix seconds
    reason: str = ""

    def seconds_left(self, now: float) -> float:
        """Return how much longer the silence is in force, or 0 if it has ended."""
        return max(0.0, self.until - now)


def page_query(monitor: str, incident: str | None = None) -> str:
    """Return the query string of the status page for a monitor, or for one of its incidents."""
    if monitor == ALL_MONITORS:
        return ""
    return "?" + urlencode({"monitor": monitor} | ({} if incident is None else {"incident": incident}))
