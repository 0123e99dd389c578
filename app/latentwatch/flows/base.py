"""The contract of a flow."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from latentwatch.flows.training import Schedule, Trainer

Shape = int | tuple[int, ...]  # a number of columns, or a grid: (height, width, channels), with height 1 for a signal


_STRETCHES = 16


class Flow(nn.Module):
    """Maps flat rows. Its layers depend on `shape` alone, so that its state dict is all there is to store."""

    schedule: ClassVar[Schedule | None] = None  # None for a closed form

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.grid = as_grid(shape)
        self.width = math.prod(self.grid)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Latents (n, width) and log |det| (n,)."""
        raise NotImplementedError

    def inverse(self, latents: Tensor) -> Tensor:
        raise NotImplementedError

    def fit(self, rows: Tensor, held_out: Tensor, trainer: Trainer) -> None:
        """Fit to `rows`, using `held_out` only to decide when to stop."""

    def groups(self) -> Tensor:
        """(width,): numbers the latents in groups that play one role. Here, mere stretches."""
        return torch.arange(self.width) * min(_STRETCHES, self.width) // self.width

    def loss(self, rows: Tensor) -> Tensor:
        return negative_log_likelihood(*self(rows))


def as_grid(shape: Shape) -> tuple[int, ...]:
    return (1, 1, shape) if isinstance(shape, int) else (*shape, 1)[:3]


def negative_log_likelihood(latents: Tensor, log_det: Tensor) -> Tensor:
    """Of each row."""
    return 0.5 * (latents.square().sum(1) + latents.shape[1] * math.log(2 * math.pi)) - log_det
