"""Matrix products. On AMD processors oneDNN's are twice as fast as those of MKL, which torch would use."""

import torch
from torch import Tensor

_LEAST_WORK = 1 << 22  # multiplications; a smaller product does not pay for the call
_LEAST_WIDTH = 16  # narrower rows cost as much, since the time goes on writing the result
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def dense(rows: Tensor, weight: Tensor, bias: Tensor | None = None, *, relu: bool = False) -> Tensor:
    """rows @ weight.T + bias, for matrices."""
    work = rows.shape[0] * max(rows.shape[1], _LEAST_WIDTH) * weight.shape[0]
    worthwhile = _HAS_ONEDNN and rows.is_cpu and work >= _LEAST_WORK
    if worthwhile and rows.dtype == torch.float32 and not torch.is_grad_enabled():
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "relu" if relu else "none", [], "")
    product = torch.nn.functional.linear(rows, weight, bias)
    return product.relu_() if relu else product
