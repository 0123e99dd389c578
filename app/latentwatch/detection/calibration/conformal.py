"""Novelty p-values for single rows: the share of the bank that is at least as odd."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.detection.detectors.base import Part
from latentwatch.detection.detectors.ensemble import Measured, oddness
from latentwatch.detection.preprocessing import Latents, Rows
from latentwatch.detection.stored import Stored, stored


def conformal_p(null: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For a sorted `null`. Values within float32 rounding tie, and a tie counts against novelty."""
    return (1 + len(null) - np.searchsorted(null, values - 1e-5 * np.abs(values))) / (len(null) + 1)


@dataclass(frozen=True)
class Singles(Stored):
    stored_as = "Singles"
    bank: Tensor = stored("bank")  # each row's oddness

    @classmethod
    def learn(cls, parts: list[Part], measured: Measured) -> Self:
        """`measured` is the bank, by each part."""
        return cls(torch.from_numpy(_oddness(parts, measured)))

    @cached_property
    def _sorted(self) -> np.ndarray:
        return np.sort(self.bank.cpu().numpy())

    def __call__(self, parts: list[Part], rows: Rows, latents: Latents) -> np.ndarray:
        telling = [part for part in parts if type(part).oddness is not Part.oddness]
        return conformal_p(self._sorted, _oddness(telling, [part.measure(rows, latents) for part in telling]))


def _oddness(parts: list[Part], measured: Measured) -> np.ndarray:
    return oddness(parts, [tuple(tensor[:, None] for tensor in tensors) for tensors in measured])[0]
