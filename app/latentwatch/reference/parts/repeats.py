"""A feed that is stuck on one row."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from latentwatch.reference.encoding import Latents, Rows
from latentwatch.reference.parts.base import Family, Part


@dataclass(frozen=True)
class Repeats(Part):
    def measure(self, rows: Rows, latents: Latents) -> tuple[Tensor, ...]:
        return (torch.from_numpy(rows.hashes)[None],)

    def compare(self, *measured: Tensor) -> list[Family]:
        hashes = measured[0][0].numpy()
        # A retry or two is no fault, so the first copies are free.
        share = (most_repeated(hashes) - 2).clip(0) / hashes.shape[1]
        amplitudes = torch.from_numpy(3 * share[None]).float().to(self.encoder.device)
        return [Family("repeats", amplitudes, least_spread=0.6)]


def most_repeated(hashes: np.ndarray) -> np.ndarray:
    """For each window (one per row of `hashes`), how often its most frequent value occurs."""
    ordered = np.sort(hashes)
    position = np.arange(ordered.shape[1])
    starts_run = np.ones(ordered.shape, bool)
    starts_run[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    return (position - np.maximum.accumulate(position * starts_run, axis=1)).max(1) + 1
