import math

import numpy as np
import pytest
import safetensors.torch
import torch

from latentwatch.core.errors import BadInput
from latentwatch.flows import FLOWS, Schedule, Trainer, train_flow
from latentwatch.flows.base import as_grid
from support.samples import DEVICES


def sample(kind, width=4, rows=4000):
    values = torch.tensor(np.random.default_rng(0).normal(size=(rows, width)), dtype=torch.float32)
    if kind == "correlated":
        values[:, 1] += 2 * values[:, 0]
    if kind == "bent":
        values[:, -1] = values[:, 0] ** 2 + 0.2 * values[:, -1]
    if kind == "two modes":
        values = 0.2 * values + values.sign()
    if kind == "bursts":  # each row has its own contrast, as pictures do
        values = values * values[:, :1].exp()
    return values


def briefly_trained(name, shape, rows, **schedule):
    flow = FLOWS[name](shape).to(rows.device)
    with torch.no_grad():
        plan = Schedule(**{"steps": 15, "batch": 64, "rate": 1e-3, "plain": True} | schedule)
        flow.fit(rows, rows[:50], Trainer(torch.Generator().manual_seed(0), schedule=plan))
    return flow


GRIDS = [("glow", shape) for shape in [(8, 8, 1), (4, 4, 3), (5, 7, 1), (1, 67, 1), (1, 16, 2), (1, 2, 1), (9, 1, 1)]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "shape"), [(name, width) for name in FLOWS for width in (1, 5)] + GRIDS, ids=str)
def test_flow_contract(name, shape, device):
    width = math.prod(as_grid(shape))
    rows = sample("bent", width, rows=300).to(device)
    flow = briefly_trained(name, shape, rows)
    latents, log_det = flow(rows[:6])
    torch.testing.assert_close(flow.inverse(latents), rows[:6], atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(flow(rows[:1])[0], latents[:1], atol=1e-4, rtol=1e-4)
    for row, claimed in zip(rows[:2], log_det, strict=False):
        jacobian = torch.autograd.functional.jacobian(lambda x: flow(x[None])[0][0], row)
        assert claimed.item() == pytest.approx(jacobian.double().slogdet()[1].item(), abs=2e-3)
    assert flow.groups().shape == (width,)
    assert flow.groups().bincount().all()
    reloaded = FLOWS[name](shape).to(device)
    stored = safetensors.torch.save({key: value.contiguous() for key, value in flow.state_dict().items()})
    reloaded.load_state_dict(safetensors.torch.load(stored))
    assert torch.equal(reloaded(rows[:6])[0], latents)


@pytest.mark.parametrize(("kind", "expected"), [("plain", "identity"), ("correlated", "whiten"), ("bent", "realnvp")])
def test_auto_takes_the_simplest_flow_that_fits(kind, expected):
    assert train_flow("auto", sample(kind), seed=0).name == expected


def test_auto_takes_glow_for_a_grid_that_whitening_cannot_fit():
    assert train_flow("auto", sample("bursts", 16, 1000), seed=0, shape=(4, 4, 1)).name == "glow"


@torch.no_grad()
def test_a_glow_that_starts_from_principal_components_is_exact(monkeypatch):
    monkeypatch.setattr("latentwatch.flows.glow._PICTURE_STEPS", 5)
    rows = sample("plain", 48, rows=300)
    rows[:, 1::3] = rows[:, ::3] + 0.02 * rows[:, 1::3]  # Two colours are nearly equal.
    flow = train_flow("glow", rows, seed=0, shape=(4, 4, 3)).flow
    latents, log_det = flow(rows)
    jacobian = torch.autograd.functional.jacobian(lambda x: flow(x[None])[0][0], rows[0])
    assert log_det[0].item() == pytest.approx(jacobian.double().slogdet()[1].item(), abs=2e-3)
    torch.testing.assert_close(flow.inverse(latents), rows, atol=1e-3, rtol=1e-3)
    entropy = 48 * math.log(2 * math.pi * math.e) / 2 + 16 * math.log(0.02)
    assert flow.loss(rows).mean() < entropy + 16, "the start must find each of the 16 ties, which is worth 3.9 nats"


def test_a_realnvp_that_only_overfits_stops_at_its_second_check():
    shares = []
    train_flow("realnvp", sample("plain", 64, rows=300), seed=0, progress=shares.append)
    assert len(shares) == 2


def test_very_wide_rows_are_whitened_as_in_float64(monkeypatch):
    rows = sample("correlated", 40, rows=600)
    exact = train_flow("whiten", rows, seed=0).flow
    monkeypatch.setattr("latentwatch.flows.affine._MAX_DOUBLE_WIDTH", 39)
    torch.testing.assert_close(train_flow("whiten", rows, seed=0).flow(rows), exact(rows), atol=1e-2, rtol=1e-3)


def test_a_spline_fits_two_modes_where_an_affine_map_cannot():
    rows = sample("two modes", 1, 2000)
    spline, affine = (train_flow(name, rows, seed=0).losses[name] for name in ("spline", "realnvp"))
    assert spline < affine - 0.5  # the best possible gain is about 1.3 nats


def test_the_papers_realnvp_standardises_by_all_of_its_training_rows():
    rows = sample("bent", 6, 500)
    flow = briefly_trained("paper-realnvp", 6, rows, rate=0)
    spread, mean = torch.std_mean(flow(rows)[0], 0, correction=0)
    torch.testing.assert_close((mean, spread), (torch.zeros(6), torch.ones(6)), atol=1e-3, rtol=0)


def test_training_stops_early_when_there_is_nothing_to_learn():
    done = []
    train_flow("realnvp", sample("plain"), seed=0, progress=done.append)
    assert done[-1] < 0.6


def test_training_stops_when_its_time_is_up():
    done = []
    train_flow("realnvp", sample("bent"), seed=0, progress=done.append, seconds=1e-6)
    assert done == [1.0]


def test_training_that_diverges_is_an_error():
    with pytest.raises(BadInput, match="diverged"):
        briefly_trained("paper-realnvp", 4, sample("bent"), rate=1e3)


@pytest.mark.parametrize("name", ["realnvp", "glow", "paper-realnvp"])
def test_a_seed_fixes_training_and_the_global_generator_is_left_alone(name):
    rows, before = sample("bent", rows=200), torch.get_rng_state()
    first = briefly_trained(name, 4, rows)(rows)[0]
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(3)
    assert torch.equal(briefly_trained(name, 4, rows)(rows)[0], first)
