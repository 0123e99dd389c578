"""Implement the loops over whole rows for the CPU: hashes, noise and repeats."""

import numpy as np
import torch
from numba import njit, uint64
from torch import Tensor

from latentwatch.compute.kernels import portable
from latentwatch.compute.kernels.portable import SPLITMIX_ROUNDS, SPLITMIX_STEP, hash_multipliers
from latentwatch.compute.programs import fill, is_recording

compiled = njit(cache=True, nogil=True, error_model="numpy")
# A loop that adds floats is vectorised only if it may add them in any order.
summing = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})


def hash_rows(words: Tensor) -> Tensor:
    """Return the same as `portable.hash_rows`, which a program compiles well."""
    if is_recording():
        return portable.hash_rows(words)
    return torch.from_numpy(np.einsum("ij,j->i", words.numpy(), hash_multipliers(words.shape[1], words.device).numpy()))


def uniform_noise(seeds: Tensor, count: int) -> Tensor:
    """Return the same as `portable.uniform_noise`."""
    return fill(_uniform_noise, [seeds.contiguous()], [torch.empty((len(seeds), count), dtype=torch.float32)])[0]


@compiled
def _uniform_noise(seeds: np.ndarray, noise: np.ndarray) -> None:
    for row, seed in enumerate(seeds):
        for place in range(noise.shape[1]):
            state = uint64(seed + (place + 1) * SPLITMIX_STEP)
            for shift, multiplier in SPLITMIX_ROUNDS:
                state = (state ^ state >> uint64(shift)) * uint64(multiplier)
            noise[row, place] = np.float32(np.int32(state >> uint64(40))) / np.float32(1 << 24)


def most_repeated(keys: Tensor) -> Tensor:
    """Return the same as `portable.most_repeated`."""
    samples = keys.reshape(-1, keys.shape[-1]).contiguous()
    longest = torch.empty(len(samples), dtype=torch.int64)
    return fill(lambda keys, out: _longest_runs(np.sort(keys), out), [samples], [longest])[0].view(keys.shape[:-1])


@compiled
def _longest_runs(ordered: np.ndarray, longest: np.ndarray) -> None:
    longest[:] = 1
    for sample, keys in enumerate(ordered):
        repeats, run = 0, 1
        for i in range(len(keys) - 1):  # This loop vectorises, and it nearly always finds no repeats.
            repeats += keys[i] == keys[i + 1]
        for i in range(len(keys) - 1 if repeats else 0):
            run = run + 1 if keys[i] == keys[i + 1] else 1
            longest[sample] = max(longest[sample], run)
