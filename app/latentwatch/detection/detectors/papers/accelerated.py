"""Compare windows with a fixed bank by the accelerations of ddKS: fewer centres, voxels, or distances from corners."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from latentwatch.compute.kernels import kernels_for
from latentwatch.detection.detectors.base import FitContext, Statistic, StatisticGroup
from latentwatch.detection.detectors.papers.ddks import Ddks
from latentwatch.detection.detectors.papers.god2ks import ks_effect_size
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.preprocessing.stored import stored
from latentwatch.stats.accelerations import VOXELS, from_near_corners, in_unit_box, to_voxels
from latentwatch.stats.ranks import SortedBank

_CENTRES = 10


class SubsampledDdks(Ddks):
    """Compute ddKS around only a few centres from each sample."""

    stored_as = "SubsampledDdks"
    bank_centres = _CENTRES

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        """Return each row's point and its hash. The hashes choose the centres, so the rows' order does not matter."""
        points = self.place(latents.values).flatten(0, 1)
        return points, rows.hashes.expand(len(self.points), -1)

    def around_window(self, space: int, windows: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        drawn = known.topk(min(_CENTRES, windows.shape[1]), 1).indices
        centres = windows.gather(1, drawn.expand(-1, -1, windows.shape[2]))
        counts = kernels_for(centres).orthant_counts(self.points[space : space + 1], centres.flatten(0, 1)[None])
        return centres, counts[0].unflatten(0, centres.shape[:2])


class Vdks(Ddks):
    """Compute ddKS on voxels that divide the bank's bounding box. A row beyond the box is in the nearest voxel."""

    stored_as = "Vdks"

    @cached_property
    def _box(self) -> Tensor:
        return torch.stack(self.projected.aminmax(dim=1), 1)

    def coarsen(self, points: Tensor) -> Tensor:
        return to_voxels(in_unit_box(points, self._box), VOXELS)


@dataclass(frozen=True)
class Rdks(Statistic):
    """Compute KS on the distances from the lowest corner of the training rows' bounding box, and from its neighbours.

    `box` has shape (2, width), and the bank's `distances` have shape (width + 1, bank rows).
    """

    stored_as = "Rdks"

    box: Tensor = stored("box")
    distances: Tensor = stored("distances")

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        box = torch.stack(context.training_latents.values.aminmax(dim=0)).double()
        return cls(context.preprocessor, box, _distances(context.bank_latents, box))

    @cached_property
    def _bank(self) -> SortedBank:
        return SortedBank(self.distances)

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return self._bank.rank(_distances(latents, self.box))

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        return self.single_group(ks_effect_size(self._bank.ks(*features).amax(0), features[0].shape[-1]))


def _distances(latents: Latents, box: Tensor) -> Tensor:
    return from_near_corners(in_unit_box(latents.values.double(), box)).float()
