"""A flow that the user trained. Only its latents for a few rows are stored, to know it again."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from latentwatch.core.errors import BadInput, BadReference
from latentwatch.flows.base import Flow

_PROBES = 8


class CustomFlow(Flow):
    """`function` maps float32 rows, in their own units and shape, to latents or to (latents, log |det|)."""

    probes: Tensor
    answers: Tensor

    def __init__(self, function: Callable[[Tensor], Any], probes: Tensor) -> None:
        with torch.no_grad():
            answers, _ = _call(function, probes[:_PROBES])
        super().__init__(answers.shape[1])
        self._function = (function,)  # in a tuple, or torch would adopt a module's weights
        self.register_buffer("probes", probes[:_PROBES].clone())
        self.register_buffer("answers", answers)
        if not answers.isfinite().all():
            raise BadInput("your flow gives latents that are not finite")
        if not self._answers_as(answers):
            raise BadInput("your flow gives other latents each time; call its .eval() first")

    @classmethod
    def restore(cls, function: Callable[[Tensor], Any] | None, state: dict[str, Tensor]) -> Self:
        if function is None:
            raise BadReference(
                "this reference was fitted with a flow of your own, which only Python can supply: "
                "latentwatch.load(folder, flow=...). To serve it, fit on the flow's latents instead"
            )
        flow = cls(function, state["probes"])
        if not flow._answers_as(state["answers"]):
            raise BadReference("this is not the flow that the reference was fitted with: its latents differ")
        return flow

    @torch.no_grad()
    def _answers_as(self, expected: Tensor) -> bool:
        latents, _ = self(self.probes)
        return latents.shape == expected.shape and latents.allclose(expected, rtol=1e-2, atol=1e-2)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return _call(self._function[0], rows)


def _call(function: Callable[[Tensor], Any], rows: Tensor) -> tuple[Tensor, Tensor]:
    weight = next(function.parameters(), rows) if isinstance(function, torch.nn.Module) else rows
    result = function(rows.to(weight))
    latents, log_det = result if isinstance(result, tuple) and len(result) == 2 else (result, rows.new_zeros(len(rows)))
    if not all(isinstance(part, Tensor) and part.shape[:1] == rows.shape[:1] for part in (latents, log_det)):
        raise BadInput("your flow must return a tensor with latents for each row, or that and each row's log |det|")
    return latents.detach().reshape(len(rows), -1).to(rows), log_det.detach().reshape(len(rows), -1).sum(1).to(rows)
