"""Whitening, then couplings: affine ones (RealNVP; Dinh et al., 2016) or splines (Durkan et al., 2019)."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from zuko.flows import GeneralCouplingTransform
from zuko.transforms import MonotonicRQSTransform
from zuko.utils import unpack

from latentwatch.compute.matmul import dense
from latentwatch.flows.affine import Whiten
from latentwatch.flows.base import Flow, Shape
from latentwatch.flows.training import Schedule, Trainer

_COUPLINGS = 4
_HIDDEN = (64, 64)
_BINS = 8


class RealNVP(Flow):
    schedule = Schedule(steps=1200)
    _coupling: ClassVar[dict[str, Any]] = {}

    orders: Tensor  # for each coupling, the columns that it is given, and then those that it moves
    backs: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        width = self.width
        self.whiten = Whiten(width)
        position = torch.arange(width)
        # Two ways to halve the columns, so that more pairs meet across a mask. One column has no halves.
        halves = position % 2 == 0, position < width // 2
        masks = [halves[layer // 2 % 2] ^ bool(layer % 2) for layer in range(_COUPLINGS if width > 1 else 1)]
        self._given = [int(mask.sum()) for mask in masks]
        self.register_buffer("orders", (~torch.stack(masks)).argsort(stable=True), persistent=False)
        self.register_buffer("backs", self.orders.argsort(), persistent=False)
        with torch.random.fork_rng(devices=[]):  # leave the caller's generator as it was
            self.couplings: Any = nn.ModuleList(
                GeneralCouplingTransform(width, mask=mask, hidden_features=_HIDDEN, **self._coupling) for mask in masks
            )

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        latents, log_det = self.whiten(rows)
        for coupling, order, back, given in zip(self.couplings, self.orders, self.backs, self._given, strict=True):
            if self.width == 1:
                latents, step = coupling().call_and_ladj(latents)
            else:
                kept, moved = latents.index_select(1, order[:given]), latents.index_select(1, order[given:])
                moved, step = _transform(coupling, kept).call_and_ladj(moved)
                step = step.sum(1)
                latents = torch.cat([kept, moved], 1).index_select(1, back)
            log_det = log_det + step
        return latents, log_det

    def inverse(self, latents: Tensor) -> Tensor:
        for coupling in reversed(self.couplings):
            latents = coupling().inv(latents)
        return self.whiten.inverse(latents)

    def fit(self, rows: Tensor, held_out: Tensor, trainer: Trainer) -> None:
        self.whiten.fit(rows, held_out, trainer)
        for coupling in self.couplings:
            # The last layer starts at zero: training begins from whitening, and keeps only what beats it.
            parameters = list(coupling.parameters())
            for parameter in parameters:
                parameter.data.zero_()
            for weight in parameters[::2] if self.width > 1 else []:
                spread = 0.0 if weight is parameters[-2] else weight.shape[1] ** -0.5
                weight.data.copy_(spread * torch.randn(weight.shape, generator=trainer.generator))
        trainer.run(self, rows, held_out)


def _transform(coupling: Any, given: Tensor) -> Any:
    """zuko's coupling, without its look-up of the mask, which makes a GPU wait, and with our products."""
    *hidden, last = (layer for layer in coupling.hyper if hasattr(layer, "weight"))
    for layer in hidden:
        given = dense(given, layer.weight, layer.bias, relu=True)
    parameters = dense(given, last.weight, last.bias).unflatten(1, (-1, coupling.total))
    return coupling.univariate(*unpack(parameters, coupling.shapes))


class Spline(RealNVP):
    """Rational-quadratic splines. They act on [-5, 5], room enough after whitening, and are the identity beyond."""

    _coupling: ClassVar[dict[str, Any]] = {
        "univariate": MonotonicRQSTransform,
        "shapes": [(_BINS,), (_BINS,), (_BINS - 1,)],
    }
