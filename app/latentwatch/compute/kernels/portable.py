"""The definition of each inner loop, in batched torch. They compute in integers, so every device agrees."""

import hashlib
from functools import cache

import numpy as np
import torch
from torch import Tensor

_CHUNK_CELLS = 1 << 24

# As signed integers, which wrap around alike.
SPLITMIX_STEP = 0x9E3779B97F4A7C15 - (1 << 64)
SPLITMIX_ROUNDS = (30, 0xBF58476D1CE4E5B9 - (1 << 64)), (27, 0x94D049BB133111EB - (1 << 64))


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


@cache
def hash_multipliers(width: int, device: torch.device) -> Tensor:
    digest = hashlib.shake_128(b"latentwatch").digest(8 * width)
    return torch.from_numpy(np.frombuffer(digest, "<i8") | 1).to(device)


def hash_rows(words: Tensor) -> Tensor:
    """One int64 for each row of uint8 or int32, the same on every machine and in every release."""
    return (words * hash_multipliers(words.shape[1], words.device)).sum(1)


def uniform_noise(seeds: Tensor, count: int) -> Tensor:
    """(seeds, count), uniform on [0, 1), by SplitMix64: a function of the seed and the place, so it needs no state."""
    state = seeds[:, None] + torch.arange(1, count + 1, device=seeds.device) * SPLITMIX_STEP
    for shift, multiplier in SPLITMIX_ROUNDS:
        state = (state ^ (state >> shift & (1 << 64 - shift) - 1)) * multiplier
    return (state >> 40 & 0xFFFFFF).float() / (1 << 24)


def most_repeated(keys: Tensor) -> Tensor:
    """How often the most frequent key occurs, along the last axis. NaN equals nothing."""
    ordered, position = keys.sort().values, torch.arange(keys.shape[-1], device=keys.device)
    return (position - (position * (ordered != ordered.roll(1, -1))).cummax(-1).values).amax(-1) + 1
