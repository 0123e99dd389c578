"""Every test in `stats`: valid under the null, able to reject, and clear about bad input."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binom

from latentwatch import stats
from latentwatch.core.errors import BadInput
from latentwatch.flows import Schedule
from latentwatch.flows.autoencoder import Autoencoder
from support.samples import draw

DISTANCES = "ks", "cvm", "js"
TWO_SAMPLE = {
    **{f"god2{name}": partial(stats.god2ks, directions=10, distance=name) for name in DISTANCES},
    "ddks": stats.ddks,
    "mean": partial(stats.ddks, combine="mean"),
    "subsampled": partial(stats.ddks, centres=3),
    "subspaces": partial(stats.subspace_ddks, width=2),
    **{test.__name__: test for test in (stats.vdks, stats.rdks, stats.ks_1d, stats.ks_diag, stats.histogram_kl)},
    "tytest": lambda x, y, **options: stats.tytest(x.sum(1), y.sum(1), **options),
}
ONE_SAMPLE = {
    **{f"god1{name}": partial(stats.god1ks, directions=4, distance=name) for name in DISTANCES},
    "klod": stats.klod,
    "klod_mean": stats.klod_mean,
}
CHANCE = 1e-4  # of failing a valid test, since there are dozens


def assert_valid(pvalues, *, exact=False):
    """`exact` where ties are rare, so that a test which never rejects fails too."""
    for level in 0.1, 0.5:
        low, high = binom.ppf([CHANCE, 1 - CHANCE], len(pvalues), level)
        assert low * exact <= sum(p <= level for p in pvalues) <= high


@pytest.mark.parametrize("name", TWO_SAMPLE)
@pytest.mark.parametrize(("n", "m", "kind"), [(10, 10, "smooth"), (10, 100, "smooth"), (40, 7, "tied")])
def test_two_sample_p_values_are_valid(name, n, m, kind):
    rng = np.random.default_rng(2)
    pairs = [(draw(rng, kind, (n, 3)), draw(rng, kind, (m, 3))) for _ in range(200)]
    pvalues = [TWO_SAMPLE[name](*pair, permutations=19, rng=rng).pvalue for pair in pairs]
    assert_valid(pvalues, exact=name in ("god2cvm", "god2js", "tytest") and kind == "smooth")


@pytest.mark.parametrize("name", ONE_SAMPLE)
@pytest.mark.parametrize(("rows", "width"), [(8, 6), (50, 2)])
def test_one_sample_p_values_are_valid(name, rows, width):
    rng = np.random.default_rng(3)
    samples = rng.normal(size=(300, rows, width))
    assert_valid([ONE_SAMPLE[name](z, permutations=19, rng=rng).pvalue for z in samples], exact=True)


@pytest.mark.parametrize(("n", "m"), [(20, 10), (100, 10)])
@pytest.mark.parametrize("name", ["ddks", "god2cvm"])
def test_precalibrated_p_values_are_valid(name, n, m):
    rng = np.random.default_rng(4)
    tests = (stats.precalibrate(TWO_SAMPLE[name], x, m, permutations=9, rng=rng) for x in rng.normal(size=(150, n, 3)))
    assert_valid([test(rng.normal(size=(m, 3))).pvalue for test in tests], exact=name == "god2cvm")


def test_a_precalibrated_test_rejects_and_keeps_to_its_size():
    x, y = np.random.default_rng(5).normal(size=(2, 100, 3))
    test = stats.precalibrate(stats.ddks, x, 20, permutations=99, combine="mean", rng=0)
    assert test(y[:20] + 3).pvalue == 0.01
    with pytest.raises(BadInput, match="calibrated for 20 rows"):
        test(y)
    with pytest.raises(BadInput, match="x needs 120"):
        stats.precalibrate(stats.ddks, x, 60)


def test_the_autoencoder_is_valid_and_rejects(monkeypatch):
    monkeypatch.setattr(Autoencoder, "schedule", Schedule(steps=2, batch=8))
    rng = np.random.default_rng(6)
    pairs = [(rng.normal(size=(40, 3)), rng.normal(size=(m, 3))) for m in [20, 7] * 30]
    assert_valid([stats.autoencoder_ks(*pair, code=4, permutations=19, rng=rng).pvalue for pair in pairs])
    images = rng.integers(0, 100, (2, 60, 5, 6, 3))
    assert stats.autoencoder_ks(images[0], images[1] + 150, code=4, permutations=99, rng=0).pvalue == 0.01


@pytest.mark.parametrize("name", [*TWO_SAMPLE, *ONE_SAMPLE])
def test_a_large_shift_reaches_the_floor(name):
    x, y = np.random.default_rng(3).normal(size=(2, 60, 3))
    test = partial(TWO_SAMPLE[name], x) if name in TWO_SAMPLE else ONE_SAMPLE[name]
    result = test(y + 5, permutations=99, rng=0)
    assert result.pvalue == 0.01
    assert result.rejects(0.01)
    with pytest.raises(BadInput, match="needs 999 permutations"):
        result.rejects(0.001)


@pytest.mark.parametrize(
    "test",
    [
        *(TWO_SAMPLE[name] for name in TWO_SAMPLE if name != "tytest"),
        stats.tytest,
        stats.soft_ddks,
        stats.autoencoder_ks,
    ],
)
def test_bad_samples_are_named(test):
    for y, message in [
        ([], "y is empty"),
        ([[1, 2, 3]], "2 columns and y has 3"),
        ([[1, np.nan]], "row 0, column 1"),
        ([["a", 1]], "numbers"),
    ]:
        with pytest.raises(BadInput, match=message):
            test([[0.0, 1.0]], y)


def test_neither_units_nor_the_order_of_named_columns_matter():
    x, y = np.random.default_rng(8).normal([[0], [1]], size=(2, 30))
    assert stats.tytest(x * 1e-16, y * 1e-16, rng=0).pvalue == stats.tytest(x, y, rng=0).pvalue < 0.05
    frame = pd.DataFrame({"a": x, "b": y + 9})
    assert tuple(stats.ddks(frame, frame[["b", "a"]])) == (0, 1)
    assert stats.soft_ddks(frame, frame[["b", "a"]]).item() == pytest.approx(0, abs=1e-12)


WIDE = np.random.default_rng(7).normal(size=(20, 40))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.histogram_kl(WIDE, WIDE), "histogram .* too large"),
        (lambda: stats.histogram_kl(WIDE[:, :3], WIDE[:, :3], bins=10**4), "histogram .* too large"),
        (lambda: stats.rdks(WIDE, WIDE, corners="all"), "too many corners"),
        (lambda: stats.soft_ddks(torch.tensor(WIDE), torch.tensor(WIDE)), "12 columns"),
        (lambda: stats.klod(WIDE), "more rows than columns"),
        (lambda: stats.klod_mean(WIDE * 1e200), "overflow"),
        (lambda: stats.god1ks([[np.inf]]), "not finite"),
        (lambda: stats.god1ks(WIDE, directions=np.zeros((1, 40))), "zero"),
        (lambda: stats.god2ks(WIDE, WIDE, distance="l2"), "distance must be"),
        (lambda: stats.ddks(WIDE, WIDE, centres=0), "centres must be"),
        (lambda: stats.ddks(WIDE, WIDE, permutations=-1), "permutations must be"),
        (lambda: stats.ddks(WIDE + 1j, WIDE), "complex"),
        (lambda: stats.god2ks(WIDE, WIDE, directions=50.5), "whole number"),
        (lambda: stats.precalibrate(stats.klod, WIDE, 5), "two-sample"),
        (lambda: stats.ks_diag([1, 2], [3]), "two columns"),
        (lambda: stats.tytest(WIDE, WIDE), "one log-likelihood"),
    ],
)
def test_what_cannot_be_computed_is_refused(call, message):
    with pytest.raises(BadInput, match=message):
        call()
