"""The contract of a flow."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

Progress = Callable[[float], None]  # called with the share of the work that is done


class Flow(nn.Module):
    """Its shape depends on `width` alone, so that its state dict is all there is to store."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Latents (n, width) and log |det| (n,)."""
        raise NotImplementedError

    def inverse(self, latents: Tensor) -> Tensor:
        raise NotImplementedError

    def learn(self, rows: Tensor, held_out: Tensor, generator: torch.Generator, progress: Progress) -> None:
        """Fit to `rows`, using `held_out` only to decide when to stop."""

    def loss(self, rows: Tensor) -> Tensor:
        """The negative log-likelihood of each row."""
        latents, log_det = self(rows)
        return 0.5 * (latents.square().sum(1) + self.width * math.log(2 * math.pi)) - log_det
