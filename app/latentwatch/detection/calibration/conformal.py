"""Give single rows conformal p-values: the share of the bank that is at least as unusual."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.detection.detectors.base import Statistic
from latentwatch.detection.detectors.ensemble import RowFeatures, outlier_score
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.preprocessing.stored import Stored, stored


def conformal_p(null: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each value's p-value in a sorted `null`. Values within float32 rounding tie, and a tie raises it."""
    return (1 + len(null) - np.searchsorted(null, values - 1e-5 * np.abs(values))) / (len(null) + 1)


@dataclass(frozen=True)
class RowConformal(Stored):
    """Hold the outlier score of each row of the bank."""

    stored_as = "Singles"
    bank: Tensor = stored("bank")

    @classmethod
    def fit(cls, statistics: list[Statistic], features: RowFeatures) -> Self:
        """Score the bank. `features` holds each statistic's features of the bank's rows."""
        return cls(torch.from_numpy(_outlier_scores(statistics, features)))

    @cached_property
    def _sorted(self) -> np.ndarray:
        return np.sort(self.bank.cpu().numpy())

    def __call__(self, statistics: list[Statistic], rows: PreparedRows, latents: Latents) -> np.ndarray:
        """Return the p-value of each row."""
        scoring = [one for one in statistics if type(one).outlier_score is not Statistic.outlier_score]
        features = [one.outlier_features(rows, latents) for one in scoring]
        return conformal_p(self._sorted, _outlier_scores(scoring, features))


def _outlier_scores(statistics: list[Statistic], features: RowFeatures) -> np.ndarray:
    as_one_window = [tuple(tensor.unsqueeze(1) for tensor in tensors) for tensors in features]
    return outlier_score(statistics, as_one_window)[0].cpu().numpy()
