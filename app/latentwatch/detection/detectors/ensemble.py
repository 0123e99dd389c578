"""A detector's parts, run together."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from latentwatch.detection.detectors.base import Statistic, StatisticGroup
from latentwatch.detection.detectors.severe_faults import severe_rows_needed
from latentwatch.detection.preprocessing import Latents, PreparedRows

P = TypeVar("P", bound=Statistic)
RowFeatures = list[tuple[Tensor, ...]]  # one entry per part


@dataclass(frozen=True, slots=True)
class PlacedGroup:
    """Where one family's channels lie among all channels."""

    group: StatisticGroup
    components: slice
    decides: bool
    statistic: type[Statistic]


def components_of(placed_groups: list[PlacedGroup], wanted: Callable[[type[Statistic]], bool]) -> np.ndarray:
    """Return a mask of the channels that belong to the `wanted` parts."""
    return np.repeat(
        [wanted(placed.statistic) for placed in placed_groups],
        [s.components.stop - s.components.start for s in placed_groups],
    )


@dataclass(frozen=True, slots=True)
class RawStatistics:
    """Amplitude × √(effective rows) of every channel, with shape (windows, channels)."""

    values: np.ndarray
    placed_groups: list[PlacedGroup]


@dataclass(frozen=True)
class Ensemble:
    statistics: list[Statistic]
    deciding: tuple[type[Statistic], ...]
    rows: int
    bank_rows: int
    width: int  # of the latents

    @property
    def fewest_rows(self) -> int:
        return max(statistic.fewest_rows(self.width) for statistic in self.statistics)

    def find(self, kind: type[P]) -> P | None:
        return next((statistic for statistic in self.statistics if isinstance(statistic, kind)), None)

    def row_features(self, rows: PreparedRows, latents: Latents) -> RowFeatures:
        return [
            tuple(t.unflatten(1, (-1, rows.window)) for t in statistic.row_features(rows, latents))
            for statistic in self.statistics
        ]

    def raw_statistics(
        self, features: RowFeatures, source: Literal["traffic", "stretch", "urn"] = "traffic"
    ) -> tuple[Tensor, list[PlacedGroup]]:
        """The makings of `RawStatistics`.

        Null windows are a stretch of the bank, or drawn from it, and that changes their sampling error.
        """
        values, placed_groups, start = [], [], 0
        for statistic, tensors in zip(self.statistics, features, strict=True):
            m, n = tensors[0].shape[-1], self.rows if statistic.against_all_rows else self.bank_rows
            # A distance to all rows also shows how the bank differs from them. A count of events does not.
            in_urn = 1 / n if statistic.counts_events else 2 / self.bank_rows - 1 / n
            variance = 1 / m + {"traffic": 1 / n, "stretch": -1 / n, "urn": in_urn}[source]
            for group in statistic.window_statistics(*tensors):
                if count := len(group.effect_sizes):
                    components, start = slice(start, start + count), start + count
                    placed_groups.append(
                        PlacedGroup(group, components, type(statistic) in self.deciding, type(statistic))
                    )
                    values.append(group.effect_sizes / math.sqrt(variance))
        return torch.cat(values).T, placed_groups

    def out_of_support(self, features: RowFeatures) -> Tensor:
        """Return, with shape (windows, rows), how far each row lies beyond everything in the reference."""
        views = (
            statistic.out_of_support(*tensors) for statistic, tensors in zip(self.statistics, features, strict=True)
        )
        return torch.stack([view for view in views if view is not None]).amax(0)

    def severe_fault_score(self, features: RowFeatures, usual: float) -> Tensor:
        """Return, for each window, how far its rows exceed the `usual` strangeness if most do, and otherwise 0."""
        out_of_support = (self.out_of_support(features) - usual).clamp_min(0)
        most = (out_of_support > 0).sum(1) >= severe_rows_needed(out_of_support.shape[1])
        return out_of_support.mean(1) * most

    def outlier_score(self, features: RowFeatures) -> np.ndarray:
        """(windows, rows)"""
        return outlier_score(self.statistics, features)


def outlier_score(statistics: list[Statistic], features: RowFeatures) -> np.ndarray:
    nats = (statistic.outlier_score(*tensors) for statistic, tensors in zip(statistics, features, strict=True))
    return torch.stack([some for some in nats if some is not None]).sum(0).cpu().numpy()
