"""Compute ddKS (Hagen et al., 2020) on the latents. It has no power in many dimensions, so wide ones use subspaces."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor

from latentwatch.compute.kernels import kernels_for
from latentwatch.detection.detectors.base import FitContext, Statistic, StatisticGroup
from latentwatch.detection.detectors.papers.god2ks import ks_effect_size
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.preprocessing.stored import stored
from latentwatch.stats.accelerations import SUBSPACE_WIDTH, covering_sets
from latentwatch.stats.projections import random_directions

_WHOLE_WIDTH = 6

_MAX_SUBSPACES = 12

_CHUNK_COUNTS = 1 << 18


@dataclass(frozen=True)
class Ddks(Statistic):
    """Take the largest gap between the window's and the bank's shares of any orthant, in each subspace and on average.

    Attributes:
        bank_centres: The most rows of the bank that serve as centres. All of its rows are still counted.
        axes: The axes of each subspace, with shape (subspaces, d, width).
        projected: The bank in each subspace, with shape (subspaces, bank rows, d).
    """

    stored_as = "Ddks"
    bank_centres: ClassVar[int] = 1024

    axes: Tensor = stored("axes")
    projected: Tensor = stored("projected")

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        latents = context.bank_latents.values
        width = latents.shape[1]
        if width <= _WHOLE_WIDTH:
            axes = torch.eye(width)[None]
        elif width <= SUBSPACE_WIDTH * _MAX_SUBSPACES:
            axes = torch.eye(width)[covering_sets(width, SUBSPACE_WIDTH, context.rng)]
        else:
            axes = random_directions(SUBSPACE_WIDTH * _MAX_SUBSPACES, width, context.rng)
            axes = axes.view(_MAX_SUBSPACES, SUBSPACE_WIDTH, width)
        axes = axes.to(latents)
        return cls(context.preprocessor, axes, (axes @ latents.T).float().transpose(1, 2))

    def coarsen(self, points: Tensor) -> Tensor:
        """Return the points as they are compared. A subclass may round them to a grid."""
        return points

    @cached_property
    def points(self) -> Tensor:
        """Return the bank's points as they are compared, with shape (subspaces, bank rows, d)."""
        return self.coarsen(self.projected)

    def place(self, latents: Tensor) -> Tensor:
        """Return the points of some latents, with shape (subspaces, d, rows)."""
        return self.coarsen((self.axes @ latents.T).float().mT).mT

    @cached_property
    def _centres(self) -> tuple[Tensor, Tensor]:
        """Return centres from the bank, and the bank's own counts around them."""
        size = self.points.shape[1]
        count = min(size, self.bank_centres)
        centres = self.points[:, torch.arange(count) * size // count]
        return centres, kernels_for(centres).orthant_counts(self.points, centres)

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        points = self.place(latents.values)
        bank_counts = kernels_for(points).orthant_counts(self.points, points.transpose(1, 2))
        return points.flatten(0, 1), bank_counts.transpose(1, 2).flatten(0, 1)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        subspaces, n, d = self.points.shape
        windows, counts = (some.unflatten(0, (subspaces, -1)).permute(0, 2, 3, 1) for some in features)
        m = windows.shape[2]
        step = max(1, _CHUNK_COUNTS * (1 if windows.is_cpu else 256) // (max(m, self.bank_centres) << d))
        gaps = [
            torch.cat([self._gap(space, *pair) for pair in zip(some.split(step), theirs.split(step), strict=True)])
            for space, (some, theirs) in enumerate(zip(windows, counts, strict=True))
        ]
        effect_sizes = ks_effect_size(torch.stack(gaps).double() / (n * m), m)
        # The mean shows a small change in every subspace, and a single subspace shows a large change in it.
        return [StatisticGroup(torch.cat([effect_sizes, effect_sizes.mean(0, keepdim=True)]), least_spread=0.05)]

    def around_window(self, space: int, windows: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Return the windows' centres, and the bank's counts around them. `known` is the second row feature."""
        return windows, known

    def combine(self, first: Tensor, second: Tensor) -> Tensor:
        """Combine the largest gap around the bank's centres with the largest around the window's."""
        return torch.maximum(first, second)

    def _gap(self, space: int, windows: Tensor, known: Tensor) -> Tensor:
        kernels, sizes = kernels_for(windows), (self.points.shape[1], windows.shape[1])
        centres, own_counts = (some[space : space + 1] for some in self._centres)
        around_bank = kernels.orthant_gaps(own_counts, kernels.orthant_counts(windows, centres), *sizes)
        centres, bank_counts = self.around_window(space, windows, known)
        around_window = kernels.orthant_gaps(bank_counts, kernels.orthant_counts(windows, centres), *sizes)
        return self.combine(around_bank.amax(1), around_window.amax(1))


class MeanDdks(Ddks):
    """Take the mean of the two gaps and not the larger one, as the poster of Hagen et al. does."""

    stored_as = "MeanDdks"

    def combine(self, first: Tensor, second: Tensor) -> Tensor:
        return (first + second).double() / 2
