"""Draw a text, a photo or a long vector of a window against the reference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from latentwatch.core.chart_data import Bar, Comparison
from latentwatch.core.findings import CONTENT, Finding, Subject
from latentwatch.core.results import Feature
from latentwatch.core.wording import describe, shorten
from latentwatch.detection.charts.numbers import Numbers
from latentwatch.detection.content.column import ContentColumn, Description
from latentwatch.detection.content.shares import Share, measure_shares

_CHARTS = 3
_BARS = 6
SHARES = *CONTENT, "missing"  # These symptoms are counted in the rows of a content column.
STATES = {
    "unfamiliar": "unfamiliar",
    "foreign": "other language",
    "empty": "empty",
    "zero": "all zeros",
    "unreadable": "unreadable",
    "missing": "missing",
}
_AXES = {
    "length": "length in characters",
    "red": "red − green",
    "blue": "blue − green",
    "size": "pixels a side",
    "aspect": "width / height",
}


@dataclass(frozen=True)
class Content:
    """A content column. `before` has the measures of the reference's rows, and `now` describes the window's."""

    column: ContentColumn
    before: np.ndarray
    now: Description

    def compare(self, feature: Feature, findings: Sequence[Finding], *, fill: bool) -> list[Comparison]:
        """Return a chart for each finding, unless one chart shows several. `fill` adds the column's usual charts."""
        own = [one for one in findings if one.subject.symptom in SHARES]
        wanted = [(one.subject, describe([one])) for one in own]
        if fill or not own:
            wanted += [(subject, "") for subject in self._overview()]
        charts: dict[str, Comparison] = {}
        for subject, change in wanted:
            chart = self._chart(subject)
            title = f"{shorten(feature.name)}: {chart.name}"
            charts.setdefault(title, replace(chart, column=feature.name, name=title, change=change))
        return list(charts.values())[:_CHARTS]

    def marks(self, subject: Subject) -> np.ndarray | None:
        """Mark the window's rows that a subject counts, or return None if the column has no such share."""
        return next((share.marks[0] for share, _ in self._shares if share.subject == subject), None)

    def _overview(self) -> Iterator[Subject]:
        name = self.column.source.name
        yield Subject("unfamiliar", name)
        if len(self.column.group_names) > 1:
            yield Subject("grown", name)
        yield Subject("below", name, self.column.measures[0])

    def _chart(self, subject: Subject) -> Comparison:
        match subject.symptom:
            case "below" | "above" | "cut":
                return self._measure(subject.value or "length")
            case "grown" | "shrunk":
                return Comparison(name="groups", change="", bars=self._most_changed(subject))
            case "script":
                return Comparison(name="scripts", change="", bars=self._most_changed(subject))
            case "distant":
                return _histogram("distance", "distance from the reference's nearest rows", *self._distances())
        return self._states(subject)

    def _measure(self, measure: str) -> Comparison:
        position = self.column.measures.index(measure)
        sides = self.before[:, position], self.now.measures[:, position]
        return _histogram(measure, _AXES.get(measure, measure), *sides)

    def _distances(self) -> tuple[np.ndarray, np.ndarray]:
        return self.column.learned.distances.astype(float), self.now.distances

    def _states(self, subject: Subject) -> Comparison:
        """Draw the shares of rows that are amiss. The familiar rows are left out, as their bar would dwarf the rest."""
        bars = [
            _bar(STATES[share.subject.symptom], usual, share.marks.mean())
            for share, usual in self._shares
            if share.subject.symptom in STATES
        ]
        return Comparison(name="unusual rows", change="", bars=tuple(bars))

    def _most_changed(self, subject: Subject) -> tuple[Bar, ...]:
        """Return a bar for the group or script that the subject names, and for those that have changed most."""
        bars = {}
        for share, usual in self._shares:
            if share.subject.symptom == subject.symptom and (value := share.subject.value):
                now = share.marks.sum() / max(1, share.marks.size if share.among is None else share.among.sum())
                if subject.symptom == "shrunk":  # That share counts the rows outside the group.
                    usual, now = 1 - usual, 1 - now
                label = f"group {value}" if value.isdecimal() else {"no": "no letters"}.get(value, value)
                bars[value] = _bar(label, usual, now)
        ranked = sorted(bars, key=lambda one: (one != subject.value, -abs(bars[one].current - bars[one].reference)))
        return tuple(bars[one] for one in ranked if bars[one].current or bars[one].reference)[:_BARS]

    @cached_property
    def _shares(self) -> list[tuple[Share, float]]:
        """Pair each share of the window with its value in the reference."""
        each = measure_shares(self.column, self.now.take(np.arange(len(self.now.states))[None])).each
        return list(zip(each, self.column.learned.usual_shares.tolist(), strict=True))


def _bar(label: str, before: float, now: float) -> Bar:
    return Bar(label, round(float(before), 4), round(float(now), 4))


def _histogram(name: str, axis: str, before: np.ndarray, now: np.ndarray) -> Comparison:
    """Draw a figure that only usable cells have. The others are counted in a bar."""
    # The norms of unit vectors differ only by rounding, which must not be drawn as a spread.
    spread = max(float(np.nanstd(before)), abs(float(np.nanmedian(before)))) or 1.0
    histogram, bars = Numbers.of(before, now, now, spread).distribution()
    bars = tuple(replace(bar, label="no value") if bar.label == "missing" else bar for bar in bars)
    return Comparison(name=name, change="", histogram=histogram, bars=bars, axis=axis)
