"""Define the flows that have a closed form, and so need no gradient training."""

from typing import Self

import torch
from torch import Tensor

from latentwatch.compute.matmul import dense
from latentwatch.flows.base import Flow, Shape
from latentwatch.flows.training import Trainer, hold_out

# Wider rows are decomposed in float32, which takes half the time. Its error is below the ridge that so many need.
_MAX_DOUBLE_WIDTH = 2048


class Identity(Flow):
    """The flow that leaves its rows as they are."""

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows, and a log-determinant of zero."""
        return rows, rows.new_zeros(len(rows))

    def inverse(self, latents: Tensor) -> Tensor:
        """Return the latents unchanged."""
        return latents


class Whiten(Flow):
    """Symmetric (ZCA) whitening, which keeps each latent as close as possible to its own column."""

    mean: Tensor
    matrix: Tensor
    log_det: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("matrix", torch.eye(self.width))
        self.register_buffer("log_det", torch.zeros(()))

    @classmethod
    def of(cls, rows: Tensor) -> Self:
        """Return a whitening that is fitted to these rows."""
        whiten = cls(rows.shape[1])
        whiten.fit(*hold_out(rows), Trainer(torch.Generator()))
        return whiten

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latents of the rows, and the log-determinant for each row."""
        return dense(rows - self.mean, self.matrix.T), self.log_det.expand(len(rows))

    def inverse(self, latents: Tensor) -> Tensor:
        """Return the rows that have these latents."""
        return torch.linalg.solve(self.matrix, latents, left=False) + self.mean

    def fit(self, rows: Tensor, held_out: Tensor, trainer: Trainer) -> None:
        """Estimate the mean and the covariance, with the ridge that gives `held_out` the best likelihood.

        The ridge is needed because, with few rows, the smallest variances are underestimated.
        """
        self.mean = rows.mean(0)
        dtype = torch.float64 if self.width <= _MAX_DOUBLE_WIDTH else torch.float32
        centred = (rows - self.mean).T.to(dtype).contiguous()
        variances, axes = torch.linalg.eigh(dense(centred, centred) / len(rows))
        observed = dense((held_out - self.mean).to(dtype), axes.T).square().mean(0)
        ridges = torch.logspace(-5, 0, 21, dtype=torch.float64, device=rows.device)
        candidates = variances.clamp_min(0) + ridges[:, None] * variances.mean().clamp_min(1e-6)
        variances = candidates[(observed / candidates + candidates.log()).sum(1).argmin()]
        self.matrix = dense(axes * variances.rsqrt().to(dtype), axes).float()
        self.log_det = -0.5 * variances.log().sum().float()
