"""Gradient training with early stopping. The budget is in steps, so that a seed fixes the result, or else in time."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor

from latentwatch.core.errors import BadInput

Progress = Callable[[float], None]  # called with the share of the work that is done

_PATIENCE = 6  # checks without a better held-out loss
_HELD_OUT_ROWS = 2000
_CHUNK_CELLS = 1 << 18


class Diverged(BadInput):
    """Training reached a loss that is not finite."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    batch: int = 256
    rate: float = 4e-3
    weight_decay: float = 1e-2
    check_every: int = 25
    checked_rows: int | None = None  # of the held-out ones, where judging all of them would cost too much
    plain: bool = False  # as in Jiang et al.: a constant rate, no clipping, no early stop, and the last state is kept


@dataclass(frozen=True)
class Trainer:
    generator: torch.Generator
    progress: Progress = lambda done: None
    seconds: float | None = None  # replaces the budget in steps
    schedule: Schedule | None = None  # replaces the model's own

    def run(self, model: Any, rows: Tensor, held_out: Tensor) -> None:
        """`model` is a module with a `schedule`, and a `loss` for each row. It ends in the best state seen."""
        schedule, started = self.schedule or model.schedule, time.monotonic()
        kind = torch.optim.Adam if schedule.plain else torch.optim.AdamW
        optimiser = kind(model.parameters(), schedule.rate, weight_decay=schedule.weight_decay, fused=True)
        held_out = held_out[:: -(-len(held_out) // (schedule.checked_rows or len(held_out)))]
        best_loss, best_state, best_step = mean_loss(model, held_out), deepcopy(model.state_dict()), 0
        for step in count(1):
            chosen = torch.randint(len(rows), (schedule.batch,), generator=self.generator).to(rows.device)
            with torch.enable_grad():
                model.loss(rows[chosen]).mean().backward()
            done = step / schedule.steps if self.seconds is None else (time.monotonic() - started) / self.seconds
            if not schedule.plain:
                torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
            if not schedule.plain:
                optimiser.param_groups[0]["lr"] = schedule.rate * (1 + math.cos(math.pi * done)) / 2
            if step % schedule.check_every and done < 1:
                continue
            self.progress(min(1.0, done))
            loss = mean_loss(model, held_out)
            if not math.isfinite(loss):
                raise Diverged(f"training diverged: the loss was no longer finite at step {step}; try --flow whiten")
            if loss < best_loss or schedule.plain:
                best_loss, best_state, best_step = loss, deepcopy(model.state_dict()), step
            if done >= 1 or step - best_step >= _PATIENCE * schedule.check_every:
                break
        model.load_state_dict(best_state)

    @contextmanager
    def seeding(self) -> Iterator[None]:
        """For torch's own initialisers, which draw on the global generator. It is left as it was."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(torch.randint(1 << 62, (), generator=self.generator)))
            yield


def hold_out(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Rows to train on, and rows to judge by. These are contiguous runs, since neighbours may be near copies."""
    run = torch.arange(len(rows), device=rows.device) * 40 // len(rows)
    aside = run % max(6, min(20, len(rows) // _HELD_OUT_ROWS)) == 0
    return rows[~aside], rows[aside]


def in_chunks(rows: Tensor) -> tuple[Tensor, ...]:
    """So that a network's hidden layers fit in the cache, or on the card."""
    most = max(256, (_CHUNK_CELLS if rows.is_cpu else 64 * _CHUNK_CELLS) // max(64, math.prod(rows.shape[1:])))
    return rows.tensor_split(max(1, -(-len(rows) // most)))  # evenly: batch norm cannot take a lone row


@torch.no_grad()
def mean_loss(model: Any, rows: Tensor) -> float:
    return float(torch.cat([model.loss(some) for some in in_chunks(rows)]).mean())
