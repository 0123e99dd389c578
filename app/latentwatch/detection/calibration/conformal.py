"""Novelty p-values for single rows: the share of the bank that is at least as odd."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.detection.detectors.base import Statistic
from latentwatch.detection.detectors.ensemble import RowFeatures, outlier_score
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.stored import Stored, stored


def conformal_p(null: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For a sorted `null`. Values within float32 rounding tie, and a tie counts against novelty."""
    return (1 + len(null) - np.searchsorted(null, values - 1e-5 * np.abs(values))) / (len(null) + 1)


@dataclass(frozen=True)
class RowConformal(Stored):
    stored_as = "Singles"
    bank: Tensor = stored("bank")  # each row's oddness

    @classmethod
    def fit(cls, statistics: list[Statistic], features: RowFeatures) -> Self:
        """`features` is the bank, by each part."""
        return cls(torch.from_numpy(_oddness(statistics, features)))

    @cached_property
    def _sorted(self) -> np.ndarray:
        return np.sort(self.bank.cpu().numpy())

    def __call__(self, statistics: list[Statistic], rows: PreparedRows, latents: Latents) -> np.ndarray:
        telling = [
            statistic for statistic in statistics if type(statistic).outlier_score is not Statistic.outlier_score
        ]
        return conformal_p(
            self._sorted, _oddness(telling, [statistic.row_features(rows, latents) for statistic in telling])
        )


def _oddness(statistics: list[Statistic], features: RowFeatures) -> np.ndarray:
    return outlier_score(statistics, [tuple(tensor[:, None] for tensor in tensors) for tensors in features])[0]
