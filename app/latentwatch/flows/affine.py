"""Flows with a closed form."""

from typing import Self

import torch
from torch import Tensor

from latentwatch.compute.matmul import dense
from latentwatch.flows.base import Flow, Shape
from latentwatch.flows.training import Trainer, hold_out


class Identity(Flow):
    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return rows, rows.new_zeros(len(rows))

    def inverse(self, latents: Tensor) -> Tensor:
        return latents


class Whiten(Flow):
    """Symmetric (ZCA) whitening, which keeps each latent as close as it can to its own column."""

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
        whiten = cls(rows.shape[1])
        whiten.fit(*hold_out(rows), Trainer(torch.Generator()))
        return whiten

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return dense(rows - self.mean, self.matrix.T), self.log_det.expand(len(rows))

    def inverse(self, latents: Tensor) -> Tensor:
        return torch.linalg.solve(self.matrix, latents, left=False) + self.mean

    def fit(self, rows: Tensor, held_out: Tensor, trainer: Trainer) -> None:
        self.mean = rows.mean(0)
        centred = (rows - self.mean).double()
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(rows))
        # With few rows the smallest variances come out too small; held-out likelihood picks the ridge.
        observed = ((held_out - self.mean).double() @ axes).square().mean(0)
        ridges = torch.logspace(-5, 0, 21, dtype=torch.float64, device=rows.device)
        candidates = variances.clamp_min(0) + ridges[:, None] * variances.mean().clamp_min(1e-6)
        variances = candidates[(observed / candidates + candidates.log()).sum(1).argmin()]
        self.matrix = ((axes * variances.rsqrt()) @ axes.T).float()
        self.log_det = -0.5 * variances.log().sum().float()
