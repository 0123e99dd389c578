"""A bank that is sorted once, so that each later sample costs only look-ups."""

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.kernels import kernels_for


def sort_last(values: Tensor) -> Tensor:
    """NumPy's vectorised sort is many times faster than torch's on a CPU."""
    return torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else values.sort().values


class SortedBank:
    """Several series of n finite values each, given with shape (series, n)."""

    def __init__(self, values: Tensor) -> None:
        self.size = values.shape[1]
        self._kernels = kernels_for(values)
        self._ranker = self._kernels.Ranker(sort_last(values.contiguous()))

    def rank(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """For values (series, count): how many of the bank are below each, and how many are not above."""
        return self._ranker(values)

    def count_below(self, values: Tensor) -> Tensor:
        """For values of shape (series, ...)."""
        return self.rank(values.flatten(1))[0].view(values.shape)

    def ks(self, below: Tensor, upto: Tensor) -> Tensor:
        """The exact two-sample KS distance of each sample whose ranks lie along the last axis."""
        return self._kernels.ks_gaps(below, upto, self.size).double() / (self.size * below.shape[-1])
