"""Put the charts and the table of example rows of one window together."""

import io

import numpy as np
import torch
from PIL import Image

from latentwatch.alarms import Incident, ScoredWindow
from latentwatch.core.chart_data import ChartData, Comparison, ContentExamples, OutlierRowView
from latentwatch.core.findings import Finding
from latentwatch.core.results import Feature
from latentwatch.core.wording import shorten
from latentwatch.data.schema import Batch
from latentwatch.detection.charts.columns import Columns
from latentwatch.detection.charts.comparisons import compare, in_slice, slice_masks
from latentwatch.detection.charts.content_examples import content_examples
from latentwatch.detection.charts.contents import SHARES
from latentwatch.detection.charts.examples import example_rows
from latentwatch.detection.reference import Reference

_CHARTS = 6
_CONTENTS = 2
_TABLE_COLUMNS = 8
_THUMBNAIL = 64, 64


@torch.inference_mode()
def build_chart_data(
    reference: Reference, batch: Batch, scored: ScoredWindow, incident: Incident | None = None
) -> ChartData:
    """Return the chart data of one window.

    Args:
        reference: The reference that tested the window.
        batch: The window's rows.
        scored: The window's verdict.
        incident: The incident that the charts are for, if any. Its columns come first, with its own words, and the
            table has rows that show its first finding.
    """
    columns, kind, verdict = Columns(reference, batch), reference.fitted.preprocessor.kind, scored.verdict
    features, findings = _features(columns, scored, incident)
    comparisons, contents = list[Comparison](), list[ContentExamples]()
    for feature in features:
        if feature.name not in columns.content_names:
            if sum(map(_is_shown, comparisons)) < _CHARTS:
                comparisons.append(compare(columns, feature, findings.get(feature.name)))
            continue
        content = columns.content(feature.name)
        found = (*(incident.findings if incident else ()), *verdict.findings)
        own = [one for one in found if one.subject.column == feature.name]
        own.sort(key=lambda one: one.subject.symptom not in SHARES)  # The others say only that something has changed.
        comparisons += content.compare(feature, own, fill=incident is None)
        if own and (examples := content_examples(content, columns.items, own[0])):
            contents.append(examples)
    shown = list(filter(_is_shown, comparisons))

    if features and features[0].name in columns.content_names:
        features = []  # Its examples take the place of the table.
    features = [one for one in features if one.name in columns.names]
    cause = findings.get(features[0].name) if incident and features and kind.has_raw_columns else None
    rows = (cause and example_rows(columns, cause)) or (
        verdict.unusual_rows if features or not columns.content_names else ()
    )
    names = [feature.name for feature in features if rows]
    if names and cause and cause.subject.slice and slice_masks(columns, cause):
        names = list(dict.fromkeys([names[0], cause.subject.slice[0], *names]))[:_TABLE_COLUMNS]
    cells = [columns[name] for name in names]
    return ChartData(
        window=scored.window,
        time=scored.time,
        rows=verdict.rows,
        comparisons=tuple(shown[:_CHARTS]),
        columns=tuple(map(shorten, names)),
        usual=tuple(in_slice(columns, name, cause).usual() for name in names),
        odd_rows=tuple(
            OutlierRowView(
                row=one.row,
                id=one.id and shorten(one.id),
                cells=tuple(column.cell(one.row // kind.rows_per_item) for column in cells),
                png=_thumbnail(kind.picture(columns.items, one.row // kind.rows_per_item)),
            )
            for one in rows
        ),
        contents=tuple(contents[:_CONTENTS]),
        sampled_rows=verdict.sampled_rows,
    )


def _is_shown(comparison: Comparison) -> bool:
    """Say whether a chart is worth showing. That of a constant column that has not changed is not."""
    return bool(comparison.change or comparison.histogram or len(comparison.bars) > 1)


def _features(
    columns: Columns, scored: ScoredWindow, incident: Incident | None
) -> tuple[list[Feature], dict[str, Finding]]:
    """Return the columns to show, the incident's first, and the finding that the words of each came from."""
    verdict, features = scored.verdict, dict[str, Feature]()
    for one in *(incident.features if incident else ()), *verdict.features:
        if one.name in columns.names or one.name in columns.content_names:
            features.setdefault(one.name, one)
    shown = list(features.values())[:_TABLE_COLUMNS]
    from_verdict = {one.name for one in shown if one in verdict.features}
    findings = {one.subject.column: one for one in (incident.findings if incident else ())}
    return shown, findings | {one.subject.column: one for one in verdict.findings if one.subject.column in from_verdict}


def _thumbnail(pixels: np.ndarray | None) -> bytes | None:
    if pixels is None:
        return None
    image, png = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail(_THUMBNAIL)
    image.save(png, "PNG")
    return png.getvalue()
