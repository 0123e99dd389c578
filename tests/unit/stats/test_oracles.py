"""The statistics against independent oracles: scipy, and a count written from the definition."""

from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon
from scipy.stats import cramervonmises, cramervonmises_2samp, ks_2samp, kstest, norm

from latentwatch import stats
from latentwatch.stats import orthants, samples, soft
from support.samples import DEVICES, draw, kinds, seeds, sizes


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


@pytest.mark.parametrize("width", [3, 12])
def test_results_do_not_depend_on_the_chunk_size(monkeypatch, width):
    rng = np.random.default_rng(1)
    x, y = rng.integers(0, 4, (53, width)), rng.integers(0, 4, (31, width))
    results = set()
    for chunk in (1, 7, 16, 1000):
        monkeypatch.setattr(orthants, "CHUNK_CELLS", chunk * (8 if width == 3 else 4 * 84))
        monkeypatch.setattr(samples, "CHUNK_CELLS", chunk * 200 * 31)
        projected = stats.god2ks(x, y, permutations=19, rng=0)
        results.add((stats.ddks(x, y, permutations=19, rng=0), projected.statistic, projected.pvalue))
    assert len(results) == 1


def ks(a, b):
    return ks_2samp(a, b, method="asymp").statistic


def js(batch, mass_below):
    edges = batch.min() + np.ptp(batch) / 20 * np.arange(1, 20)
    p, q = (np.diff([0, *(below(edge) for edge in edges), 1]) for below in (lambda e: (batch < e).mean(), mass_below))
    return np.nan_to_num(jensenshannon(p, q) ** 2)


def scaled(x, y):
    low, span = np.vstack([x, y]).min(0), np.ptp(np.vstack([x, y]), axis=0)
    return [(sample - low) / np.where(span > 0, span, 1) for sample in (x, y)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("device", DEVICES)
@given(seeds, sizes, sizes, kinds)
def test_the_god_variants_equal_scipy(device, seed, n, m, kind):
    rng = np.random.default_rng(seed)
    x, y, axes = draw(rng, kind, (n + 1, 2)), draw(rng, kind, (m + 1, 2)), np.array([[1, 0], [0.6, 0.8]])
    pairs = [((x * w).sum(1), (y * w).sum(1)) for w in axes]
    oracles = {
        "ks": (lambda b: kstest(b, "norm").statistic, ks),
        "cvm": (
            lambda b: cramervonmises(b, "norm").statistic,
            lambda *pair: cramervonmises_2samp(*pair, "asymptotic").statistic,
        ),
        "js": (lambda b: js(b, norm.cdf), lambda a, b: js(b, lambda edge: (a < edge).mean())),
    }
    for distance, (one, two) in oracles.items():
        options = {"directions": axes, "distance": distance, "permutations": 0}
        latents, bank = torch.tensor(y, device=device), torch.tensor(x, device=device)
        assert stats.god1ks(latents, **options).distances == pytest.approx([one(b) for _, b in pairs], abs=1e-9)
        assert stats.god2ks(bank, y, **options).distances == pytest.approx([two(*pair) for pair in pairs], abs=1e-9)


def test_klod_and_tytest_equal_their_closed_forms():
    z = np.random.default_rng(4).normal(0.3, 1.5, (40, 5))
    fitted = torch.distributions.MultivariateNormal(torch.tensor(z.mean(0)), torch.tensor(np.cov(z.T)))
    standard = torch.distributions.MultivariateNormal(torch.zeros(5).double(), torch.eye(5).double())
    assert stats.klod(z).statistic == pytest.approx(float(torch.distributions.kl_divergence(fitted, standard)))
    assert stats.klod_mean(z[:3]).statistic == pytest.approx((z[:3].mean(0) ** 2).sum() / 2)
    for x, y in (z[:30, 0], z[30:, 1]), (z[:4, 0], z[4:, 1]):
        assert stats.tytest(x, y).statistic == pytest.approx(abs(x.mean() - y.mean()))
    stuck = stats.klod(z * [1, 1, 1, 1, 0])
    assert (stuck.statistic, stuck.pvalue) == (np.inf, 1 / 200)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("device", DEVICES)
@given(seeds, sizes, sizes, st.integers(2, 4), kinds)
def test_accelerations_and_baselines_equal_their_definitions(device, seed, n, m, width, kind):
    rng = np.random.default_rng(seed)
    x, y = draw(rng, kind, (n, width)), draw(rng, kind, (m, width))
    u, v = scaled(x, y)

    def statistic(test, **options):
        return pytest.approx(test(torch.tensor(x, device=device), y, permutations=0, **options).statistic, abs=1e-9)

    def radial(corners):
        return max(ks(*(np.square(rows - corner).sum(1).round(9) for rows in (u, v))) for corner in corners)

    cells = [np.minimum(np.floor(10 * rows), 9) for rows in (u, v)]
    assert brute_force(*cells, np.vstack(cells)) == statistic(stats.vdks)
    if kind != "heavy":  # whose distances crowd closer than the rounding above
        assert radial([np.zeros(width), *np.eye(width)]) == statistic(stats.rdks)
        assert radial(product([0, 1], repeat=width)) == statistic(stats.rdks, corners="all")
    assert sum(map(ks, x.T, y.T)) == statistic(stats.ks_1d)
    pairs = combinations(range(width), 2)
    assert sum(ks(np.hypot(*x.T[[i, j]]), np.hypot(*y.T[[i, j]])) for i, j in pairs) == statistic(stats.ks_diag)
    p, q = (np.histogramdd(rows, 3, [(0, 1)] * width)[0].ravel() / len(rows) + 1e-9 for rows in (u, v))
    assert (q * np.log(q / p)).sum() == statistic(stats.histogram_kl, bins=3)
    exact = brute_force(x, y, np.vstack([x, y]))
    assert exact == statistic(stats.ddks, centres=70)
    assert exact == statistic(stats.subspace_ddks, width=4)
    assert sum(map(ks, x.T, y.T)) / width == statistic(stats.subspace_ddks, width=1)
    assert stats.ddks(x, y, centres=2, permutations=0, rng=seed).statistic <= exact + 1e-12


@pytest.mark.parametrize("test", [stats.vdks, stats.rdks])
def test_accelerations_ignore_units_and_constant_columns(test):
    x, y = np.random.default_rng(5).normal([[[0]], [[1]]], size=(2, 40, 2))
    dressed = (np.column_stack([rows * [2.0**-30, 2.0**20], np.ones(40)]) for rows in (x, y))
    assert test(*dressed, rng=0) == test(x, y, rng=0)
    assert test(np.arange(5), np.arange(5) + 10).statistic == 1


def test_subspaces_have_power_in_many_dimensions():
    x, y = np.random.default_rng(6).normal([[[0]], [[0.3]]], size=(2, 60, 30))
    assert stats.subspace_ddks(x, y, rng=0).pvalue <= 0.01


def test_soft_ddks_tends_to_ddks_and_has_the_gradient_that_it_claims(monkeypatch):
    x, y = torch.tensor(np.random.default_rng(7).normal(size=(2, 12, 3)), requires_grad=True)
    hard = stats.soft_ddks(x, y[:9], sharpness=1e7, temperature=1e-5)
    assert hard.item() == pytest.approx(stats.ddks(x, y[:9]).statistic, abs=1e-3)
    assert stats.soft_ddks(x, x).item() == pytest.approx(0, abs=1e-12)
    whole = stats.soft_ddks(x, y).item()
    monkeypatch.setattr(soft, "CHUNK_CELLS", 24 * 4 * 10)
    assert stats.soft_ddks(x, y).item() == pytest.approx(whole)
    assert torch.autograd.gradcheck(lambda rows: stats.soft_ddks(x.detach(), rows, sharpness=2), y, fast_mode=True)


def test_soft_ddks_trains_a_generator():
    target, noise = torch.tensor(np.random.default_rng(8).normal(size=(2, 150, 2)), dtype=torch.float32)
    shift = torch.tensor([1.5, -1.0], requires_grad=True)
    optimiser = torch.optim.Adam([shift], lr=0.05)
    for _ in range(80):
        optimiser.zero_grad()
        stats.soft_ddks(target, noise + shift).backward()
        optimiser.step()
    assert shift.abs().max() < 4 * np.sqrt(2 / 150)  # four standard errors of the gap between the samples' means
