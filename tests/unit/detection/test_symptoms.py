from dataclasses import asdict, replace

import msgspec
import numpy as np
import pytest
from scipy.stats import ttest_ind

from latentwatch.alarms import AlarmState, FalseAlarmBudget, evaluate
from latentwatch.core.results import Verdict
from latentwatch.core.steps import BEFORE, HISTORY, measure_steps
from latentwatch.core.verdict_encoding import decode_verdicts, encode_verdicts
from latentwatch.detection.symptoms import SymptomModel
from latentwatch.detection.symptoms.calendar import DAY, HOUR, find_calendar_columns
from latentwatch.detection.symptoms.modes import keys_of
from latentwatch.detection.symptoms.terms import encode_rows
from support.symptoms import WINDOW, fit, scored, table

pytestmark = pytest.mark.filterwarnings("error")


def awkward(rows, rng):
    return {
        "plain": rng.normal(size=rows),
        "constant": np.full(rows, 3.0),
        "nearly empty": np.where(np.arange(rows) == 7, 1.0, np.nan),
        "gappy": np.where(rng.random(rows) < 0.3, np.nan, rng.poisson(2, rows)),
        "huge": rng.normal(size=rows) * 1e200,
        "tiny": 47.6 + rng.normal(size=rows) * 1e-9,
        "infinite": np.where(rng.random(rows) < 0.1, np.inf, rng.random(rows)),
        "plan": rng.choice(np.array(["a", "b", None], object), rows),
        "id": np.array([f"n{i}" for i in rng.integers(10**6, size=rows)], object),
    }


def test_a_step_is_a_two_sample_t_test():
    history = np.random.default_rng(0).normal(size=(HISTORY, 5))
    _, steps, errors = measure_steps(history, (2, 6))
    for row, length in enumerate((2, 6)):
        expected = ttest_ind(history[-length:], history[-length - 1 - BEFORE : -length - 1]).statistic
        np.testing.assert_allclose(steps[row] / errors[row], expected, rtol=1e-4)


def test_the_regressions_are_least_squares_without_the_column_itself():
    rng = np.random.default_rng(0)
    columns = dict(zip("abc", (rng.normal(size=(4000, 3)) @ (np.eye(3) + 0.5)).T, strict=True))
    columns["plan"] = rng.choice(np.array(["x", "y"], object), 4000)
    model = fit(columns)
    terms = encode_rows(table(columns), model.layout, model.scales, model.learned.term_means).terms.astype(float)
    others = terms[model.layout.owners != 0].T
    expected = terms[0] - others @ np.linalg.lstsq(others, terms[0], rcond=1e-2)[0]
    assert np.std(model.regression.residuals(terms, model.layout)[1][0] - expected) < 0.05 * expected.std()


def test_a_value_and_its_half_precision_copy_have_one_key():
    values = np.random.default_rng(0).uniform(0.01, 60_000, 10_000).astype(np.float32)
    np.testing.assert_array_equal(keys_of(values, 0), keys_of(values.astype(np.float16), 0))


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(("rows", "window"), [(40, 2), (40, 256), (3000, 100), (3000, 5000)])
@pytest.mark.parametrize("names", [None, ["plain"], ["plan"], ["constant"]])
def test_any_table_is_fitted_stored_and_measured(rows, window, ordered, names):
    rng = np.random.default_rng(0)
    reference, live = ({k: v for k, v in awkward(n, rng).items() if not names or k in names} for n in (rows, 700))
    model = fit(reference, np.where(np.arange(rows) % 9, np.arange(rows) * 600.0, np.nan), window, ordered)
    restored = SymptomModel.from_arrays(model.to_arrays())
    assert all(array.dtype.kind in "fiu" for array in model.to_arrays().values())
    assert not np.isnan(model.nulls.noise).any()
    windows = [table(live)[:size] for size in (2, 8, 50, 700, 50)]
    first, again = model.measure(windows), restored.measure(windows[::-1])[::-1]
    assert first[0] is None
    for one, other in zip(first[1:], again[1:], strict=True):
        assert one.values.shape == (len(model.statistics.subjects),)
        assert not np.isinf(one.values).any()
        np.testing.assert_allclose(one.values, other.values, atol=1e-5)


def test_a_window_is_measured_alike_alone_and_in_a_batch():
    rng = np.random.default_rng(0)
    model, live = fit(awkward(2000, rng)), awkward(5 * WINDOW, rng)
    alone = model.measure([table(live)[-WINDOW:]])[0]
    np.testing.assert_allclose(scored(model, live)[-1].verdict.symptoms.values, alone.values, atol=1e-5)


def test_only_functions_of_the_time_are_calendar_columns():
    rng, hours = np.random.default_rng(0), np.arange(24 * 400)
    times = 1.7e9 // DAY * DAY + hours * HOUR
    weekday = (hours // 24 + 2) % 7
    columns = {
        "hour": hours % 24.0,
        "working": (weekday < 5) & (rng.random(400) > 0.04)[hours // 24],
        "rain": rng.integers(3, size=400)[hours // 24],
        "month": times.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12,
        "day": np.array(list("MTWRFSU"), object)[weekday],
    }
    found = find_calendar_columns(table(columns, times), list(columns)[:4], ["day"])
    assert {column.name: column.field for column in found} == {"hour": "hour", "month": "month", "day": "weekday"}


def test_verdicts_keep_their_symptoms_on_the_way_to_another_scorer():
    rng = np.random.default_rng(0)
    measured = [one.verdict for one in scored(fit(awkward(2000, rng)), awkward(3 * WINDOW + 2, rng))]
    decoded = decode_verdicts(encode_verdicts(measured))
    assert decoded == measured
    assert decoded[-1].symptoms is None
    for one, other in zip(measured[:-1], decoded, strict=False):
        np.testing.assert_equal(asdict(other.symptoms), asdict(one.symptoms))


def test_verdicts_without_symptoms_are_encoded_as_format_1_did():
    assert decode_verdicts(msgspec.msgpack.encode([{"rows": 4, "reference": "v"}])) == [Verdict(rows=4, reference="v")]


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("cell", [np.nan, np.inf, 1e300, -1e300, 0.0])
def test_the_state_of_a_wild_fault_can_be_stored(cell, ordered):
    rng = np.random.default_rng(0)
    model, live = fit(awkward(3000, rng), ordered=ordered), awkward(12 * WINDOW, rng)
    for cells in live.values():
        cells[4 * WINDOW :] = "x" * 5000 if cells.dtype == object else cell
    run = evaluate(AlarmState(), scored(model, live), FalseAlarmBudget())
    assert msgspec.json.decode(msgspec.json.encode(run.state), type=AlarmState) == run.state
    assert len(run.state.incident.summary) < 1000


def test_the_stored_names_do_not_change():
    arrays = fit(awkward(100, np.random.default_rng(0))).to_arrays()
    assert set(arrays) == {
        "layout.json",
        *(f"scales.{name}" for name in ("origin", "spread", "softness", "mean", "gain")),
        *(f"learned.{name}" for name in ("term_means", "term_spreads", "hourly_rows")),
        *(f"learned.{name}" for name in ("recent_times", "depend_on_context")),
        *(f"regression.{name}" for name in ("on_context", "on_row")),
        *(f"modes.{name}" for name in ("cells", "entries", "medians", "discrete", "seen", "ranges")),
        *(f"nulls.{name}" for name in ("sizes", "centres", "noise", "usual", "absence_rates")),
        *(f"nulls.{name}" for name in ("reference_noise", "first_history", "first_rows")),
    }
    layout = msgspec.json.decode(arrays["layout.json"].tobytes())
    assert set(layout) == {"numbers", "categories", "calendar_columns", "periods", "ordered", "sliced"}
    assert set(layout["numbers"][0]) == {"name", "position", "context", "period", "has_gaps", "missing_with"}
    category = {"name", "position", "common", "rare", "context", "watched", "slices", "is_label"}
    assert set(layout["categories"][0]) == category


@pytest.mark.parametrize("cell", [np.inf, 1e300])
def test_a_model_can_be_loaded_if_a_function_of_the_time_has_a_huge_value(cell):
    hours = np.arange(400)
    model = fit({"ratio": np.where(hours % 24 == 3, cell, hours % 24)}, hours * 3600.0, 16, ordered=True)
    assert SymptomModel.from_arrays(model.to_arrays()).layout == model.layout


def test_a_column_whose_variance_underflows_has_finite_scales():
    scales = fit({"likelihood": np.random.default_rng(0).random(100) * 1e-200}).scales
    assert np.isfinite(list(asdict(scales).values())).all()


def test_the_rule_starts_again_when_another_reference_judges_a_window():
    """A scorer uses the present reference for windows whose own reference is gone."""
    rng = np.random.default_rng(0)
    old, new = (fit({"x": rng.normal(size=2000)}, ordered=ordered) for ordered in (False, True))
    shifted = {"x": rng.normal(size=8 * WINDOW) + 3}
    state = evaluate(AlarmState(), scored(old, shifted), FalseAlarmBudget()).state
    first = scored(new, shifted)[0]
    window = replace(first, window=8, verdict=replace(first.verdict, reference="new"))
    run = evaluate(state, [window], FalseAlarmBudget())
    assert [one.ending for one in run.changes] == ["replaced"]
    assert run.state.history == evaluate(AlarmState(), [window], FalseAlarmBudget()).state.history
