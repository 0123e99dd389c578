"""Healthy traffic stays quiet, however awkward it is."""

import numpy as np
import pandas as pd
import pytest

import latentwatch
from latentwatch.backtest import replay
from support.fitting import read_reference
from support.samples import autoregressive


def bursts(rows, rng):
    customer = (rng.random(rows) < 0.1).cumsum()
    levels = rng.normal(size=(customer[-1] + 1, 3))[customer]
    return levels + [0, 0.5, 0.5] * rng.normal(size=(rows, 3))


def codes(rows, rng):
    return pd.DataFrame({"store": [f"{n:04}" for n in rng.integers(0, 800, rows)], "x": rng.normal(size=rows)})


SOURCES = {
    "independent": lambda rows, rng: rng.normal(size=(rows, 3)),
    "heavy tails": lambda rows, rng: rng.standard_t(2, size=(rows, 3)),
    "mostly zeros": lambda rows, rng: rng.lognormal(size=(rows, 3)) * (rng.random((rows, 3)) < 0.05),
    "few values": lambda rows, rng: rng.integers(0, 3, (rows, 3)) / 10,
    "many codes": codes,
    "autocorrelated": autoregressive,
    "bursts": bursts,
}


def assert_calibrated(p_values_by_refit, alpha=0.05):
    """Windows of one refit share its bank, so the sampling error is taken across refits as well as windows."""
    rates = (np.array(p_values_by_refit) <= alpha).mean(1)
    error = max(rates.std(ddof=1) / np.sqrt(len(rates)), np.sqrt(alpha * (1 - alpha) / np.size(p_values_by_refit)))
    assert rates.mean() <= alpha + 3 * error
    means = np.mean(p_values_by_refit, axis=1)
    assert means.mean() < 0.8 + means.std(ddof=1) / np.sqrt(len(means)), "p-values this large mean a blind monitor"


def p_values(reference, rows, size):
    return [v.p_value for v in reference.test_many([rows[at : at + size] for at in range(0, len(rows), size)])]


@pytest.mark.parametrize("source", SOURCES)
def test_false_alarm_rate(source):
    rng, by_size = np.random.default_rng(5), {5: [], 64: []}
    for seed in range(4):
        reference = latentwatch.fit(SOURCES[source](4000, rng), window=64, flow="whiten", projections=30, seed=seed)
        for size, refits in by_size.items():
            refits.append(p_values(reference, SOURCES[source](250 * size, rng), size))
    for refits in by_size.values():
        assert_calibrated(refits)


@pytest.mark.parametrize("detector", ["auto", "god2ks", "ddks"])
def test_false_alarm_rate_of_a_reference_shorter_than_its_windows(detector):
    rng = np.random.default_rng(6)
    references = [
        latentwatch.fit(rng.normal(size=(200, 2)), detector=detector, flow="whiten", projections=30) for _ in range(8)
    ]
    assert_calibrated([p_values(reference, rng.normal(size=(40 * 256, 2)), 256) for reference in references])
    assert all(reference.test(rng.normal(1, size=(256, 2))).drift for reference in references)
    assert "The reference is short" in references[0].manifest.outlook[-1]


def test_float32_on_the_wire_equals_float64_in_the_reference():
    rng = np.random.default_rng(7)
    reference = latentwatch.fit(SOURCES["few values"](1000, rng), window=200, flow="whiten")
    window = SOURCES["few values"](200, rng)
    assert reference.test(window.astype(np.float32)) == reference.test(window)


def test_a_reference_of_repeated_rows_does_not_page_on_fresh_ones():
    rng = np.random.default_rng(8)
    reference = latentwatch.fit(rng.permutation(np.tile(rng.normal(size=(800, 6)), (5, 1))), window=64)
    assert not replay(reference, rng.normal(size=(300 * 64, 6))).incidents


def test_a_seasonal_reference_is_quiet_in_replay_and_pages_on_a_gross_fault():
    rng = np.random.default_rng(9)
    rows = pd.DataFrame({"temp": np.sin(np.arange(2000) * 2 * np.pi / 500), "other": rng.normal(size=2000)})
    reference = latentwatch.fit(rows, window=200)
    assert reference.manifest.order == "time"
    assert not replay(reference, pd.concat([rows] * 5)).incidents
    (incident,) = replay(reference, pd.concat([rows, rows.assign(temp=rows.temp + 5)])).incidents
    assert 10 <= incident.opened_window <= 12


def test_a_trivial_shift_in_huge_windows_has_a_small_p_value_and_no_page():
    rng = np.random.default_rng(10)
    reference = latentwatch.fit(rng.normal(size=(100_000, 2)), window=100_000, projections=30)
    alarm_run = replay(reference, rng.normal(0.03, size=(500_000, 2)))
    assert all(w.verdict.p_value < 1e-3 and w.verdict.effect < 0.1 for w in alarm_run.windows)
    assert not alarm_run.incidents


def test_a_slight_lasting_shift_pages_once():
    rng = np.random.default_rng(11)
    reference = latentwatch.fit(rng.normal(size=(20_000, 3)), window=128, projections=30)
    alarm_run = replay(reference, rng.normal([0.3, 0, 0], size=(300 * 128, 3)))
    assert np.mean([window.verdict.drift for window in alarm_run.windows]) < 0.9
    assert [incident.features[0].name for incident in alarm_run.incidents] == ["x0"]


def read(rows, **options):
    return read_reference(rows, **{"time": None, "order": "auto", "ignore": (), "keep": (), **options})


@pytest.mark.parametrize(("key", "ignore"), [("label", []), ("label", ["label"]), ("x", [])])
def test_a_sorted_file_is_not_taken_for_a_time_series(key, ignore):
    rng = np.random.default_rng(12)
    label = rng.integers(0, 3, 5000)
    rows = pd.DataFrame({"x": rng.normal(label), "y": rng.normal(-label), "label": label}).sort_values(key)
    schema, _, order = read(rows, ignore=ignore)
    assert (order.kind, order.reason.split(",")[0]) == ("shuffle", f"the file is sorted by {key!r}")
    assert "x" in schema.numeric


@pytest.mark.parametrize("keys", [[], ["store"], ["flag", "x"]])
def test_many_categories_and_two_sort_keys_are_no_time_series(keys):
    rng = np.random.default_rng(16)
    store = rng.integers(0, 100, 3000)
    rows = pd.DataFrame(
        {"store": [f"s{n}" for n in store], "flag": rng.integers(0, 2, 3000), "x": rng.normal(size=3000)}
    )
    rows["y"] = rng.normal(store % 7 + rows.flag)
    assert read(rows.sort_values(keys))[2].kind == "shuffle"


def test_time_puts_rows_in_order_and_a_year_is_left_out():
    rng = np.random.default_rng(13)
    rows = pd.DataFrame({"x": autoregressive(2000, rng)[:, 0], "at": pd.date_range("2020-01-01", periods=2000)})
    shuffled = rows.assign(year=rows["at"].dt.year).sample(frac=1, random_state=0)
    assert read(shuffled)[2].kind == "shuffle"
    schema, batch, order = read(shuffled, time="at")
    assert (order.kind, schema.monitored) == ("time", ("x",))
    assert batch.numbers[:, 0].tolist() == rows.x.tolist()


def test_a_shift_that_hides_in_any_one_window_of_dependent_rows_pages_once_and_resolves():
    rng = np.random.default_rng(14)
    reference = latentwatch.fit(autoregressive(10_000, rng), window=128, flow="whiten", projections=30)
    traffic = autoregressive(500 * 128, rng)
    traffic[100 * 128 : 400 * 128, 1] -= 1
    alarm_run = replay(reference, traffic)
    assert np.mean([window.verdict.drift for window in alarm_run.windows[100:400]]) < 0.5
    (incident,) = alarm_run.incidents
    assert incident.summary.startswith("x1: ")
    assert 100 < incident.opened_window < 400 <= incident.resolved_window


def test_images_that_the_flow_was_trained_on_are_not_drift():
    rng = np.random.default_rng(15)
    images = (
        rng.normal(size=(1200, 576)) * np.linspace(5, 30, 576) @ np.linalg.qr(rng.normal(size=(576, 576)))[0]
    ).reshape(-1, 24, 24)
    images = (128 + images).clip(0, 255).astype(np.uint8)
    assert not replay(latentwatch.fit(images, window=100, flow="whiten", projections=30), images).incidents


def test_a_constant_reference_is_quiet_until_it_moves():
    reference = latentwatch.fit(np.ones((100, 2)))
    assert [reference.test(np.full((256, 2), value)).drift for value in (1, 2)] == [False, True]
