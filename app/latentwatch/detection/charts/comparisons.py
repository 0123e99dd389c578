"""Choose the chart that shows the change that a finding names."""

from dataclasses import replace
from itertools import islice

import numpy as np

from latentwatch.core.chart_data import Bar, Comparison, Scatter
from latentwatch.core.findings import Finding
from latentwatch.core.results import Feature
from latentwatch.core.wording import shorten
from latentwatch.detection.charts.categories import Categories
from latentwatch.detection.charts.columns import Column, Columns
from latentwatch.detection.charts.numbers import Numbers, points
from latentwatch.detection.symptoms.calendar import field_of

_PARTNERS_TRIED = 40
_LEAST_DEPENDENCE = 0.2  # With less, a scatter plot shows no pattern that could have broken.


def compare(columns: Columns, feature: Feature, finding: Finding | None) -> Comparison:
    """Return the chart of one column. If the finding has a slice, only the rows of that slice are drawn."""
    name, column = feature.name, in_slice(columns, feature.name, finding)
    chart = Comparison(column=name, name=shorten(name), change=shorten(feature.change, 400))
    symptom = finding and finding.subject.symptom
    if finding and finding.subject.slice and slice_masks(columns, finding):
        chart = replace(chart, name="{} ({} = {})".format(chart.name, *map(shorten, finding.subject.slice)))
    if symptom == "clock" and name in columns.calendar and columns.rows.times is not None:
        return _against_time(columns, chart)
    if isinstance(column, Categories):
        return _repeats(column, chart) if symptom == "stuck" else replace(chart, bars=column.bars(_value(finding)))
    if finding and (scatter := _scatter(columns, column, finding)):
        return replace(chart, scatter=scatter)
    histogram, bars = column.distribution()
    return replace(chart, histogram=histogram, bars=bars)


def slice_masks(columns: Columns, finding: Finding | None) -> tuple[np.ndarray, np.ndarray] | None:
    """Mark the reference's rows and the window's rows that are in a finding's slice, if it has one."""
    if finding is None or (within := finding.subject.slice) is None or within[0] not in columns.names:
        return None
    return column.rows_with(within[1]) if isinstance(column := columns[within[0]], Categories) else None


def in_slice(columns: Columns, name: str, finding: Finding | None) -> Column:
    """Return a column in the rows of a finding's slice, or in all rows if there is no slice."""
    masks = slice_masks(columns, finding)
    return columns[name].within(*masks) if masks else columns[name]


def _value(finding: Finding | None) -> str | None:
    return finding.subject.value if finding else None


def _scatter(columns: Columns, column: Numbers, finding: Finding) -> Scatter | None:
    """Return a scatter plot for a change that a histogram cannot show: one in the order of rows, or in a relation."""
    symptom, own = finding.subject.symptom, finding.subject.column
    if symptom in ("stuck", "roughness") and np.unique(column.now).size > 1:
        return column.in_order()
    if finding.partner in columns.names and isinstance(partner := in_slice(columns, finding.partner, finding), Numbers):
        return column.against(partner, shorten(finding.partner))
    if symptom not in ("relation", "scatter", "clock") or _has_moved(column):
        return None
    tried = ((name, in_slice(columns, name, finding)) for name in islice(columns.names, _PARTNERS_TRIED) if name != own)
    partners = {name: one for name, one in tried if isinstance(one, Numbers)}
    strengths = {name: max(column.dependence_on(one), one.dependence_on(column)) for name, one in partners.items()}
    if max(strengths.values(), default=0) < _LEAST_DEPENDENCE:
        return None
    best = max(strengths, key=strengths.__getitem__)
    return column.against(partners[best], shorten(best))


def _has_moved(column: Numbers) -> bool:
    """Say whether the window's median lies outside the middle 80% of the reference, which a histogram shows best."""
    before, now = (side[~np.isnan(side)] for side in (column.before, column.now))
    return not (len(before) and len(now) and np.quantile(before, 0.1) <= np.median(now) <= np.quantile(before, 0.9))


def _against_time(columns: Columns, chart: Comparison) -> Comparison:
    """Draw a calendar column against the field of the time that it restates."""
    calendar, column, times = columns.calendar[chart.column], columns[chart.column], columns.rows.times
    assert times is not None
    if isinstance(column, Categories):
        wrong = round(float(calendar.disagrees(columns.rows).mean()), 4)
        return replace(chart, bars=(Bar("agrees", 1, round(1 - wrong, 4)), Bar("disagrees", 0, wrong)))
    expected = points(np.array(list(calendar.values), float), np.array(list(calendar.values.values()), float))
    found = points(np.where(np.isfinite(times), field_of(times, calendar.field), np.nan), column.now)
    return replace(chart, scatter=Scatter(f"{calendar.field} of the row's time, from 0", expected, found))


def _repeats(column: Categories, chart: Comparison) -> Comparison:
    """Draw how often a categorical value equals the one before it."""
    before, now = (round(float(np.mean(side[1:] == side[:-1])), 4) for side in (column.before, column.now))
    return replace(chart, bars=(Bar("repeats", before, now), Bar("changes", round(1 - before, 4), round(1 - now, 4))))
