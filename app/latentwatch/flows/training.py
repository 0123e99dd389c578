"""Gradient training with early stopping. The budget is in steps, so that a seed fixes the result."""

from copy import deepcopy

import torch
from torch import Tensor

from latentwatch.flows.base import Flow, Progress

_MAX_STEPS = 1500
_BATCH = 256
_CHECK_EVERY = 25
_PATIENCE = 6  # checks without a better held-out loss


def maximise_likelihood(
    flow: Flow, rows: Tensor, held_out: Tensor, generator: torch.Generator, progress: Progress
) -> None:
    """Leaves the flow in the best state seen, so a run that diverges does no harm."""
    optimiser = torch.optim.AdamW(flow.parameters(), lr=3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _MAX_STEPS)
    best_loss, best_state, best_step = flow.held_out_loss(held_out), deepcopy(flow.state_dict()), 0
    for step in range(1, _MAX_STEPS + 1):
        chosen = torch.randint(len(rows), (_BATCH,), generator=generator).to(rows.device)
        with torch.enable_grad():
            flow.loss(rows[chosen]).mean().backward()
        torch.nn.utils.clip_grad_norm_(flow.parameters(), 5.0, foreach=True)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if step % _CHECK_EVERY:
            continue
        progress(step / _MAX_STEPS)
        loss = flow.held_out_loss(held_out)
        if loss < best_loss:
            best_loss, best_state, best_step = loss, deepcopy(flow.state_dict()), step
        elif step - best_step >= _PATIENCE * _CHECK_EVERY:
            break
    flow.load_state_dict(best_state)
