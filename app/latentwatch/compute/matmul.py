"""Multiply matrices with oneDNN where possible. On AMD processors it is twice as fast as MKL, which torch uses."""

from functools import cache

import torch
from torch import Tensor

from latentwatch.compute.programs import is_recording

# Both were chosen by hand.
_MIN_MULTIPLICATIONS = 1 << 22  # A smaller product gains less than the call costs.
_MIN_WIDTH = 16  # Narrower rows cost as much as rows of this width, because writing the result takes the time.


def dense(rows: Tensor, weight: Tensor, bias: Tensor | None = None, *, relu: bool = False) -> Tensor:
    """Return `rows @ weight.T + bias` for two matrices, followed by a ReLU if `relu` is set."""
    is_large = rows.shape[0] * max(rows.shape[1], _MIN_WIDTH) * weight.shape[0] >= _MIN_MULTIPLICATIONS
    is_plain = not torch.is_grad_enabled() and not is_recording()
    if is_large and is_plain and rows.is_cpu and rows.dtype == torch.float32 and _onednn_works():
        return _by_onednn(rows, weight, bias, relu)
    return _by_torch(rows, weight, bias, relu)


def _by_onednn(rows: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "relu" if relu else "none", [], "")


def _by_torch(rows: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    product = torch.nn.functional.linear(rows, weight, bias)
    return product.relu_() if relu else product


@cache
def _onednn_works() -> bool:
    """Tell whether the oneDNN operator gives torch's results. It is private, so any release may change or remove it."""
    rows = torch.arange(-3, 3, dtype=torch.float32, device="cpu").view(3, 2)  # Small integers multiply exactly.
    cases = (rows, rows, None, False), (rows, rows, rows.sum(1), True)
    try:
        return all(torch.equal(_by_onednn(*case), _by_torch(*case)) for case in cases)
    except (AttributeError, RuntimeError, TypeError):
        return False
