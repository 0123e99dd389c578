"""Replace the rows that the flow was trained on, when they come back as traffic.

A flow with thousands of inputs partly memorises its rows, so replaying the reference would look like drift.
Such a row is healthy by definition, and a row of the bank is tested in its place.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.kernels.cpu import hash_rows
from latentwatch.data.schema import Batch
from latentwatch.detection.preprocessing.stored import Stored, stored

_MIN_WIDTH = 512  # Chosen by hand. Flows on narrower rows memorise little, so their rows are not hashed.


@dataclass(frozen=True)
class TrainingRowSubstitution(Stored):
    """The hashes of the training rows, and the bank's rows that replace them. Both are empty for narrow rows."""

    stored_as = "StandIns"
    trained: Tensor = stored("trained")  # The sorted hashes of the training rows that are not also in the bank.
    bank: Tensor = stored("bank")

    @classmethod
    def fit(cls, training: Batch, bank: Batch) -> Self:
        """Record the training rows, if they are wide and purely numeric."""
        trained = np.empty(0, np.int64)
        if bank.numbers.shape[1] >= _MIN_WIDTH and not bank.categories.size:
            trained = np.setdiff1d(_hashes(training.numbers), _hashes(bank.numbers))
        return cls(torch.from_numpy(trained), torch.tensor(bank.numbers[: len(bank) if len(trained) else 0]))

    def __call__(self, batch: Batch) -> Batch:
        """Return the batch with each training row replaced by a row of the bank."""
        if not len(self.trained):
            return batch
        trained, hashes = self.trained.numpy(), _hashes(batch.numbers)
        places = np.searchsorted(trained, hashes).clip(max=len(trained) - 1)
        known = trained[places] == hashes
        if not known.any():
            return batch
        numbers = batch.numbers.copy()
        numbers[known] = self.bank.numpy()[places[known] * len(self.bank) // len(trained)]
        return Batch(numbers, batch.categories, batch.ids)


def _hashes(numbers: np.ndarray) -> np.ndarray:
    words = numbers if numbers.dtype == np.uint8 else numbers.clip(-1e38, 1e38).astype(np.float32).view(np.int32)
    return hash_rows(torch.tensor(words)).numpy()
