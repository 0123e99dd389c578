"""Test one image by GOD2KS on a batch of its augmented copies (Jiang, Sun and Yu, 2022)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.data.schema import Batch
from latentwatch.detection.calibration.conformal import conformal_p
from latentwatch.detection.preprocessing.stored import Stored, stored
from latentwatch.stats.projections import random_directions
from latentwatch.stats.ranks import SortedBank

_IMAGES = 1498  # A third of these images are the sample for comparison. The other 999 calibrate p-values down to 0.001.
_STEPS = (0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1)  # (down, right), in pixels.
_AT_ONCE = 64  # Chosen by hand, to bound the memory that the copies take.


@dataclass(frozen=True)
class HeldOutImages(Stored):
    """Images from the bank for the augmentation test. There are none for other kinds of input."""

    stored_as = "SpareImages"
    pixels: Tensor = stored("pixels")

    @classmethod
    def fit(cls, bank: Batch, image: tuple[int, ...] | None, seed: int) -> Self:
        """Choose images of shape `image` at random from the bank, or none if `image` is None."""
        chosen = np.random.default_rng(seed).permutation(len(bank))[: _IMAGES if image else 0]
        return cls(torch.tensor(bank.numbers[chosen].reshape(len(chosen), *image or [0])))


class AugmentationTest:
    """A test of single images. An image's copies are dependent, so the null is the same score on healthy images."""

    def __init__(self, held_out: HeldOutImages, encode: Callable[[Batch], Tensor], projections: int) -> None:
        images = held_out.pixels.numpy()
        self._shape, self._encode, third = images.shape[1:], encode, len(images) // 3
        latents = self._latents(images[:third])
        self._directions = random_directions(projections, latents.shape[1], np.random.default_rng(0)).to(latents)
        self._bank = SortedBank((self._directions @ latents.T).float())
        self._null = np.sort(self._scores(images[third:]))

    def __call__(self, batch: Batch) -> np.ndarray:
        """Return a conformal p-value for each image."""
        return conformal_p(self._null, self._scores(batch.numbers.reshape(len(batch), *self._shape)))

    def _latents(self, images: np.ndarray) -> Tensor:
        return self._encode(Batch.of_numbers(images.reshape(-1, np.prod(self._shape))))

    def _scores(self, images: np.ndarray) -> np.ndarray:
        scores = []
        for start in range(0, len(images), _AT_ONCE):
            copies = _augment(images[start : start + _AT_ONCE])
            projections = (self._directions @ self._latents(copies).T).float()
            scores.append(self._bank.ks_of_values(projections.unflatten(1, copies.shape[:2])).mean(0))
        return torch.cat(scores).cpu().numpy()


def _augment(images: np.ndarray) -> np.ndarray:
    """Return each image shifted by a pixel in every direction, and mirrored, with shape (images, copies, ...)."""
    height, width = images.shape[1:3]
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)][: images.ndim], mode="reflect")
    moved = np.stack([padded[:, 1 + y : 1 + y + height, 1 + x : 1 + x + width] for y, x in _STEPS], 1)
    return np.concatenate([moved, moved[:, :, :, ::-1]], 1)
