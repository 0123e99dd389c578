import numpy as np
import pytest
import torch

from latentwatch.flows import FLOWS, train_flow
from samples import DEVICES


def sample(kind, width=4, rows=4000):
    values = torch.tensor(np.random.default_rng(0).normal(size=(rows, width)), dtype=torch.float32)
    if kind == "correlated":
        values[:, 1] += 2 * values[:, 0]
    if kind == "bent":
        values[:, -1] = values[:, 0] ** 2 + 0.2 * values[:, -1]
    return values


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("width", [1, 5])
@pytest.mark.parametrize("name", FLOWS)
def test_flow_contract(name, width, device):
    rows = sample("bent", width, rows=600).to(device)
    flow = train_flow(name, rows, seed=0).flow
    latents, log_det = flow(rows[:6])
    torch.testing.assert_close(flow.inverse(latents), rows[:6], atol=1e-3, rtol=1e-3)
    for row, claimed in zip(rows, log_det, strict=False):
        jacobian = torch.autograd.functional.jacobian(lambda x: flow(x[None])[0][0], row)
        assert claimed.item() == pytest.approx(jacobian.slogdet()[1].item(), abs=1e-3)
    reloaded = FLOWS[name](width).to(device)
    reloaded.load_state_dict(flow.state_dict())
    assert torch.equal(reloaded(rows[:6])[0], latents)


@pytest.mark.parametrize(("kind", "expected"), [("plain", "identity"), ("correlated", "whiten"), ("bent", "realnvp")])
def test_auto_takes_the_simplest_flow_that_fits(kind, expected):
    assert train_flow("auto", sample(kind), seed=0).name == expected


def test_training_stops_early_when_there_is_nothing_to_learn():
    done = []
    train_flow("realnvp", sample("plain"), seed=0, progress=done.append)
    assert done[-1] < 0.6


def test_training_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    train_flow("realnvp", sample("plain", rows=200), seed=0)
    assert torch.equal(torch.get_rng_state(), before)
