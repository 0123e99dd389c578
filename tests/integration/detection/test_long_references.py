"""A long reference is sampled for the whole-row test, and still knows what only a few of its rows show."""

import numpy as np
import pandas as pd
import pytest

import latentwatch
from latentwatch.detection.fitting import row_limit
from latentwatch.fit_options import FitOptions
from support.fitting import read_reference
from support.samples import autoregressive

QUICK = {"window": 16, "flow": "whiten", "projections": 10}


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(row_limit, "MOST_ROWS", 2000)


def orders(rows, rng):
    return pd.DataFrame({"x": rng.normal(size=rows), "y": rng.normal(size=rows), "shop": rng.choice(["a", "b"], rows)})


def test_the_sample_knows_what_single_rows_show(tmp_path):
    rng = np.random.default_rng(0)
    table, rare = orders(40_000, rng), [f"stall {n}" for n in range(10)]
    table.loc[123, "x"], table.loc[4567, "y"], table.loc[20_000:20_009, "shop"] = 50, np.nan, rare
    latentwatch.fit(table, order="shuffle", **QUICK).save(tmp_path)
    reference = latentwatch.load(tmp_path)
    manifest, (vocabulary,) = reference.manifest, reference.manifest.vocabularies

    assert 2000 <= manifest.rows <= 2005
    assert f"{manifest.rows:,} of the 40,000 rows" in manifest.outlook[0]
    assert set(rare) <= {*vocabulary.common, *vocabulary.rare, *vocabulary.held_out}
    window = orders(16, rng)
    assert not reference.test(window.assign(x=window.x + 40)).gross
    assert reference.test(window.assign(x=window.x + 400)).gross
    assert not reference.test(window.assign(y=np.nan)).gross
    assert reference.test(window.assign(x=np.nan)).gross


def test_rows_in_time_order_are_taken_in_runs_from_the_whole_span(monkeypatch):
    monkeypatch.setattr(row_limit, "MOST_ROWS", 10_240)
    rows = np.column_stack([np.arange(100_000), autoregressive(100_000, np.random.default_rng(1))])
    limited = row_limit.limit_rows(read_reference(rows, keep="x0"), FitOptions(window=16))
    runs = np.split(kept := limited.used.batch.numbers[:, 0], np.flatnonzero(np.diff(kept) != 1) + 1)

    assert (np.diff(kept) > 0).all()
    assert [run[0] // 20_000 for run in runs if len(run) >= 2048] == [0, 1, 2, 3, 4]
    assert "in 5 contiguous runs" in limited.notes[0]


@pytest.mark.parametrize(("options", "used"), [({"window": 100}, 3200), ({"detector": "god2ks"}, 5000)])
def test_a_large_window_or_a_named_detector_uses_more_rows(options, used):
    rows = read_reference(np.random.default_rng(2).normal(size=(5000, 1)))
    assert used <= len(row_limit.limit_rows(rows, FitOptions(**options)).used.batch) <= used + 2


def test_windows_larger_than_the_sample_stay_quiet():
    rng, refits, alpha = np.random.default_rng(3), 4, 0.05
    references = [latentwatch.fit(rng.standard_t(3, (30_000, 1)), seed=seed, **QUICK) for seed in range(refits)]
    for size in 16, 5000:
        verdicts = [one.test_many(rng.standard_t(3, (50, size, 1))) for one in references]
        rates = np.array([[verdict.p_value <= alpha for verdict in some] for some in verdicts]).mean(1)
        assert rates.mean() <= alpha + 3 * max(rates.std(ddof=1), (alpha * (1 - alpha) / 50) ** 0.5) / refits**0.5
