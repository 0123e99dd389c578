"""The inner loops. `portable` defines them in torch, for any device; `cpu` (numba) and `gpu` (Triton) are its twins."""

import logging
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from latentwatch.compute.kernels import cpu, portable

log = logging.getLogger(__name__)


def kernels_for(tensor: Tensor) -> ModuleType:
    return cpu if tensor.is_cpu else _for_gpu(tensor.device) if tensor.is_cuda else portable


@cache
def _for_gpu(device: torch.device) -> ModuleType:
    """Triton needs a recent card and a C compiler, so its kernels must first show that they work here."""
    bank, window = torch.randint(50, (2, 3, 300), generator=torch.Generator().manual_seed(0)).float().to(device)
    try:
        gpu = import_module(f"{__name__}.gpu")
        if all(map(torch.equal, exercise(gpu, bank, window), exercise(portable, bank, window))):
            return gpu
        reason = "they give other results"
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
    log.warning("scoring on %s without the Triton kernels, which is slower (%s)", device, reason)
    return portable


def exercise(kernels: ModuleType, bank: Tensor, window: Tensor) -> list[Tensor]:
    """What the loops make of two samples of shape (columns, rows)."""
    n, m = bank.shape[1], window.shape[1]
    ranks = kernels.Ranker(bank.sort().values)(window)
    counts = [kernels.orthant_counts(rows.T[None], window.T[None]) for rows in (bank, window)]
    hashes = kernels.hash_rows(window.T.view(torch.int32))
    others = hashes, kernels.uniform_noise(hashes[:3], 37), kernels.most_repeated(window)
    return [*ranks, kernels.ks_gaps(*ranks, n), *counts, kernels.orthant_gaps(*counts, n, m), *others]
