"""Define the flows that whiten and then apply couplings: RealNVP (Dinh et al., 2016) and splines (Durkan et al., 2019).

The couplings are zuko's. `_transform` and `RealNVP.fit` rely on how zuko builds them, so pyproject.toml bounds its
version, and a test compares the results with those of zuko's public interface.
"""

from itertools import islice
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from zuko.flows import GeneralCouplingTransform
from zuko.transforms import MonotonicRQSTransform
from zuko.utils import unpack

from latentwatch.compute.matmul import dense
from latentwatch.flows.affine import Identity, Whiten
from latentwatch.flows.base import Flow, Shape
from latentwatch.flows.training import Schedule, Trainer

# These sizes and the number of steps were chosen by hand. Larger ones fit better, but train and score more slowly.
_COUPLINGS = 4
_HIDDEN = (64, 64)
_BINS = 8


class RealNVP(Flow):
    """Whitening followed by affine couplings."""

    schedule = Schedule(steps=1200, hopeless=1.0)
    _coupling: ClassVar[dict[str, Any]] = {}

    orders: Tensor  # For each coupling: the columns that it is given, and then those that it changes.
    inverse_orders: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        width = self.width
        self.whiten = Whiten(width)
        position = torch.arange(width)
        # The columns are halved in two ways, so that more pairs are on opposite sides of some mask.
        halves = position % 2 == 0, position < width // 2
        masks = [halves[layer // 2 % 2] ^ bool(layer % 2) for layer in range(_COUPLINGS if width > 1 else 1)]
        self._given = [int(mask.sum()) for mask in masks]
        self.register_buffer("orders", (~torch.stack(masks)).argsort(stable=True), persistent=False)
        self.register_buffer("inverse_orders", self.orders.argsort(), persistent=False)
        with torch.random.fork_rng(devices=[]):  # Leave the caller's generator as it was.
            self.couplings: Any = nn.ModuleList(
                GeneralCouplingTransform(width, mask=mask, hidden_features=_HIDDEN, **self._coupling) for mask in masks
            )

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latents of the rows, and the log-determinant for each row."""
        latents, log_det = self.whiten(rows)
        layers = zip(self.couplings, self.orders, self.inverse_orders, self._given, strict=True)
        for coupling, order, inverse_order, given in layers:
            if self.width == 1:
                latents, step = coupling().call_and_ladj(latents)
            else:
                fixed, moved = latents.index_select(1, order[:given]), latents.index_select(1, order[given:])
                moved, step = _transform(coupling, fixed).call_and_ladj(moved)
                step = step.sum(1)
                latents = torch.cat([fixed, moved], 1).index_select(1, inverse_order)
            log_det = log_det + step
        return latents, log_det

    def inverse(self, latents: Tensor) -> Tensor:
        """Return the rows that have these latents."""
        for coupling in reversed(self.couplings):
            latents = coupling().inv(latents)
        return self.whiten.inverse(latents)

    def fit(self, rows: Tensor, held_out: Tensor, trainer: Trainer, whiten: Whiten | None = None) -> None:
        """Fit the whitening unless it is given, start each coupling as the identity, and train the couplings."""
        if whiten is None:
            (whiten := self.whiten).fit(rows, held_out, trainer)
        for coupling in self.couplings:
            # The last layer starts at zero, so that training starts from plain whitening and can only improve on it.
            parameters = list(coupling.parameters())
            for parameter in parameters:
                parameter.data.zero_()
            for weight in parameters[::2] if self.width > 1 else []:
                spread = 0.0 if weight is parameters[-2] else weight.shape[1] ** -0.5
                weight.data.copy_(spread * torch.randn(weight.shape, generator=trainer.generator))
        # The rows are whitened once, and not in each step.
        self.add_module("whiten", Identity(self.width))
        try:
            trainer.run(self, whiten(rows)[0], whiten(held_out)[0])
        finally:
            self.whiten = whiten


def _transform(coupling: Any, given: Tensor) -> Any:
    """Return the transform that a zuko coupling applies, given the columns that it does not change.

    zuko's own forward pass indexes with a mask, which makes a GPU wait, and it does not use our faster `dense`.
    """
    *hidden, last = islice(coupling.hyper, 0, None, 2)  # A ReLU lies between each two.
    for layer in hidden:
        given = dense(given, layer.weight, layer.bias, relu=True)
    parameters = dense(given, last.weight, last.bias).unflatten(1, (-1, coupling.total))
    return coupling.univariate(*unpack(parameters, coupling.shapes))


class Spline(RealNVP):
    """Whitening followed by rational-quadratic splines. They act on [-5, 5], and are the identity outside it."""

    _coupling: ClassVar[dict[str, Any]] = {
        "univariate": MonotonicRQSTransform,
        "shapes": [(_BINS,), (_BINS,), (_BINS - 1,)],
    }
