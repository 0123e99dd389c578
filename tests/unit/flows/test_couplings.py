"""Test what the coupling flows assume about zuko's internals against its public interface."""

import pytest
import torch

from latentwatch.flows import Trainer
from latentwatch.flows.couplings import RealNVP, Spline

pytestmark = pytest.mark.parametrize(
    ("kind", "width"), [(kind, width) for kind in (RealNVP, Spline) for width in (2, 5)]
)


class NoTraining(Trainer):
    def run(self, model, rows, held_out):
        pass


@torch.no_grad()
def test_the_forward_pass_equals_zukos(kind, width):
    flow, generator = kind(width).double(), torch.Generator().manual_seed(0)
    for parameter in flow.parameters():
        parameter.normal_(0, 0.2, generator=generator)
    rows = torch.randn(50, width, generator=generator).double()
    expected, log_det = rows, 0
    for coupling in flow.couplings:
        expected, step = coupling().call_and_ladj(expected)
        log_det = log_det + step
    torch.testing.assert_close(flow(rows), (expected, log_det))


def test_training_starts_from_plain_whitening_with_live_hidden_layers(kind, width):
    flow, generator = kind(width), torch.Generator().manual_seed(0)
    rows = torch.randn(100, width, generator=generator)
    flow.fit(rows[:80], rows[80:], NoTraining(generator))
    torch.testing.assert_close(flow(rows), flow.whiten(rows), atol=1e-4, rtol=1e-4)
    for coupling in flow.couplings:
        assert [bool(weight.any()) for weight in coupling.parameters() if weight.ndim == 2] == [True, True, False]
