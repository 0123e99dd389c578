"""Define what the time line and a column's history show of one window."""

from dataclasses import dataclass, field
from functools import lru_cache
from math import isfinite
from typing import Literal, Self, get_args

from latentwatch.core.quality import Performance
from latentwatch.core.results import Feature, Verdict
from latentwatch.core.symptoms import NEW_VALUE, Symptoms, SymptomTable

# These are a column's typical value, the value that was expected, and its shares of missing values, of new values and
# of rows that disagree with their time. The others are the shares that text, photos and long vectors have.
Measure = Literal[
    "level", "expected", "missing", "share", "clock", "unfamiliar", "foreign", "empty", "zero", "unreadable"
]

_MOST_COLUMNS = 64  # Later columns have only their scores. It was chosen by hand, to keep a point under 5 kB.


@dataclass(frozen=True, slots=True, kw_only=True)
class Point:
    """Hold one window's scores and its columns' measures. A verdict's JSON can be read as a point without measures."""

    window: int
    time: float | None
    status: str
    score: float
    drift: bool
    features: tuple[Feature, ...] = ()
    performance: Performance | None = None
    measures: dict[str, dict[Measure, float]] = field(default_factory=dict)

    @classmethod
    def of(cls, window: int, time: float | None, verdict: Verdict) -> Self:
        """Make the point of a window from its verdict."""
        return cls(
            window=window,
            time=time,
            status=verdict.status,
            score=verdict.score,
            drift=verdict.drift,
            features=verdict.features,
            performance=verdict.performance,
            measures=_measures(verdict.symptoms) if verdict.symptoms else {},
        )


def _measures(symptoms: Symptoms) -> dict[str, dict[Measure, float]]:
    measures: dict[str, dict[Measure, float]] = {}
    for column, measure, position in _positions(symptoms.statistics):
        if isfinite(value := float((symptoms.expected if measure == "expected" else symptoms.observed)[position])):
            measures.setdefault(column, {})[measure] = value
    return measures


@lru_cache(maxsize=8)
def _positions(statistics: SymptomTable) -> list[tuple[str, Measure, int]]:
    """List the symptom statistic from which each measure of each column is read."""
    found: list[tuple[str, Measure, int]] = []
    for column, positions in list(statistics.by_column.items())[:_MOST_COLUMNS]:
        for position in positions:
            subject = statistics.subjects[position]
            if subject.slice is None and subject.value in (None, NEW_VALUE):
                found += ((column, measure, position) for measure in get_args(Measure) if measure == subject.symptom)
                if subject.symptom == "level":
                    found.append((column, "expected", position))
    return found
