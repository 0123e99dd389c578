"""RealNVP (Dinh et al., 2016): whitening, then affine couplings."""

from typing import Any

import torch
from torch import Tensor, nn
from zuko.flows import GeneralCouplingTransform

from latentwatch.flows.affine import Whiten
from latentwatch.flows.base import Flow, Progress
from latentwatch.flows.training import maximise_likelihood

_COUPLINGS = 4
_STEPS = 1200
_HIDDEN = (64, 64)


class RealNVP(Flow):
    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.whiten = Whiten(width)
        position = torch.arange(width)
        # Two ways to halve the columns, so that more pairs meet across a mask. One column has no halves.
        halves = position % 2 == 0, position < width // 2
        masks = [halves[layer // 2 % 2] ^ bool(layer % 2) for layer in range(_COUPLINGS if width > 1 else 0)]
        with torch.random.fork_rng(devices=[]):  # leave the caller's generator as it was
            self.couplings = nn.ModuleList(
                GeneralCouplingTransform(width, mask=mask, hidden_features=_HIDDEN) for mask in masks
            )

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        latents, log_det = self.whiten(rows)
        for coupling in self.couplings:
            latents, step = coupling().call_and_ladj(latents)
            log_det = log_det + step
        return latents, log_det

    def inverse(self, latents: Tensor) -> Tensor:
        for coupling in reversed(self.couplings):
            latents = coupling().inv(latents)
        return self.whiten.inverse(latents)

    def learn(self, rows: Tensor, held_out: Tensor, generator: torch.Generator, progress: Progress) -> None:
        self.whiten.learn(rows, held_out, generator, progress)
        for coupling in self.couplings:
            layers: list[Any] = [layer for layer in coupling.modules() if list(layer.parameters(recurse=False))]
            for layer in layers:
                # The last layer starts at zero: training begins from whitening, and keeps only what beats it.
                spread = 0.0 if layer is layers[-1] else layer.weight.shape[1] ** -0.5
                layer.weight.data.copy_(spread * torch.randn(layer.weight.shape, generator=generator))
                layer.bias.data.zero_()
        if len(self.couplings):
            maximise_likelihood(self, rows, held_out, generator, progress, steps=_STEPS)
