"""Each finding about a text, a photo or a long vector gets a chart that shows it, and examples that have it."""

import io

import msgspec
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import latentwatch
from latentwatch.backtest import replay
from latentwatch.core.chart_data import ChartData
from latentwatch.core.points import Point
from latentwatch.detection.charts import build_chart_data
from latentwatch.service.ui.timeline import Timeline
from support.contents import embeddings, mixed, photo_file, pixels, prompts

WINDOW = 128
KNOWN = embeddings(1200, 0)


def first_incident(reference, rows):
    """Return the run, its first incident, and that incident's chart data as the page gets it."""
    run = replay(reference, rows)
    incident = run.incidents[0]
    window = incident.unusual_window
    chart_data = build_chart_data(reference, run.rows_of(window), run.windows[window], incident)
    return run, incident, msgspec.json.decode(msgspec.json.encode(chart_data), type=ChartData)


def shares(chart):
    return {bar.label: (bar.reference, bar.current) for bar in chart.bars}


@pytest.fixture(scope="module")
def vectors():
    return latentwatch.fit(pd.DataFrame({"emb": list(KNOWN)}), window=WINDOW, flow="whiten")


@pytest.fixture(scope="module")
def texts():
    rows = pd.DataFrame({"prompt": prompts(1200, 0)})
    return latentwatch.fit(rows, window=WINDOW, types={"prompt": "text"}, encoder="none")


def test_unfamiliar_vectors_are_counted_and_set_beside_their_true_nearest_rows(vectors):
    window = mixed(list(embeddings(WINDOW, 1)), embeddings(50, 2, groups=[9]), 0.25)
    run, _, chart_data = first_incident(vectors, pd.DataFrame({"emb": window * 3}))
    assert shares(chart_data.comparisons[0])["unfamiliar"] == pytest.approx((0, 0.25), abs=0.02)
    (examples,) = chart_data.contents
    assert [(one.row % 4, one.shown) for one in examples.rows] == [(0, None)] * 5
    for one in examples.rows:
        distances = np.linalg.norm(KNOWN - window[one.row], axis=1)
        assert distances[one.nearest_row] == pytest.approx(distances.min(), rel=1e-3)  # Anchors are in float16.
    points = [Point.of(one.window, None, one.verdict) for one in run.windows]
    assert Timeline(vectors.manifest, points, run.incidents, 0, 3).columns == ["emb"]
    assert points[0].measures["emb"]["unfamiliar"] == pytest.approx(0.25, abs=0.02)


def test_missing_vectors_are_counted(vectors):
    _, _, chart_data = first_incident(
        vectors, pd.DataFrame({"emb": mixed(list(embeddings(3 * WINDOW, 1)), [None], 0.5)})
    )
    assert shares(chart_data.comparisons[0])["missing"] == (0, 0.5)


def test_a_changed_norm_is_drawn_in_its_own_units(vectors):
    _, _, chart_data = first_incident(vectors, pd.DataFrame({"emb": list(1.25 * embeddings(3 * WINDOW, 1))}))
    chart = next(one for one in chart_data.comparisons if one.name == "emb: norm")
    assert shares(chart) == {"1": (1, 0), "1.25": (0, 1)}


def test_the_group_that_a_finding_names_has_the_first_bar(vectors):
    rows = mixed(list(embeddings(WINDOW, 1)), embeddings(200, 2, groups=[3]), 0.5) * 4
    _, incident, chart_data = first_incident(vectors, pd.DataFrame({"emb": rows}))
    finding, bar = incident.findings[0], chart_data.comparisons[0].bars[0]
    assert (finding.subject.symptom, bar.label) == ("grown", f"group {finding.subject.value}")
    assert (bar.reference, bar.current) == pytest.approx((finding.expected, finding.observed), abs=0.01)


def test_cut_texts_are_shown_in_the_chart_data_and_nowhere_else(texts):
    window = [f"{place:03} private words {text}"[:30] for place, text in enumerate(prompts(WINDOW, 1))]
    run, _, chart_data = first_incident(texts, pd.DataFrame({"prompt": window * 3}))
    chart = next(one for one in chart_data.comparisons if one.name == "prompt: length")
    assert shares(chart)["30"][1] == 1
    lengths = [len(text) for text in prompts(1200, 0) if len(text) != 30]
    assert chart.histogram.reference == pytest.approx(np.histogram(lengths, chart.histogram.edges)[0] / 1200, abs=1e-4)
    assert [one.shown.text for one in chart_data.contents[0].rows] == [
        window[one.row] for one in chart_data.contents[0].rows
    ]
    points = [Point.of(one.window, None, one.verdict) for one in run.windows]
    assert "private" not in repr((chart_data, run.incidents, run.window_documents(), points))


@pytest.mark.parametrize("detector", ["auto", "ddks"])
def test_empty_texts_are_counted_and_listed(texts, detector):
    if detector != "auto":  # Its incidents come from the whole-row test, and have no finding of their own about text.
        options = {"detector": detector, "flow": "identity", "types": {"prompt": "text"}, "encoder": "none"}
        texts = latentwatch.fit(pd.DataFrame({"prompt": prompts(600, 0)}), window=WINDOW, **options)
    _, _, chart_data = first_incident(texts, pd.DataFrame({"prompt": mixed(prompts(3 * WINDOW, 1), [" "], 0.5)}))
    assert shares(chart_data.comparisons[0])["empty"] == (0, 0.5)
    assert [(one.row % 2, one.note, one.shown) for one in chart_data.contents[0].rows] == [(0, "empty", None)] * 5


def test_dark_photos_have_thumbnails():
    known = pd.DataFrame({"photo": [photo_file(pixels(seed)) for seed in range(300)]})
    reference = latentwatch.fit(known, window=32, types={"photo": "image"}, encoder="none")
    dark = [photo_file(pixels(seed, 200, 200) // 4) for seed in range(8)]
    _, _, chart_data = first_incident(reference, pd.DataFrame({"photo": mixed(known.photo[:96].tolist(), dark, 0.5)}))
    thumbnails = [np.asarray(Image.open(io.BytesIO(one.shown.jpeg))) for one in chart_data.contents[0].rows]
    assert [(one.shape, one.mean() < 40) for one in thumbnails] == [((64, 64, 3), True)] * 5
