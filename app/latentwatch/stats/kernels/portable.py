"""The definition of each inner loop, in batched torch. All results are integers, so every device agrees."""

import torch
from torch import Tensor

_CHUNK_CELLS = 1 << 24


class Ranker:
    """Ranks values among the rows of `ordered`, shape (series, n), each sorted ascending."""

    def __init__(self, ordered: Tensor) -> None:
        self._ordered = ordered.contiguous()

    def __call__(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """For values of shape (series, count): how many bank values are below, and how many not above."""
        values = values.contiguous()
        return (
            torch.searchsorted(self._ordered, values, out_int32=True),
            torch.searchsorted(self._ordered, values, out_int32=True, right=True),
        )


def ks_gaps(below: Tensor, upto: Tensor, n: int) -> Tensor:
    """n·m times the KS distance, from ranks of shape (..., m) in a bank of n."""
    m = below.shape[-1]
    steps = torch.arange(m, device=below.device) * n
    ahead = steps + n - upto.sort().values.long() * m
    behind = below.sort().values.long() * m - steps
    return torch.maximum(ahead, behind).amax(-1)


def orthant_codes(points: Tensor, centres: Tensor) -> Tensor:
    """(..., c, n): the orthant of each point around each centre. Bit j is point_j >= centre_j."""
    codes = torch.zeros((), dtype=torch.int64, device=points.device)
    for j in range(points.shape[-1]):
        codes = codes.add(points[..., None, :, j] >= centres[..., :, None, j], alpha=1 << j)
    return codes


def orthant_counts(points: Tensor, centres: Tensor) -> Tensor:
    """(sets, c, 2^d) counts, for points (sets, n, d) around centres (sets or 1, c, d)."""
    sets, n, d = points.shape
    counts = torch.zeros((sets, centres.shape[1], 1 << d), dtype=torch.int32, device=points.device)
    step = max(1, _CHUNK_CELLS // (sets * n))
    for start in range(0, centres.shape[1], step):
        codes = orthant_codes(points, centres[:, start : start + step])
        counts[:, start : start + step].scatter_add_(2, codes, counts.new_ones(()).expand(codes.shape))
    return counts


def orthant_gaps(first: Tensor, second: Tensor, n: int, m: int) -> Tensor:
    """(sets, c): the largest |A·m − B·n| over orthants, for counts (sets or 1, c, 2^d) and (sets, c, 2^d)."""
    return (first.long() * m - second.long() * n).abs().amax(-1)
