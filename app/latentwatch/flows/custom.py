"""Wrap a flow that the user trained. Only its latents for a few rows are stored, to recognise it on loading."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from latentwatch.core.errors import BadInput, BadReference
from latentwatch.flows.base import Flow

_PROBES = 8  # The rows whose latents are stored. Chosen by hand: a few are enough to tell two flows apart.


class CustomFlow(Flow):
    """A user's function from float32 rows, in their own units and shape, to latents or to (latents, log |det|)."""

    probes: Tensor
    answers: Tensor

    def __init__(self, function: Callable[[Tensor], Any], probes: Tensor) -> None:
        with torch.no_grad():
            answers, _ = _call(function, probes[:_PROBES])
        super().__init__(answers.shape[1])
        self._function = (function,)  # The tuple stops torch from adding a module's weights to our state dict.
        self.register_buffer("probes", probes[:_PROBES].clone())
        self.register_buffer("answers", answers)
        if not answers.isfinite().all():
            raise BadInput("your flow gives latents that are not finite")
        if not self._reproduces(answers):
            raise BadInput("your flow gives different latents on each call; call its .eval() first")

    @classmethod
    def restore(cls, function: Callable[[Tensor], Any] | None, state: dict[str, Tensor]) -> Self:
        """Wrap `function` again, after checking that it gives the latents that were stored."""
        if function is None:
            raise BadReference(
                "this reference was fitted with a flow of your own, which only Python can supply: "
                "latentwatch.load(folder, flow=...). To serve it, fit on the flow's latents instead"
            )
        flow = cls(function, state["probes"])
        if not flow._reproduces(state["answers"]):
            raise BadReference("this is not the flow that the reference was fitted with: its latents differ")
        return flow

    @torch.no_grad()
    def _reproduces(self, expected: Tensor) -> bool:
        """Tell whether the latents of the probe rows are close to `expected`."""
        latents, _ = self(self.probes)
        return latents.shape == expected.shape and latents.allclose(expected, rtol=1e-2, atol=1e-2)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latents of the rows, and the log-determinant for each row."""
        return _call(self._function[0], rows)


def _call(function: Callable[[Tensor], Any], rows: Tensor) -> tuple[Tensor, Tensor]:
    """Call the user's function, and return flat latents and a log-determinant for each row."""
    weight = next(function.parameters(), rows) if isinstance(function, torch.nn.Module) else rows
    result = function(rows.to(weight))
    latents, log_det = result if isinstance(result, tuple) and len(result) == 2 else (result, rows.new_zeros(len(rows)))
    if not all(isinstance(one, Tensor) and one.shape[:1] == rows.shape[:1] for one in (latents, log_det)):
        raise BadInput("your flow must return a tensor with latents for each row, or a tuple of (latents, log |det|)")
    return latents.detach().reshape(len(rows), -1).to(rows), log_det.detach().reshape(len(rows), -1).sum(1).to(rows)
