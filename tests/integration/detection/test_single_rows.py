"""Novelty p-values for single rows, and flows of the user's own."""

import numpy as np
import pytest
import torch
from scipy.stats import betabinom

import latentwatch
from latentwatch.core.errors import BadInput, BadReference
from support.samples import customers


def assert_uniform(pvalues, calibrated_on):
    """The count below a level is beta-binomial, since every row is judged by the same finite null."""
    for level in 0.01, 0.1, 0.5:
        rank = int(level * (calibrated_on + 1))
        low, high = betabinom.ppf([1e-4, 1 - 1e-4], len(pvalues), rank, calibrated_on + 1 - rank)
        assert low <= (pvalues <= level).sum() <= high


def stripes(count, rng, *, upright=True):
    """Smooth images that vary along one axis."""
    waves = np.sin(rng.uniform(0.3, 1, (count, 1, 1)) * np.arange(8) + rng.uniform(0, 7, (count, 1, 1)))
    images = (128 + 80 * waves + rng.normal(0, 4, (count, 8, 8))).astype(np.uint8)
    return images if upright else images.swapaxes(1, 2)


def test_healthy_rows_get_uniform_p_values(churn):
    assert_uniform(churn.novelty(customers(4000, seed=1)), churn.manifest.bank_rows)


@pytest.mark.parametrize("change", [{"age": 900}, {"plan": "new"}, {"height": 190, "weight": 55}, {"score": None}])
def test_an_odd_row_stands_out(churn, change):
    assert np.median(churn.novelty(customers(20, seed=2).assign(**change))) < 0.01


def test_a_row_is_judged_alone(churn):
    rows = customers(30, seed=3)
    alone = [churn.novelty(rows.iloc[i].to_dict())[0] for i in range(len(rows))]
    assert alone == pytest.approx(churn.novelty(rows), abs=3 / churn.manifest.bank_rows)  # rounding may move a rank


def test_a_plain_detector_judges_rows_too(tmp_path):
    rng = np.random.default_rng(4)
    latentwatch.fit(rng.normal(size=(1000, 3)), detector="ddks", flow="whiten", window=16).save(tmp_path)
    reference = latentwatch.load(tmp_path)
    assert_uniform(reference.novelty(rng.normal(size=(2000, 3))), 500)
    assert reference.novelty(np.full((1, 3), 4.0)).tolist() == [1 / 501]
    with pytest.raises(BadInput, match="only images"):
        reference.novelty(np.zeros((1, 3)), copies=True)


def test_images_by_either_route():
    rng = np.random.default_rng(5)
    reference = latentwatch.fit(stripes(1200, rng), window=16, flow="whiten", projections=20)
    for copies, calibrated_on in (False, 600), (True, 400):
        assert_uniform(reference.novelty(stripes(600, rng), copies=copies), calibrated_on)
        assert np.median(reference.novelty(stripes(20, rng, upright=False), copies=copies)) < 0.01


def unbend(rows):
    return torch.stack([rows[:, 0], (rows[:, 1] - rows[:, 0] ** 2) * 10], 1), rows.new_zeros(len(rows))


def test_a_flow_of_ones_own(tmp_path):
    first, noise = np.random.default_rng(6).normal(size=(2, 1300))
    rows = np.column_stack([first, first**2 + noise / 10])
    reference = latentwatch.fit(rows[:1000], window=100, detector="god1ks", flow=unbend, projections=20)
    windows = [rows[1000:1100], rows[1100:1200] + np.array([0, 0.1])]  # a fourteenth of that column's spread
    verdicts = reference.test_many(windows)
    assert [verdict.drift for verdict in verdicts] == [False, True]
    reference.save(tmp_path)
    assert latentwatch.load(tmp_path, flow=unbend).test_many(windows) == verdicts
    with pytest.raises(BadReference, match="flow of your own"):
        latentwatch.load(tmp_path)
    with pytest.raises(BadReference, match="not the flow"):
        latentwatch.load(tmp_path, flow=lambda rows: rows)


@pytest.mark.parametrize(("shape", "white"), [((3, 5, 4), 1), ((5, 4, 3), 255), ((1, 5, 4), 1), ((2, 3, 4), 7)])
def test_a_flow_of_ones_own_gets_rows_as_they_were_given(shape, white):
    rows, seen = np.random.default_rng(8).integers(256, size=(200, *shape)) * white / 255, []

    def flow(given):
        seen.append(given)
        return given.flatten(1)[:, :4]

    latentwatch.fit(rows, window=8, detector="tytest", flow=flow).test(rows[:8])
    assert seen[-1].numpy() == pytest.approx(rows[:8], abs=1e-4)


@pytest.mark.parametrize(
    ("flow", "message"),
    [(lambda rows: rows / 0, "not finite"), (lambda rows: rows.sum(), "each row"), (torch.nn.Dropout(), "eval")],
)
def test_a_broken_flow_is_refused(flow, message):
    with pytest.raises(BadInput, match=message):
        latentwatch.fit(np.random.default_rng(7).normal(size=(100, 3)), flow=flow)
