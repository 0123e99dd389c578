"""The inner loops. `portable` defines them in torch, for any device; `cpu` is their tuned twin in numba."""

from types import ModuleType

from torch import Tensor

from latentwatch.stats.kernels import cpu, portable


def kernels_for(tensor: Tensor) -> ModuleType:
    return cpu if tensor.device.type == "cpu" else portable
