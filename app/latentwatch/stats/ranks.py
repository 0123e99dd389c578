"""Sort a bank of values once, so that each later sample costs only look-ups."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.drawn_rows import DrawnRows
from latentwatch.compute.kernels import cpu, kernels_for


def sort_last(values: Tensor) -> Tensor:
    """Sort along the last axis. On a CPU this uses NumPy, whose vectorised sort is many times faster than torch's."""
    return torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else values.sort().values


class SortedBank:
    """Rank values among several series of n finite values each, which are given with shape (series, n)."""

    def __init__(self, values: Tensor) -> None:
        self.size = values.shape[1]
        self._kernels = kernels_for(values)
        self._ranker = self._kernels.Ranker(sort_last(values.contiguous()))

    def rank(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """For values of shape (series, count), return how many of the bank's are below each, and how many not above."""
        return self._ranker(values)

    def count_below(self, values: Tensor) -> Tensor:
        """Return how many of the bank's values are below each of `values`, which have shape (series, ...)."""
        return self.rank(values.flatten(1))[0].view(values.shape)

    def ks(self, below: Tensor, upto: Tensor) -> Tensor:
        """Return the exact two-sample KS distance of each sample, from its ranks along the last axis."""
        kernels: Any = DrawnRows if isinstance(below, DrawnRows) else self._kernels
        gaps: Tensor = kernels.ks_gaps(below, upto, self.size)
        return gaps.double() / (self.size * below.shape[-1])

    def ks_of_values(self, values: Tensor) -> Tensor:
        """Return the same from the values themselves, with shape (series, samples, m). A CPU ranks few of them."""
        if isinstance(values, DrawnRows):
            return self.ks(*(DrawnRows(ranks, values.draws) for ranks in self.rank(values.features)))
        if isinstance(self._ranker, cpu.Ranker):
            return self._ranker.ks_gaps(values).double() / (self.size * values.shape[-1])
        return self.ks(*(ranks.view(values.shape) for ranks in self.rank(values.flatten(1))))
