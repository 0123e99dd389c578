"""Detect a change in how the energy of images or segments is spread over scales, directions and channels.

A flow's likelihood mostly measures smoothness, so it gives a smooth out-of-distribution image a higher likelihood than
a detailed in-distribution one. A few dozen log energies are close to Gaussian, and tell the two apart.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, one_hot

from latentwatch.detection.detectors.base import FitContext, Statistic, StatisticGroup
from latentwatch.detection.detectors.builtin.novelty import Anchors, choose_anchors, novelty_effect_sizes
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.rank_scores import RankedBank
from latentwatch.detection.preprocessing.stored import stored
from latentwatch.flows import Whiten
from latentwatch.flows.training import in_chunks

_FINE_SIDE = 7  # A grid with sides this long has enough values for second differences and for sparsity.


@dataclass(frozen=True)
class EnergyStatistic(Statistic):
    """Whiten each row's *figures* (its log energies and other summaries), and measure their mean and their outliers.

    Attributes:
        groups: The matrix that averages each of the flow's groups of latents, with shape (latents, groups).
        scale: The standard deviation of each figure.
        mean: The mean of the scaled figures.
        whitening: The matrix that whitens all figures.
        energy_whitening: The matrix that whitens the energies alone, which are the first figures.
        anchors: The whitened energies of some training rows.
        bank_mean: The bank's mean direction, with shape (figures, 1).
        bank_distances: The bank's distances: two by the energies, and one by all figures if there are others.
    """

    groups: Tensor = stored("groups")
    scale: Tensor = stored("scale")
    mean: Tensor = stored("mean")
    whitening: Tensor = stored("whitening")
    energy_whitening: Tensor = stored("energy_whitening")
    anchors: Tensor = stored("anchors")
    bank_mean: Tensor = stored("bank_mean")
    bank_distances: Tensor = stored("bank_distances")

    fusion_offset: ClassVar[float] = 0.0

    @classmethod
    def figures(cls, preprocessor: Preprocessor, rows: PreparedRows, latents: Latents, groups: Tensor) -> list[Tensor]:
        """Return the log energies, and then any other figures, each with shape (rows, k)."""
        raise NotImplementedError

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        members = one_hot(context.flow.groups()).to(context.preprocessor.device)
        groups = members / members.sum(0)
        figures = cls.figures(context.preprocessor, context.training, context.training_latents, groups)
        together, energies = torch.cat(figures, 1), figures[0].shape[1]
        scale = together.std(0).clamp_min(0.02)
        whole, leading = Whiten.of(together / scale), Whiten.of((together / scale)[:, :energies])
        anchors, _ = leading(choose_anchors((together / scale)[:, :energies], context.rng))
        fitted = groups, scale, whole.mean, whole.matrix, leading.matrix, anchors
        blank = cls(context.preprocessor, *fitted, torch.empty(0), torch.empty(0))
        directions, distances = blank._features(context.bank, context.bank_latents)
        return replace(blank, bank_mean=directions.mean(1, keepdim=True), bank_distances=distances)

    @cached_property
    def _ranked(self) -> RankedBank:
        return RankedBank(self.bank_distances, terms=len(self.mean))

    def _features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, Tensor]:
        centred = torch.cat(self.figures(self.preprocessor, rows, latents, self.groups), 1) / self.scale - self.mean
        whitened, energies = centred @ self.whitening, centred[:, : len(self.energy_whitening)] @ self.energy_whitening
        # The rows are scaled to about the same length, so that no far row can dominate the mean.
        directions = whitened * (whitened.square().mean(1, keepdim=True) + 0.3).rsqrt()
        distances = [energies.square().sum(1), Anchors(self.anchors).nearest(energies)]
        # A window's mean covers the other figures, but a single row needs a distance that includes them.
        if whitened.shape != energies.shape:
            distances.append(whitened.square().sum(1))
        return directions.T.contiguous(), torch.stack(distances)

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        directions, distances = self._features(rows, latents)
        return directions, self._ranked.neg_log_p(distances)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        directions, neg_log_p = features
        moved = (directions.mean(-1) - self.bank_mean).square().mean(0, keepdim=True).sqrt()
        return [
            StatisticGroup(moved, least_spread=0.3 / len(directions) ** 0.5, fusion_offset=self.fusion_offset),
            StatisticGroup(novelty_effect_sizes(self.preprocessor, neg_log_p[:2]), fusion_offset=self.fusion_offset),
        ]

    def outlier_score(self, *features: Tensor) -> Tensor:
        return features[1][:2].mean(0) + features[1][2:].sum(0)


@dataclass(frozen=True)
class LatentEnergy(EnergyStatistic):
    """Measure the log energy of each group of latents."""

    stored_as = "Energies"

    @classmethod
    def figures(cls, preprocessor: Preprocessor, rows: PreparedRows, latents: Latents, groups: Tensor) -> list[Tensor]:
        return [(latents.values.square() @ groups + 1e-3).log()]


@dataclass(frozen=True)
class MultiscaleEnergy(EnergyStatistic):
    """Measure the log energy of the differences between neighbouring values, at every halving of the grid."""

    stored_as = "Bands"
    fusion_offset = 1.0

    @classmethod
    def figures(cls, preprocessor: Preprocessor, rows: PreparedRows, latents: Latents, groups: Tensor) -> list[Tensor]:
        assert preprocessor.kind.grid is not None
        assert rows.pixels is not None
        found = []
        for some in in_chunks(rows.pixels):
            grid = some.unflatten(1, preprocessor.kind.grid).permute(0, 3, 1, 2).contiguous().float()
            found.append(_band_figures(preprocessor.kind.texture_channels(grid)))
        return [torch.cat(kind) for kind in zip(*found, strict=True)]


def _band_figures(grid: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log energies and the other figures. Each small constant is a floor for rounding, in grey levels."""
    energies, others = [], [grid.mean((2, 3)) / 32]
    while axes := [axis for axis in (2, 3) if grid.shape[axis] > 1]:
        bands = [grid.diff(dim=axis) for axis in axes]
        fine = min(grid.shape[axis] for axis in axes) >= _FINE_SIDE
        curves = [band.diff(dim=axis) for band, axis in zip(bands, axes, strict=True) if fine]
        for band in [*bands, *curves, *(band.diff(dim=3) for band in bands[:-1])]:
            sizes = band.flatten(2).abs()
            energies.append((torch.linalg.vecdot(sizes, sizes) / sizes.shape[2] + 0.1).log() / 2)
            if fine:
                others += [(sizes.mean(2) + 0.3).log(), sizes.add_(0.5).log_().mean(2)]
        grid = avg_pool2d(grid, (min(2, grid.shape[2]), min(2, grid.shape[3])))
    return torch.cat(energies or others, 1), torch.cat(others, 1)
