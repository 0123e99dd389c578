"""The two statistics as one would write them in torch. The bank's share is done beforehand, as ours is."""

import torch
from torch import Tensor


def god2ks(sorted_bank: Tensor, directions: Tensor, windows: Tensor) -> Tensor:
    (k, n), (count, m, _) = sorted_bank.shape, windows.shape
    projected = (directions @ windows.flatten(0, 1).T).view(k, count, m).sort().values.view(k, -1)
    below, upto = (
        torch.searchsorted(sorted_bank, projected, right=right).view(k, count, m) / n for right in (False, True)
    )
    steps = torch.arange(m, device=windows.device) / m
    return torch.maximum(steps + 1 / m - upto, below - steps).amax(2).mean(0)


def orthant_shares(points: Tensor, centres: Tensor) -> Tensor:
    """For points (sets or 1, n, d) around centres (sets or 1, c, d)."""
    codes = sum((points[:, None, :, j] >= centres[:, :, None, j]) * (1 << j) for j in range(points.shape[2]))
    counts = points.new_zeros((*codes.shape[:2], 1 << points.shape[2]))
    return counts.scatter_add_(2, codes, counts.new_ones(()).expand(codes.shape)) / points.shape[1]


def ddks(bank: Tensor, own_shares: Tensor, windows: Tensor) -> Tensor:
    d1 = (own_shares - orthant_shares(windows, bank)).abs().amax((1, 2))
    return d1.maximum((orthant_shares(bank, windows) - orthant_shares(windows, windows)).abs().amax((1, 2)))
