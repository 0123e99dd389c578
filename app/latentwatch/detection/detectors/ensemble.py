"""Run a detector's fitted statistics together."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from latentwatch.detection.detectors.base import Statistic, StatisticGroup
from latentwatch.detection.detectors.gross_faults import gross_rows_needed
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor

S = TypeVar("S", bound=Statistic)
RowFeatures = list[tuple[Tensor, ...]]  # There is one entry for each statistic.


@dataclass(frozen=True, slots=True)
class PlacedGroup:
    """Say where a group's components lie among all components, and whether the group decides on drift."""

    group: StatisticGroup
    components: slice
    decides: bool
    statistic: type[Statistic]


def components_of(placed_groups: list[PlacedGroup], wanted: Callable[[type[Statistic]], bool]) -> np.ndarray:
    """Return a mask of the components that belong to the `wanted` statistics."""
    sizes = [placed.components.stop - placed.components.start for placed in placed_groups]
    return np.repeat([wanted(placed.statistic) for placed in placed_groups], sizes)


@dataclass(frozen=True, slots=True)
class RawStatistics:
    """Hold effect size × √(effective rows) of every component, with shape (windows, components), and the groups."""

    values: np.ndarray
    placed_groups: list[PlacedGroup]


@dataclass(frozen=True)
class Ensemble:
    """Hold a detector's fitted statistics.

    Attributes:
        statistics: The statistics that are computed for every window.
        deciding: Those among them that decide on drift. The others only explain it.
        rows: The number of rows in the reference.
        bank_rows: The number of rows in the bank.
        width: The number of latents of a row.
    """

    statistics: list[Statistic]
    deciding: tuple[type[Statistic], ...]
    rows: int
    bank_rows: int
    width: int

    @property
    def preprocessor(self) -> Preprocessor:
        """Return the preprocessor that all the statistics share."""
        return self.statistics[0].preprocessor

    @property
    def fewest_rows(self) -> int:
        """Return the size of the smallest window that every statistic can test."""
        return max(statistic.fewest_rows(self.width) for statistic in self.statistics)

    def find(self, kind: type[S]) -> S | None:
        """Return the first statistic of this class or a subclass, or None."""
        return next((statistic for statistic in self.statistics if isinstance(statistic, kind)), None)

    def row_features(self, rows: PreparedRows, latents: Latents) -> RowFeatures:
        """Return each statistic's row features, with shape (k, windows, rows)."""
        features = (statistic.row_features(rows, latents) for statistic in self.statistics)
        return [tuple(tensor.unflatten(1, (-1, rows.window)) for tensor in tensors) for tensors in features]

    def raw_statistics(
        self, features: RowFeatures, source: Literal["traffic", "block", "urn"] = "traffic"
    ) -> tuple[Tensor, list[PlacedGroup]]:
        """Return the raw statistics of each window, and the place of each group among them.

        `source` sets the sampling error. The windows are fresh "traffic", contiguous rows of the bank ("block"), or
        rows that were drawn from the bank ("urn").
        """
        values, placed_groups, start = [], [], 0
        for statistic, tensors in zip(self.statistics, features, strict=True):
            kind = type(statistic)
            m, n = tensors[0].shape[-1], self.rows if statistic.against_all_rows else self.bank_rows
            # A distance to all rows also shows how the bank differs from them. A count of events does not.
            in_urn = 1 / n if statistic.counts_events else 2 / self.bank_rows - 1 / n
            variance = 1 / m + {"traffic": 1 / n, "block": -1 / n, "urn": in_urn}[source]
            for group in statistic.window_statistics(*tensors):
                if count := len(group.effect_sizes):
                    components, start = slice(start, start + count), start + count
                    placed_groups.append(PlacedGroup(group, components, kind in self.deciding, kind))
                    values.append(group.effect_sizes / math.sqrt(variance))
        return torch.cat(values).T, placed_groups

    def out_of_support(self, features: RowFeatures) -> Tensor:
        """Return, with shape (windows, rows), how far each row lies beyond everything in the reference."""
        views = (one.out_of_support(*tensors) for one, tensors in zip(self.statistics, features, strict=True))
        return torch.stack([view for view in views if view is not None]).amax(0)

    def gross_fault_score(self, features: RowFeatures, threshold: float) -> Tensor:
        """Return, for each window, how far its rows lie beyond `threshold` if most of them do, and otherwise 0."""
        out_of_support = (self.out_of_support(features) - threshold).clamp_min(0)
        most = (out_of_support > 0).sum(1) >= gross_rows_needed(out_of_support.shape[1])
        return out_of_support.mean(1) * most

    def outlier_score(self, features: RowFeatures) -> Tensor:
        """Return how unusual each row is, with shape (windows, rows)."""
        return outlier_score(self.statistics, features)


def outlier_score(statistics: list[Statistic], features: RowFeatures) -> Tensor:
    """Return the sum of the statistics' outlier scores, with shape (windows, rows)."""
    nats = (statistic.outlier_score(*tensors) for statistic, tensors in zip(statistics, features, strict=True))
    return torch.stack([some for some in nats if some is not None]).sum(0)
