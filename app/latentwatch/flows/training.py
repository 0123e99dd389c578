"""Gradient training with early stopping. The budget is in steps, so that a seed fixes the result."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from latentwatch.flows.base import Progress

_BATCH = 256
_CHECK_EVERY = 25
_PATIENCE = 6  # checks without a better held-out loss
_HELD_OUT_ROWS = 2000


def hold_out(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Rows to train on, and rows to judge by. These are contiguous runs, since neighbours may be near copies."""
    run = torch.arange(len(rows), device=rows.device) * 40 // len(rows)
    aside = run % max(6, min(20, len(rows) // _HELD_OUT_ROWS)) == 0
    return rows[~aside], rows[aside]


@torch.no_grad()
def mean_loss(model: Any, rows: Tensor) -> float:
    return float(torch.cat([model.loss(some) for some in rows.split(4096)]).mean())


def maximise_likelihood(
    model: Any, rows: Tensor, held_out: Tensor, generator: torch.Generator, progress: Progress, *, steps: int
) -> None:
    """`model` is a module with a `loss` for each row. It ends in the best state seen, so diverging does no harm."""
    optimiser = torch.optim.AdamW(model.parameters(), lr=4e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    best_loss, best_state, best_step = mean_loss(model, held_out), deepcopy(model.state_dict()), 0
    for step in range(1, steps + 1):
        chosen = torch.randint(len(rows), (_BATCH,), generator=generator).to(rows.device)
        with torch.enable_grad():
            model.loss(rows[chosen]).mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0, foreach=True)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if step % _CHECK_EVERY:
            continue
        progress(step / steps)
        loss = mean_loss(model, held_out)
        if loss < best_loss:
            best_loss, best_state, best_step = loss, deepcopy(model.state_dict()), step
        elif step - best_step >= _PATIENCE * _CHECK_EVERY:
            break
    model.load_state_dict(best_state)
