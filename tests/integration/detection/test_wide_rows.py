"""Healthy traffic stays quiet where a reference has many columns for its rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter
from scipy.stats import kstest, norm

import latentwatch
from latentwatch.backtest import replay
from latentwatch.core.errors import BadInput
from latentwatch.detection.calibration import null_sampling
from latentwatch.detection.calibration.autocorrelation import find_order
from latentwatch.detection.fitting import pipeline


@pytest.fixture(autouse=True)
def quick_fits(monkeypatch):
    """Calibrate only the small windows that these tests use, and try no faults."""
    monkeypatch.setattr(null_sampling, "_SETTLED_SIZE", 64)
    monkeypatch.setattr(null_sampling, "_SMALL_SIZES", (2,))
    monkeypatch.setattr(null_sampling, "_EFFORT_AT_OWN_SIZE", 1)
    monkeypatch.setattr(pipeline, "sensitivity_report", lambda *arguments: ())


def fit(rows, window, **options):
    return latentwatch.fit(rows, window, **{"flow": "whiten", "projections": 20, **options})


def noise(rows, width, rng):
    return rng.standard_normal((rows, width), np.float32)


def categories(rows, width, rng):
    weights = 1 / np.arange(1, 61) ** 1.5
    return pd.DataFrame(rng.choice([f"v{n}" for n in range(60)], (rows, width), p=weights / weights.sum()))


def series(rows, width, rng):
    return lfilter([1], [1, -0.8], rng.normal(size=(rows + 50, width)), axis=0)[50:]


def assert_rate(flags_by_refit, alpha=0.05):
    """Allow twice alpha, and three standard errors of that."""
    assert np.mean(flags_by_refit) <= 2 * alpha + 3 * np.sqrt(2 * alpha / np.size(flags_by_refit))


def test_noise_of_3072_columns_is_quiet_and_a_shift_in_one_of_them_pages():
    rng = np.random.default_rng(0)
    reference = fit(noise(600, 3072, rng), 64, flow="identity")
    healthy = replay(reference, noise(24 * 64, 3072, rng))
    assert not healthy.incidents
    assert_rate([window.verdict.p_value <= 0.05 for window in healthy.windows])
    shifted = noise(4 * 64, 3072, rng)
    shifted[:, 7] += 1.5
    assert [incident.features[0].name for incident in replay(reference, shifted).incidents] == ["x7"]


def test_the_banks_rows_enter_a_flow_as_standard_normal_values():
    latents = fit(noise(40, 1000, np.random.default_rng(1)), 8, flow="identity").fitted.row_statistics[0].latents
    assert latents.shape == (20, 1000)
    assert kstest(latents.flatten(), "norm").pvalue > 1e-3
    assert torch.var(latents).item() == pytest.approx(1, abs=4 * np.sqrt(2 / latents.numel()))


@pytest.mark.parametrize(
    ("source", "shape", "options"),
    [
        (noise, (60, 400), {"detector": "tytest", "flow": "identity"}),
        (noise, (60, 400), {"detector": "tytest"}),
        (categories, (200, 40), {}),
        (series, (600, 200), {}),
    ],
)
def test_false_alarm_rate_of_windows_and_single_rows(source, shape, options):
    rng, windows, rows = np.random.default_rng(2), [], []
    for seed in range(6):
        reference = fit(source(*shape, rng), 8, seed=seed, **options)
        traffic = source(60 * 8, shape[1], rng)
        windows.append([window.verdict.p_value <= 0.05 for window in replay(reference, traffic).windows])
        rows.append(reference.novelty(traffic)[::8] <= 0.05)
    assert_rate(windows)
    assert_rate(rows)


def test_records_in_many_heavy_tailed_columns_are_no_gross_fault():
    rng = np.random.default_rng(3)
    reference = fit(rng.lognormal(0, 1.5, (100, 200)), 32)
    for size in 32, 4000:  # the second is far beyond the calibrated sizes
        verdicts = reference.test_many(rng.lognormal(0, 1.5, (3, size, 200)))
        assert not any(verdict.gross or verdict.evidence > 0 for verdict in verdicts)
    assert reference.test(1e6 * rng.lognormal(0, 1.5, (32, 200))).gross


def test_a_column_cusum_allows_for_the_references_error_in_the_worst_of_many_columns():
    rng = np.random.default_rng(4)
    errors = fit(noise(400, 256, rng), 8, detector="tytest").test(noise(8, 256, rng)).levels.errors
    # A column's level in the reference is off by a standard error of 1 / √rows.
    assert (2 * norm.sf(np.array(errors) * np.sqrt(400))).sum() == pytest.approx(0.01, rel=0.01)


def test_dependence_is_found_in_a_short_file_and_too_short_a_series_is_refused():
    rng = np.random.default_rng(5)
    kinds = {
        source: [find_order(dict(enumerate(source(40, 8, rng).T)), {}, {}).kind for _ in range(100)]
        for source in (series, noise)
    }
    assert kinds[series].count("time") >= 97
    assert kinds[noise].count("time") <= 3
    with pytest.raises(BadInput, match="at least 100"):
        fit(series(60, 8, rng), 8)


def test_tied_scores_in_time_order_do_not_look_unusual_in_large_windows():
    """With no relation to learn, some scores tie, and their readings lie far below 0."""
    rng = np.random.default_rng(6)
    reference = fit(series(3000, 24, rng), 32)
    assert_rate([verdict.p_value <= 0.05 for verdict in reference.test_many([series(1000, 24, rng) for _ in range(8)])])
