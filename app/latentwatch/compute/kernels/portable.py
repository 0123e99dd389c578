"""Define each inner loop in batched torch. The loops compute in integers, so all devices agree exactly."""

import hashlib
from functools import cache

import numpy as np
import torch
from torch import Tensor

_CHUNK_CELLS = 1 << 24  # Chosen by hand. It limits the orthant codes in memory to 128 MiB.

# These are the constants of SplitMix64 (Steele, Lea and Flood, 2014), written as signed integers.
SPLITMIX_STEP = 0x9E3779B97F4A7C15 - (1 << 64)
SPLITMIX_ROUNDS = (30, 0xBF58476D1CE4E5B9 - (1 << 64)), (27, 0x94D049BB133111EB - (1 << 64))


class Ranker:
    """A bank of shape (series, n), with each series sorted in ascending order, in which values are ranked."""

    def __init__(self, ordered: Tensor) -> None:
        self._ordered = ordered.contiguous()

    def __call__(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """For values of shape (series, count), return how many bank values are below each, and how many not above."""
        values = values.contiguous()
        return (
            torch.searchsorted(self._ordered, values, out_int32=True),
            torch.searchsorted(self._ordered, values, out_int32=True, right=True),
        )


def ks_gaps(below: Tensor, upto: Tensor, n: int) -> Tensor:
    """Return n·m times the Kolmogorov-Smirnov distance, from ranks of shape (..., m) in a bank of n values."""
    m = below.shape[-1]
    steps = torch.arange(m, device=below.device) * n
    ahead = steps + n - upto.sort().values.long() * m
    behind = below.sort().values.long() * m - steps
    return torch.maximum(ahead, behind).amax(-1)


def orthant_codes(points: Tensor, centres: Tensor) -> Tensor:
    """Return the orthant of each of n points around each of c centres, as (..., c, n). Bit j is point_j >= centre_j."""
    codes = torch.zeros((), dtype=torch.int64, device=points.device)
    for j in range(points.shape[-1]):
        codes = codes.add(points[..., None, :, j] >= centres[..., :, None, j], alpha=1 << j)
    return codes


def orthant_counts(points: Tensor, centres: Tensor) -> Tensor:
    """Count points (sets, n, d) in each orthant around centres (sets or 1, c, d). The shape is (sets, c, 2^d)."""
    sets, n, d = points.shape
    counts = torch.zeros((sets, centres.shape[1], 1 << d), dtype=torch.int32, device=points.device)
    step = max(1, _CHUNK_CELLS // (sets * n))
    for start in range(0, centres.shape[1], step):
        codes = orthant_codes(points, centres[:, start : start + step])
        counts[:, start : start + step].scatter_add_(2, codes, counts.new_ones(()).expand(codes.shape))
    return counts


def orthant_gaps(first: Tensor, second: Tensor, n: int, m: int) -> Tensor:
    """Return the largest |A·m − B·n| over orthants, as (sets, c), for counts (sets or 1, c, 2^d) and (sets, c, 2^d)."""
    return (first.long() * m - second.long() * n).abs().amax(-1)


@cache
def hash_multipliers(width: int, device: torch.device) -> Tensor:
    """Return the fixed odd multipliers that hash a row of this width."""
    digest = hashlib.shake_128(b"latentwatch").digest(8 * width)
    return torch.from_numpy(np.frombuffer(digest, "<i8") | 1).to(device)


def hash_rows(words: Tensor) -> Tensor:
    """Return an int64 hash of each row of uint8 or int32. It is the same on every machine and in every release."""
    return (words * hash_multipliers(words.shape[1], words.device)).sum(1)


def uniform_noise(seeds: Tensor, count: int) -> Tensor:
    """Return `count` uniform values on [0, 1) for each seed. SplitMix64 computes them without any state."""
    state = seeds[:, None] + torch.arange(1, count + 1, device=seeds.device) * SPLITMIX_STEP
    for shift, multiplier in SPLITMIX_ROUNDS:
        state = (state ^ (state >> shift & (1 << 64 - shift) - 1)) * multiplier
    return (state >> 40 & 0xFFFFFF).float() / (1 << 24)


def most_repeated(keys: Tensor) -> Tensor:
    """Return how often the most frequent key occurs along the last axis. NaN equals nothing."""
    ordered, position = keys.sort().values, torch.arange(keys.shape[-1], device=keys.device)
    return (position - (position * (ordered != ordered.roll(1, -1))).cummax(-1).values).amax(-1) + 1
