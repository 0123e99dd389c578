"""A detector's parts, run together."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from latentwatch.detection.detectors.base import Statistic, StatisticGroup
from latentwatch.detection.detectors.severe_faults import strange_rows_needed
from latentwatch.detection.preprocessing import Latents, PreparedRows

P = TypeVar("P", bound=Statistic)
RowFeatures = list[tuple[Tensor, ...]]  # one entry per part


@dataclass(frozen=True, slots=True)
class GroupSlice:
    """Where one family's channels lie among all channels."""

    family: StatisticGroup
    channels: slice
    decides: bool
    part: type[Statistic]


def channels_of(spans: list[GroupSlice], wanted: Callable[[type[Statistic]], bool]) -> np.ndarray:
    """Return a mask of the channels that belong to the `wanted` parts."""
    return np.repeat([wanted(span.part) for span in spans], [s.channels.stop - s.channels.start for s in spans])


@dataclass(frozen=True, slots=True)
class RawStatistics:
    """Amplitude × √(effective rows) of every channel, with shape (windows, channels)."""

    values: np.ndarray
    spans: list[GroupSlice]


@dataclass(frozen=True)
class Ensemble:
    parts: list[Statistic]
    deciding: tuple[type[Statistic], ...]
    rows: int
    bank_rows: int
    width: int  # of the latents

    @property
    def fewest_rows(self) -> int:
        return max(part.fewest_rows(self.width) for part in self.parts)

    def find(self, kind: type[P]) -> P | None:
        return next((part for part in self.parts if isinstance(part, kind)), None)

    def row_features(self, rows: PreparedRows, latents: Latents) -> RowFeatures:
        return [
            tuple(t.unflatten(1, (-1, rows.window)) for t in part.row_features(rows, latents)) for part in self.parts
        ]

    def read(
        self, features: RowFeatures, source: Literal["traffic", "stretch", "urn"] = "traffic"
    ) -> tuple[Tensor, list[GroupSlice]]:
        """The makings of `RawStatistics`.

        Null windows are a stretch of the bank, or drawn from it, and that changes their sampling error.
        """
        values, spans, start = [], [], 0
        for part, tensors in zip(self.parts, features, strict=True):
            m, n = tensors[0].shape[-1], self.rows if part.against_all_rows else self.bank_rows
            # A distance to all rows also shows how the bank differs from them. A count of events does not.
            in_urn = 1 / n if part.counts_events else 2 / self.bank_rows - 1 / n
            variance = 1 / m + {"traffic": 1 / n, "stretch": -1 / n, "urn": in_urn}[source]
            for family in part.window_statistics(*tensors):
                if count := len(family.amplitudes):
                    channels, start = slice(start, start + count), start + count
                    spans.append(GroupSlice(family, channels, type(part) in self.deciding, type(part)))
                    values.append(family.amplitudes / math.sqrt(variance))
        return torch.cat(values).T, spans

    def out_of_support(self, features: RowFeatures) -> Tensor:
        """Return, with shape (windows, rows), how far each row lies beyond everything in the reference."""
        views = (part.out_of_support(*tensors) for part, tensors in zip(self.parts, features, strict=True))
        return torch.stack([view for view in views if view is not None]).amax(0)

    def severe_fault_score(self, features: RowFeatures, usual: float) -> Tensor:
        """Return, for each window, how far its rows exceed the `usual` strangeness if most do, and otherwise 0."""
        out_of_support = (self.out_of_support(features) - usual).clamp_min(0)
        most = (out_of_support > 0).sum(1) >= strange_rows_needed(out_of_support.shape[1])
        return out_of_support.mean(1) * most

    def outlier_score(self, features: RowFeatures) -> np.ndarray:
        """(windows, rows)"""
        return outlier_score(self.parts, features)


def outlier_score(parts: list[Statistic], features: RowFeatures) -> np.ndarray:
    nats = (part.outlier_score(*tensors) for part, tensors in zip(parts, features, strict=True))
    return torch.stack([some for some in nats if some is not None]).sum(0).cpu().numpy()
