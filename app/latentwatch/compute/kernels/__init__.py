"""Provide the inner loops of scoring.

`portable` defines them in torch, for any device. `cpu` (numba) and `gpu` (Triton) give the same results faster.
"""

import logging
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from latentwatch.compute.kernels import cpu, portable

log = logging.getLogger(__name__)


def kernels_for(tensor: Tensor) -> ModuleType:
    """Return the module of kernels that is fastest on this tensor's device."""
    return cpu if tensor.is_cpu else _for_gpu(tensor.device) if tensor.is_cuda else portable


@cache
def _for_gpu(device: torch.device) -> ModuleType:
    """Return the Triton kernels if they work here, which takes a recent GPU and a C compiler, or else `portable`."""
    bank, window = torch.randint(50, (2, 3, 300), generator=torch.Generator().manual_seed(0)).float().to(device)
    try:
        gpu = import_module(f"{__name__}.gpu")
        if all(map(torch.equal, exercise(gpu, bank, window), exercise(portable, bank, window))):
            return gpu
        reason = "they give wrong results"
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
    log.warning("The Triton kernels do not work on %s (%s), so scoring is slower.", device, reason)
    return portable


def exercise(kernels: ModuleType, bank: Tensor, window: Tensor) -> list[Tensor]:
    """Run every kernel on two samples of shape (columns, rows), and return the results for a comparison."""
    n, m = bank.shape[1], window.shape[1]
    ranks = kernels.Ranker(bank.sort().values)(window)
    counts = [kernels.orthant_counts(rows.T[None], window.T[None]) for rows in (bank, window)]
    hashes = kernels.hash_rows(window.T.view(torch.int32))
    others = hashes, kernels.uniform_noise(hashes[:3], 37), kernels.most_repeated(window)
    return [*ranks, kernels.ks_gaps(*ranks, n), *counts, kernels.orthant_gaps(*counts, n, m), *others]
