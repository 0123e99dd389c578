"""Define the interface of a flow."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from latentwatch.flows.training import Schedule, Trainer

Shape = int | tuple[int, ...]  # A number of columns, or (height, width, channels). A signal has height 1.

_GROUPS = 16  # Chosen by hand. More groups locate a change better, but each one's mean is noisier.


class Flow(nn.Module):
    """An invertible map of flat rows. Its layers depend only on `shape`, so its state dict is all that is stored."""

    schedule: ClassVar[Schedule | None] = None  # It is None if the flow has a closed form.

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.grid = as_grid(shape)
        self.width = math.prod(self.grid)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latents, with shape (rows, width), and log |det| of the Jacobian, with shape (rows,)."""
        raise NotImplementedError

    def inverse(self, latents: Tensor) -> Tensor:
        """Return the rows that have these latents."""
        raise NotImplementedError

    def fit(self, rows: Tensor, held_out: Tensor, trainer: Trainer) -> None:
        """Fit the flow to `rows`. `held_out` is used only to decide when to stop, or how much to regularise."""

    def groups(self) -> Tensor:
        """Return a group number for each latent. By default, a group is a run of neighbouring latents."""
        return torch.arange(self.width) * min(_GROUPS, self.width) // self.width

    def loss(self, rows: Tensor) -> Tensor:
        """Return each row's negative log-likelihood."""
        return negative_log_likelihood(*self(rows))


def as_grid(shape: Shape) -> tuple[int, ...]:
    """Return a shape as (height, width, channels). A table is one position with a channel for each column."""
    return (1, 1, shape) if isinstance(shape, int) else (*shape, 1)[:3]


def negative_log_likelihood(latents: Tensor, log_det: Tensor) -> Tensor:
    """Return each row's negative log-likelihood, given that latents follow a standard normal distribution."""
    return 0.5 * (latents.square().sum(1) + latents.shape[1] * math.log(2 * math.pi)) - log_det
