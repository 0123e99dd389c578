"""The CPU's loops over whole rows: their hashes, their noise and their repeats."""

import numpy as np
import torch
from numba import njit, uint64
from torch import Tensor

from latentwatch.compute.kernels.portable import SPLITMIX_ROUNDS, SPLITMIX_STEP, hash_multipliers

compiled = njit(cache=True, nogil=True, error_model="numpy")


def hash_rows(words: Tensor) -> Tensor:
    return torch.from_numpy(np.einsum("ij,j->i", words.numpy(), hash_multipliers(words.shape[1], words.device).numpy()))


def uniform_noise(seeds: Tensor, count: int) -> Tensor:
    return torch.from_numpy(_uniform_noise(seeds.contiguous().numpy(), count))


@compiled
def _uniform_noise(seeds: np.ndarray, count: int) -> np.ndarray:
    noise = np.empty((len(seeds), count), np.float32)
    for row, seed in enumerate(seeds):
        for place in range(count):
            state = uint64(seed + (place + 1) * SPLITMIX_STEP)
            for shift, multiplier in SPLITMIX_ROUNDS:
                state = (state ^ state >> uint64(shift)) * uint64(multiplier)
            noise[row, place] = np.float32(np.int32(state >> uint64(40))) / np.float32(1 << 24)
    return noise


def most_repeated(keys: Tensor) -> Tensor:
    return torch.from_numpy(_longest_runs(np.sort(keys.numpy().reshape(-1, keys.shape[-1])))).view(keys.shape[:-1])


@compiled
def _longest_runs(ordered: np.ndarray) -> np.ndarray:
    longest = np.ones(len(ordered), np.int64)
    for sample, keys in enumerate(ordered):
        repeats, run = 0, 1
        for i in range(len(keys) - 1):  # this loop vectorises, and nearly always settles it
            repeats += keys[i] == keys[i + 1]
        for i in range(len(keys) - 1 if repeats else 0):
            run = run + 1 if keys[i] == keys[i + 1] else 1
            longest[sample] = max(longest[sample], run)
    return longest
