"""The chart data is true to the rows, and stays small."""

import asyncio
import io
from types import SimpleNamespace

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import latentwatch
from latentwatch.alarms import ScoredWindow
from latentwatch.core.chart_data import Bar, Cell, ChartData
from latentwatch.core.findings import Finding, Subject
from latentwatch.core.points import Point
from latentwatch.core.results import Feature
from latentwatch.data.sources import batch_from
from latentwatch.detection.charts import build_chart_data
from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.store import Store
from latentwatch.service.store.chart_data import (
    INCIDENTS_WITH_CHARTS,
    point_fields,
    read_chart_data,
    read_points,
    save_chart_data,
    save_latest,
)
from latentwatch.service.store.connection import key
from latentwatch.service.ui.figures import comparison_figure
from support.samples import WINDOW, customers

ROW = np.arange(WINDOW)


def chart_data_of(reference, rows, *culprits, findings=()):
    """As the page gets it: through JSON, which has no NaN."""
    batch = batch_from(reference.manifest.schema, rows)
    scored = ScoredWindow(window=0, time=None, verdict=reference.test(batch))
    incident = SimpleNamespace(features=[Feature(name, 9.0, "blamed") for name in culprits], findings=findings)
    chart_data = build_chart_data(reference, batch, scored, incident)
    return msgspec.json.decode(msgspec.json.encode(chart_data), type=ChartData)


@pytest.mark.parametrize("factor", [1.5, 100])
def test_a_histogram_counts_both_sides(churn, factor):
    rows = customers(WINDOW, seed=1).assign(age=lambda f: f.age * factor)
    age = chart_data_of(churn, rows).comparisons[0]
    edges = age.histogram.edges
    assert (age.name, age.histogram.logarithmic) == ("age", factor == 100)
    assert age.histogram.current == pytest.approx(np.histogram(rows.age, edges)[0] / WINDOW)
    assert age.histogram.reference == pytest.approx(
        np.histogram(customers(4000, seed=0).age, edges)[0] / 4000, abs=1e-4
    )


def test_wild_and_missing_values_stand_beside_the_histogram_and_are_marked(churn):
    rows = customers(WINDOW, seed=2).assign(score=lambda f: f.score.mask(ROW < 5, 999_999_999).mask(ROW >= 80))
    chart_data = chart_data_of(churn, rows)
    score = chart_data.comparisons[0]
    assert score.histogram.edges[-1] < 5
    assert [(bar.label, bar.current) for bar in score.bars] == [("higher", 0.05), ("missing", 0.2)]
    assert {odd.cells[0] for odd in chart_data.odd_rows} <= {Cell("999,999,999", True), Cell(None, True)}
    odd = chart_data.odd_rows[0]
    assert odd.cells[chart_data.columns.index("age")] == Cell(f"{rows.age[odd.row]:.0f}", False)


def test_categories_and_a_constant(churn):
    rows = customers(WINDOW, seed=3).assign(version=4, plan=lambda f: f.plan.replace("b", "B"))
    bars = {comparison.name: comparison.bars for comparison in chart_data_of(churn, rows).comparisons}
    assert bars["version"] == (Bar("3", 1, 0), Bar("4", 0, 1))
    before, now = customers(4000, seed=0).plan, rows.plan
    assert {bar.label for bar in bars["plan"]} == set("abdB")
    for bar in bars["plan"]:
        assert (bar.reference, bar.current) == pytest.approx([(s == bar.label).mean() for s in (before, now)], abs=1e-4)


def test_a_broken_relation_is_a_scatter_plot(churn):
    rows = customers(WINDOW, seed=1).assign(weight=lambda f: f.weight.to_numpy()[::-1])
    scatter = chart_data_of(churn, rows).comparisons[0].scatter
    assert np.corrcoef(scatter.reference)[0, 1] > 0.9
    assert scatter.current[0] == pytest.approx(rows[scatter.partner].to_numpy())


def test_its_size_does_not_grow_with_the_window(churn):
    rows = customers(20_000, seed=4).assign(plan=lambda f: f.request_id * 100)
    assert len(msgspec.json.encode(chart_data_of(churn, rows))) < 10_000


@given(
    st.lists(st.none() | st.floats() | st.integers(0, 3), min_size=2, max_size=30), st.sampled_from(["age", "refund"])
)
def test_any_numbers_can_be_drawn(churn, values, column):
    rows = customers(len(values), seed=5).assign(**{column: pd.Series(values, dtype=float)})
    comparison = chart_data_of(churn, rows, column).comparisons[0]
    drawn = sum(bar.current for bar in comparison.bars) + sum(getattr(comparison.histogram, "current", ()))
    assert (comparison.name, drawn) == (column, pytest.approx(1, abs=0.005))
    assert comparison_figure(comparison)["data"]


def test_unusual_images_are_the_images():
    rng = np.random.default_rng(0)
    images = rng.integers(100, 140, (640, 6, 8, 3), dtype=np.uint8)
    reference = latentwatch.fit(images[:600], window=32, flow="whiten")
    odd = chart_data_of(reference, images[600:] // 2).odd_rows[0]
    assert np.array_equal(Image.open(io.BytesIO(odd.png)), images[600 + odd.row] // 2)


def test_a_signal_is_drawn_by_the_summaries_of_its_segments():
    signal = pd.DataFrame(np.random.default_rng(0).normal(size=(8 * 632, 2)), columns=["motor", "pump"])
    reference = latentwatch.fit(signal[: 8 * 600], window=32, segment=8, flow="whiten")
    rows = signal[8 * 600 :].assign(pump=lambda f: f.pump + 50)
    chart_data = chart_data_of(reference, rows, "pump level")
    odd = chart_data.odd_rows[0]
    assert float(odd.cells[0].text) == pytest.approx(rows.pump.to_numpy()[odd.row : odd.row + 8].mean(), abs=0.01)


def test_redis_keeps_the_latest_the_strongest_and_recent_incidents_only(tmp_path):
    def drawn(window, rows=1):
        return ChartData(window=window, time=None, rows=rows, comparisons=(), columns=(), usual=(), odd_rows=())

    async def scenario(store):
        async def keep(windows, first_window=0, **roles):
            roles = {"strongest": None, "incidents": []} | roles
            await save_chart_data(store, "m", [(drawn(w), None) for w in windows], first_window=first_window, **roles)
            return [window for window in range(100) if await read_chart_data(store, "m", window, "id")]

        await store.redis.hset(key("m", "state"), mapping={"epoch": 1, "windows": 5})
        for window in 2, 1, 5:
            await save_latest(store, "m", window, drawn(window), {})
        assert await keep([0, 1], strongest=0) == [0]
        assert await keep([], incidents=[0]) == [0], "an incident takes over the strongest window"
        assert await keep([3], first_window=7, strongest=3) == [0], "stale work changes nothing"
        many = list(range(10, 10 + INCIDENTS_WITH_CHARTS))
        assert await keep(many, incidents=many, still_open=[0]) == [0, *many], "an open incident keeps its charts"
        assert await keep([]) == many
        assert (await read_chart_data(store, "m")).window == 2, "not an earlier window, nor one of an earlier epoch"

        both = [(drawn(4, rows=1), "a"), (drawn(4, rows=2), "b")]
        await save_chart_data(store, "m", both, first_window=0, strongest=None, incidents=[4, 4])
        assert [(await read_chart_data(store, "m", 4, incident)).rows for incident in "ab"] == [1, 2]

        hourly = [Point(window=w, time=3600.0 * w, status="judged", score=0, drift=False) for w in range(1000)]
        await save_latest(store, "m", 4, None, {f: one for one in hourly for f in point_fields(one.window, one.time)})
        month = sorted(one.window for one in await read_points(store, "m", "month"))
        assert month == [*range(284, 1000, 3), 999], "the last window of every three hours, for thirty days"
        await store.close()

    with private_redis(tmp_path) as (url, _):
        asyncio.run(scenario(Store(url)))


@pytest.fixture(scope="module")
def trips():
    return latentwatch.fit(trip_rows(3000, 0), window=200, flow="whiten", time="at", context=["city", "rain"])


def trip_rows(count, seed):
    rng = np.random.default_rng(seed)
    at = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.sort(rng.integers(0, 10 * 86_400, count)), "s")
    miles = rng.lognormal(1, 0.5, count)
    return pd.DataFrame(
        {
            "at": at,
            "hour": at.hour,
            "miles": miles,
            "fare": 3 * miles + rng.normal(0, 0.5, count),
            "tip": rng.lognormal(8, 1, count).round() * (rng.random(count) < 0.2),
            "toll": rng.lognormal(0, 3, count) - 0.01,
            "rain": rng.random(count),
            "city": rng.choice(["Oslo", "Rome"], count),
            "street": [f"street {chr(97 + one // 10)}{one % 10}" for one in rng.integers(0, 60, count)],
        }
    )


def chart_of(reference, rows, symptom, column, within=None, **figures):
    chart_data = chart_data_of(
        reference, rows, column, findings=[Finding(Subject(symptom, column, slice=within), **figures)]
    )
    return chart_data.comparisons[0], chart_data


def distance_shown(chart):
    """The total variation distance between the two sides, as they are drawn."""
    pairs = [(bar.reference, bar.current) for bar in chart.bars]
    pairs += zip(chart.histogram.reference, chart.histogram.current, strict=True) if chart.histogram else []
    return sum(abs(before - now) for before, now in pairs) / 2


@pytest.mark.parametrize(
    ("column", "fault", "least"),
    [
        ("tip", lambda f: -5, 0.99),
        ("tip", lambda f: f.tip.replace(0, 1), 0.75),
        ("tip", lambda f: f.tip.mask(f.index % 2 == 0, -5), 0.49),
        ("toll", lambda f: f.toll + 5, 0.6),
        ("street", lambda f: f.street.str.upper(), 0.99),
        ("street", lambda f: f.street.mask(f.index % 2 == 0, f.street + "!"), 0.49),
        ("rain", lambda f: f.rain + 2, 0.99),
        ("city", lambda f: f.city.str.upper(), 0.99),
    ],
)
def test_no_bin_hides_the_change(trips, column, fault, least):
    chart, _ = chart_of(trips, trip_rows(200, 1).assign(**{column: fault}), "rows", column)
    assert (chart.column, distance_shown(chart) >= least) == (column, True)


def test_a_calendar_column_is_drawn_against_the_time(trips):
    chart, _ = chart_of(trips, trip_rows(200, 1).assign(hour=lambda f: (f.hour + 6) % 24), "clock", "hour")
    assert chart.scatter.reference[0] == chart.scatter.reference[1]
    assert set(np.diff(chart.scatter.current, axis=0)[0] % 24) == {6}


def test_a_change_of_order_or_of_relation_is_a_scatter_plot(trips):
    rows = trip_rows(200, 1)
    stuck, _ = chart_of(trips, rows.assign(fare=rows.fare[::20].repeat(20).to_numpy()), "stuck", "fare")
    assert np.count_nonzero(np.diff(stuck.scatter.current[1])) == 9
    shuffled, _ = chart_of(trips, rows.assign(fare=rows.fare.to_numpy()[::-1]), "scatter", "fare")
    assert shuffled.scatter.partner == "miles"


def test_an_incident_has_the_rows_of_its_own_slice_and_not_those_of_a_grosser_fault(trips):
    rows = trip_rows(200, 1)
    rows = rows.assign(fare=rows.fare.mask(rows.city == "Rome"), miles=rows.miles.mask(rows.city == "Oslo", 1e6))
    chart, chart_data = chart_of(trips, rows, "missing", "fare", ("city", "Rome"))
    assert (chart.name, chart.bars) == ("fare (city = Rome)", (Bar("missing", 0, 1),))
    assert [odd.cells[:2] for odd in chart_data.odd_rows] == [(Cell(None, True), Cell("Rome", False))] * 5
