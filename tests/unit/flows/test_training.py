"""The trainer takes the same steps as torch's own optimisers."""

from copy import deepcopy

import pytest
import torch

from latentwatch.flows.training import Schedule, _Adam


@pytest.mark.parametrize(("plain", "algorithm"), [(True, torch.optim.Adam), (False, torch.optim.AdamW)])
def test_the_steps_are_those_of_torchs_optimiser(plain, algorithm):
    generator = torch.Generator().manual_seed(0)
    ours = [torch.randn(size, generator=generator).requires_grad_(size > 2) for size in (2, 3, 40)]
    theirs, start = deepcopy(ours), deepcopy(ours)
    own = _Adam(ours, Schedule(steps=3, weight_decay=0.3, plain=plain))
    oracle = algorithm(theirs, weight_decay=0.3, fused=False)
    for rate in 0.1, 0.05, 0.02:
        sum(one.sin().sum() for one in ours + theirs).backward()
        own.step(rate)
        oracle.param_groups[0]["lr"] = rate
        oracle.step()
        oracle.zero_grad()
    torch.testing.assert_close(ours, theirs)
    assert [torch.equal(*pair) for pair in zip(ours, start, strict=True)] == [True, False, False]
