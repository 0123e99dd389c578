"""The statistics against independent oracles: scipy, and a count written from the definition."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, ks_2samp

from latentwatch import stats
from latentwatch.errors import BadInput
from latentwatch.stats import orthants, projections
from latentwatch.stats.kernels import cpu, portable
from samples import DEVICES

seeds = st.integers(0, 2**32 - 1)
sizes = st.integers(1, 70)
kinds = st.sampled_from(["smooth", "tied", "mostly zero", "heavy", "constant"])


def draw(rng, kind, shape):
    return {
        "smooth": lambda: rng.normal(size=shape),
        "tied": lambda: rng.integers(0, 3, shape).astype(float),
        "mostly zero": lambda: rng.normal(size=shape) * (rng.random(shape) < 0.1),
        "heavy": lambda: rng.standard_cauchy(shape) ** 3,
        "constant": lambda: np.full(shape, 2.5),
    }[kind]()


def brute_force(x, y, centres):
    gaps = []
    for centre in centres:
        a, b = (Counter(tuple(row >= centre) for row in sample) for sample in (x, y))
        gaps += [abs(a[orthant] / len(x) - b[orthant] / len(y)) for orthant in a | b]
    return max(gaps)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("device", DEVICES)
@given(seeds, sizes, sizes, st.integers(1, 6), kinds)
def test_god2ks_equals_scipy_in_each_direction(device, seed, n, m, width, kind):
    rng = np.random.default_rng(seed)
    x, y, axes = draw(rng, kind, (n, width)), draw(rng, kind, (m, width)), rng.normal(size=(5, width))
    result = stats.god2ks(torch.tensor(x, device=device), y, directions=axes, permutations=0)
    expected = [ks_2samp((x * w).sum(1), (y * w).sum(1), method="asymp").statistic for w in axes]
    assert result.distances == pytest.approx(expected, abs=1e-12)
    assert result.statistic == pytest.approx(np.mean(expected))
    assert result.pvalue is None


@pytest.mark.parametrize("device", DEVICES)
@given(seeds, sizes, sizes, st.sampled_from([1, 2, 3, 5, 9, 10, 40, 70]), kinds)
def test_ddks_equals_a_brute_force_count(device, seed, n, m, width, kind):
    rng = np.random.default_rng(seed)
    x, y = draw(rng, kind, (n, width)), draw(rng, kind, (m, width))
    result = stats.ddks(torch.tensor(x, device=device), y, permutations=0)
    assert (result.d1, result.d2) == pytest.approx((brute_force(x, y, x), brute_force(x, y, y)))
    assert result.statistic == max(result.d1, result.d2)


def test_ddks_worked_case():
    result = stats.ddks([[0, 0], [1, 1], [2, 2]], [[0, 2], [2, 0]], combine="mean")
    assert (result.d1, result.d2, result.statistic) == pytest.approx((2 / 3, 1 / 6, 5 / 12))


def test_ddks_of_one_column_is_the_ks_distance():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 40, 2500), rng.integers(1, 41, 1100)
    assert stats.ddks(x, y, permutations=0).statistic == pytest.approx(ks_2samp(x, y).statistic)


@pytest.mark.parametrize("device", DEVICES)
@given(seeds, st.sampled_from([1, 7, 64, 1000, 2500]), st.sampled_from([1, 3, 65, 1300]), kinds)
def test_tuned_kernels_equal_their_definitions(device, seed, n, m, kind):
    rng = np.random.default_rng(seed)
    bank, window = (torch.tensor(draw(rng, kind, (3, size)), dtype=torch.float32) for size in (n, m))
    window[:, 0] = bank[:, 0]

    def results(kernels, bank, window):
        ranks = kernels.Ranker(bank.sort().values)(window)
        counts = [kernels.orthant_counts(rows.T[None], window.T[None]) for rows in (bank, window)]
        return [*ranks, kernels.ks_gaps(*ranks, n), *counts, kernels.orthant_gaps(*counts, n, m)]

    defined = results(portable, bank.to(device), window.to(device))
    for tuned, expected in zip(results(cpu, bank, window), defined, strict=True):
        assert torch.equal(tuned, expected.cpu())


@pytest.mark.parametrize("width", [3, 12])
def test_results_do_not_depend_on_the_chunk_size(monkeypatch, width):
    rng = np.random.default_rng(1)
    x, y = rng.integers(0, 4, (53, width)), rng.integers(0, 4, (31, width))
    results = set()
    for chunk in (1, 7, 16, 1000):
        monkeypatch.setattr(orthants, "CHUNK_CELLS", chunk * (8 if width == 3 else 4 * 84))
        monkeypatch.setattr(projections, "CHUNK_CELLS", chunk * 200 * 31)
        projected = stats.god2ks(x, y, permutations=19, rng=0)
        results.add((stats.ddks(x, y, permutations=19, rng=0), projected.statistic, projected.pvalue))
    assert len(results) == 1


@pytest.mark.parametrize("test", [stats.god2ks, stats.ddks])
@pytest.mark.parametrize(("n", "m", "kind"), [(10, 10, "smooth"), (10, 100, "smooth"), (40, 7, "tied")])
def test_p_values_are_valid_under_the_null(test, n, m, kind):
    rng, trials = np.random.default_rng(2), 300
    results = [test(draw(rng, kind, (n, 3)), draw(rng, kind, (m, 3)), permutations=19, rng=rng) for _ in range(trials)]
    assert sum(result.pvalue <= 0.1 for result in results) <= binom.ppf(0.999, trials, 0.1)


@pytest.mark.parametrize("test", [stats.god2ks, stats.ddks])
def test_p_value_has_a_floor(test):
    x, y = np.random.default_rng(3).normal(size=(2, 60, 3))
    assert test(x, y + 5, permutations=99, rng=0).pvalue == 0.01


@pytest.mark.parametrize("test", [stats.god2ks, stats.ddks])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([], "y is empty"),
        ([[1, 2, 3]], "2 columns and y has 3"),
        ([[1, np.nan]], "row 0, column 1"),
        ([["a", 1]], "numbers"),
    ],
)
def test_bad_samples_are_named(test, y, message):
    with pytest.raises(BadInput, match=message):
        test([[0.0, 1.0]], y)
