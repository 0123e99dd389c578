"""Lay out the time line, which has a strip for each column. Its sizes and levels were chosen by hand."""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from latentwatch.alarms import Incident
from latentwatch.alarms.silences import incident_columns
from latentwatch.core.points import Point
from latentwatch.core.wording import shorten
from latentwatch.data.manifest import Manifest
from latentwatch.service.ui.words import clock

CELLS = 240
SHADES = "empty", "usual", "changed", "far", "warning", "critical"  # A cell gets the last one that applies to it.
_USUAL = SHADES.index("usual")
_SCORES = 4.5, 10  # A column has changed from the first of these scores on, and has changed far from the second.
_TICKS = 5
_NAME_LENGTH = 24


class Run(NamedTuple):
    """Neighbouring cells of one shade, and the words that appear when the pointer is over them."""

    start: int
    length: int
    shade: str
    title: str


@dataclass(frozen=True)
class Timeline:
    """The windows and the incidents of one stretch of a monitor's history.

    Attributes:
        points: The judged windows, oldest first. In a long stretch they are a sample.
        incidents: The monitor's incidents. Those outside the stretch are ignored.
        start: The number of the stretch's first window or, if `by_time`, the time at which it starts.
        end: The number after its last window, or the time at which it ends.
        window_names: The name of each window, if the windows are files.
    """

    manifest: Manifest
    points: Sequence[Point]
    incidents: Sequence[Incident]
    start: float
    end: float
    by_time: bool = False
    window_names: Sequence[str] = ()

    @cached_property
    def columns(self) -> list[str]:
        """List the monitored columns. Those with an incident at the end come first, and then by their darkest shade."""
        manifest = self.manifest
        schema = manifest.schema
        own = (
            [*(one.name for one in schema.contents), *schema.monitored]
            if manifest.segment == 1 and not schema.image
            else []
        )
        # Verdicts name a long vector as a whole, and its elements then get no strips of their own.
        index = re.compile(r"\[\d+\]$" if schema.named else r"\d+$")
        own = [name for name in own if index.sub("", name) not in self._cells]
        names = [name for name in dict.fromkeys([*own, *self._cells]) if name not in manifest.context]
        shades = {name: self._cells.get(name, self._judged) for name in names}
        at_end = {name: cells[-1] if cells[-1] >= SHADES.index("warning") else 0 for name, cells in shades.items()}
        return sorted(names, key=lambda name: (-at_end[name], -max(shades[name])))

    def incidents_of(self, column: str | None) -> list[Incident]:
        """Return the incidents in the stretch that name a column, or all of them."""
        return [incident for incident, names, _ in self._spans if column is None or column in names]

    @property
    def drops(self) -> list[Incident]:
        """List the incidents in the stretch that are drops in measured quality."""
        return [incident for incident, _, _ in self._spans if incident.kind == "performance"]

    def strip(self, column: str) -> Iterator[Run]:
        """Yield the runs of one column's strip."""
        return self._runs(self._cells.get(column, self._judged))

    def strip_of_drops(self) -> Iterator[Run]:
        """Yield the runs of the strip of measured quality."""
        shades = self._judged.copy()
        for incident, _, cells in self._spans:
            if incident.kind == "performance":
                _darken(shades, cells, SHADES.index(incident.severity))
        return self._runs(shades)

    def _runs(self, shades: list[int]) -> Iterator[Run]:
        start = 0
        for shade, cells in groupby(shades):
            length = len(list(cells))
            yield Run(start, length, SHADES[shade], f"{self._label(start)} to {self._label(start + length)}")
            start += length

    def score_line(self) -> tuple[str, float]:
        """Return the SVG path of the drift scores and the height of their threshold, where 0 is the top and 1 is 0."""
        threshold = math.log1p(-math.log10(self.manifest.alpha))
        top = 1.05 * max([2 * threshold, *(math.log1p(point.score) for point in self.points)])
        steps = (
            f"M{cells.start} 1V{1 - math.log1p(point.score) / top:.3f}H{cells.stop}V1Z" for point, cells in self._placed
        )
        return "".join(steps), round(1 - threshold / top, 3)

    @property
    def has_few_windows(self) -> bool:
        """Say whether there are so few windows that each gets a label of its own."""
        return not self.by_time and self.end - self.start <= _TICKS + 2

    def ticks(self) -> list[str]:
        """Return the labels of evenly spaced places on the axis, from its start to its end. Repeats are empty."""
        if self.has_few_windows:
            count = int(self.end - self.start)
            return [self._label((2 * place + 1) * CELLS // (2 * count)) for place in range(count)]
        labels = [self._label(CELLS * tick // (_TICKS - 1)) for tick in range(_TICKS)]
        return [one if tick in (0, _TICKS - 1) or labels.count(one) == 1 else "" for tick, one in enumerate(labels)]

    @cached_property
    def _placed(self) -> list[tuple[Point, range]]:
        """Pair each point with its cells. It stands for the windows that were left out of the sample before it."""
        placed, previous = [], None
        for point in self.points:
            end = (point.time or 0) if self.by_time else point.window + 1
            start = previous if previous is not None else end if self.by_time else self.start
            placed.append((point, self._between(start, end)))
            previous = end
        return placed

    @cached_property
    def _spans(self) -> list[tuple[Incident, list[str], range]]:
        spans = []
        for one in self.incidents:
            start, end = (one.began_at, one.resolved_at) if self.by_time else (one.began_window, one.resolved_window)
            start, end = start or 0, self.end if end is None else end
            if start < self.end and end > self.start:
                spans.append((one, incident_columns(one), self._between(start, end)))
        return spans

    @cached_property
    def _judged(self) -> list[int]:
        """Return the shades of a column in which nothing has changed."""
        shades = [0] * CELLS
        for _, cells in self._placed:
            _darken(shades, cells, _USUAL)
        return shades

    @cached_property
    def _cells(self) -> dict[str, list[int]]:
        """Return the shade of each cell, for every column that a verdict or an incident names."""
        shades: dict[str, list[int]] = defaultdict(self._judged.copy)
        for point, cells in self._placed:
            for feature in point.features:
                strip = shades[feature.name]
                if feature.score >= _SCORES[0]:
                    _darken(strip, cells, _USUAL + 1 + (feature.score >= _SCORES[1]))
        for incident, names, cells in self._spans:
            for name in names:
                _darken(shades[name], cells, SHADES.index(incident.severity))
        return dict(shades)

    def _between(self, start: float, end: float) -> range:
        """Return the cells between two places on the axis. There is at least one."""
        first, last = (round(CELLS * (place - self.start) / (self.end - self.start)) for place in (start, end))
        first = max(0, min(first, last - 1, CELLS - 1))
        return range(first, max(first + 1, min(last, CELLS)))

    def _label(self, cell: int) -> str:
        place = self.start + (self.end - self.start) * cell / CELLS
        if self.by_time:
            return clock(place, _pattern(self.end - self.start))
        point = self.points[min(bisect_left(self.points, int(place), key=lambda one: one.window), len(self.points) - 1)]
        if self.window_names:
            return shorten(self.window_names[point.window], _NAME_LENGTH)
        seconds = abs((self.points[-1].time or 0) - (self.points[0].time or 0))
        return (seconds >= _TICKS and clock(point.time, _pattern(seconds))) or f"window {point.window:,}"


def _darken(shades: list[int], cells: range, shade: int) -> None:
    for cell in cells:
        shades[cell] = max(shades[cell], shade)


def _pattern(seconds: float) -> str:
    """Choose how to write the times on an axis of this length."""
    if seconds < 600:
        return "%H:%M:%S"
    return "%-d %b %H:%M" if seconds < 10 * 86_400 else "%-d %b" if seconds < 200 * 86_400 else "%-d %b %Y"
