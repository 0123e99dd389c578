"""Train a model by gradient descent with early stopping. With a budget in steps, the seed fixes the result."""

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
from torch.optim.adam import adam

from latentwatch.compute.programs import is_recording
from latentwatch.core.errors import BadInput, option

Progress = Callable[[float], None]  # It is called with the share of the work that is done.

# These were chosen by hand. The first two trade the time of training against its quality.
_PATIENCE = 6  # Training stops after this many checks without a better held-out loss.
_HELD_OUT_ROWS = 2000  # About this many rows are held out, but from a twentieth to a sixth of them all.
_CHUNK_CELLS = 1 << 18  # This many float32 values are 1 MiB, about the size of a core's cache.


class Diverged(BadInput):
    """The error for a loss that is no longer finite."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The settings of a model's training. The defaults were chosen by hand, for tables on a CPU."""

    steps: int
    batch: int = 256
    rate: float = 4e-3
    weight_decay: float = 1e-2
    check_every: int = 25
    checked_rows: int | None = None  # The most held-out rows that a check uses, if using all would be too slow.
    hopeless: float = math.inf  # Stop if two checks in a row find the loss this much above the untrained model's.
    plain: bool = False  # Train as Jiang et al. do: a constant rate, no clipping and no early stopping.


class _Adam:
    """The state for torch's functional Adam. Its optimiser classes import its compiler, which takes a second."""

    def __init__(self, parameters: list[Tensor], schedule: Schedule) -> None:
        self.parameters, self._schedule = parameters, schedule
        self._states = [
            (one, torch.zeros_like(one), torch.zeros_like(one), one.new_zeros(()).float()) for one in parameters
        ]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Move the parameters that have a gradient, and clear the gradients."""
        moved = (state for state in self._states if state[0].grad is not None)
        parameters, means, squares, steps = map(list, zip(*moved, strict=True))
        adam(
            parameters,
            [one.grad for one in parameters],
            means,
            squares,
            [],
            steps,
            fused=True,
            decoupled_weight_decay=not self._schedule.plain,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=self._schedule.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for one in parameters:
            one.grad = None


@dataclass(frozen=True)
class Trainer:
    """The source of randomness, the budget and the progress callback for training one model."""

    generator: torch.Generator
    progress: Progress = lambda done: None
    seconds: float | None = None  # If it is given, it replaces the budget in steps.
    schedule: Schedule | None = None  # If it is given, it replaces the model's own schedule.

    def run(self, model: Any, rows: Tensor, held_out: Tensor) -> None:
        """Train `model`, and leave it in its best state. It needs a `schedule`, and a `loss` for each row."""
        schedule, started = self.schedule or model.schedule, time.monotonic()
        optimiser, rate = _Adam(list(model.parameters()), schedule), schedule.rate
        held_out = held_out[:: -(-len(held_out) // (schedule.checked_rows or len(held_out)))]
        best_loss, best_state, best_step = mean_loss(model, held_out), deepcopy(model.state_dict()), 0
        limit, checks_above = best_loss + schedule.hopeless, 0
        for step in count(1):
            chosen = torch.randint(len(rows), (schedule.batch,), generator=self.generator).to(rows.device)
            with torch.enable_grad():
                model.loss(rows[chosen]).mean().backward()
            done = step / schedule.steps if self.seconds is None else (time.monotonic() - started) / self.seconds
            if not schedule.plain:
                torch.nn.utils.clip_grad_norm_(optimiser.parameters, 5.0, foreach=True)
            optimiser.step(rate)
            if not schedule.plain:
                rate = schedule.rate * (1 + math.cos(math.pi * done)) / 2
            if step % schedule.check_every and done < 1:
                continue
            self.progress(min(1.0, done))
            loss = mean_loss(model, held_out)
            if not math.isfinite(loss):
                raise Diverged(f"training diverged at step {step}; try " + option("flow", "whiten"))
            if loss < best_loss or schedule.plain:
                best_loss, best_state, best_step = loss, deepcopy(model.state_dict()), step
            checks_above = checks_above + 1 if loss > limit else 0
            if done >= 1 or checks_above == 2 or step - best_step >= _PATIENCE * schedule.check_every:
                break
        model.load_state_dict(best_state)

    @contextmanager
    def seeding(self) -> Iterator[None]:
        """Seed torch's global generator, which its initialisers use, and restore the generator afterwards."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(torch.randint(1 << 62, (), generator=self.generator)))
            yield


def hold_out(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Split rows into training and held-out rows. These are contiguous runs, since neighbours may be near copies."""
    run = torch.arange(len(rows), device=rows.device) * 40 // len(rows)
    aside = run % max(6, min(20, len(rows) // _HELD_OUT_ROWS)) == 0
    return rows[~aside], rows[aside]


def in_chunks(rows: Tensor) -> tuple[Tensor, ...]:
    """Split rows into chunks for which a network's hidden layers fit in the CPU's cache or the GPU's memory."""
    if is_recording():  # A program multiplies a few columns at a time anyway.
        return (rows,)
    most = max(256, (_CHUNK_CELLS if rows.is_cpu else 64 * _CHUNK_CELLS) // max(64, math.prod(rows.shape[1:])))
    return rows.tensor_split(max(1, -(-len(rows) // most)))  # Equal chunks: batch norm fails on a single row.


@torch.no_grad()
def mean_loss(model: Any, rows: Tensor) -> float:
    """Return the model's mean loss on the rows."""
    return float(torch.cat([model.loss(some) for some in in_chunks(rows)]).mean())
