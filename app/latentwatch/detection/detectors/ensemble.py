"""A detector's parts, run together."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from latentwatch.detection.detectors.base import Family, Part
from latentwatch.detection.detectors.severe_faults import strange_rows_needed
from latentwatch.detection.preprocessing import Latents, Rows

P = TypeVar("P", bound=Part)
Measured = list[tuple[Tensor, ...]]  # one entry per part


@dataclass(frozen=True, slots=True)
class Span:
    """Where one family's channels lie among all channels."""

    family: Family
    channels: slice
    decides: bool
    part: type[Part]


def channels_of(spans: list[Span], wanted: Callable[[type[Part]], bool]) -> np.ndarray:
    """Return a mask of the channels that belong to the `wanted` parts."""
    return np.repeat([wanted(span.part) for span in spans], [s.channels.stop - s.channels.start for s in spans])


@dataclass(frozen=True, slots=True)
class Readings:
    """Amplitude × √(effective rows) of every channel, with shape (windows, channels)."""

    values: np.ndarray
    spans: list[Span]


@dataclass(frozen=True)
class Panel:
    parts: list[Part]
    deciding: tuple[type[Part], ...]
    rows: int
    bank_rows: int
    width: int  # of the latents

    @property
    def fewest_rows(self) -> int:
        return max(part.fewest_rows(self.width) for part in self.parts)

    def find(self, kind: type[P]) -> P | None:
        return next((part for part in self.parts if isinstance(part, kind)), None)

    def measure(self, rows: Rows, latents: Latents) -> Measured:
        return [tuple(t.unflatten(1, (-1, rows.window)) for t in part.measure(rows, latents)) for part in self.parts]

    def read(
        self, measured: Measured, source: Literal["traffic", "stretch", "urn"] = "traffic"
    ) -> tuple[Tensor, list[Span]]:
        """The makings of `Readings`.

        Null windows are a stretch of the bank, or drawn from it, and that changes their sampling error.
        """
        values, spans, start = [], [], 0
        for part, tensors in zip(self.parts, measured, strict=True):
            m, n = tensors[0].shape[-1], self.rows if part.against_all_rows else self.bank_rows
            # A distance to all rows also shows how the bank differs from them. A count of events does not.
            in_urn = 1 / n if part.counts_events else 2 / self.bank_rows - 1 / n
            variance = 1 / m + {"traffic": 1 / n, "stretch": -1 / n, "urn": in_urn}[source]
            for family in part.compare(*tensors):
                if count := len(family.amplitudes):
                    channels, start = slice(start, start + count), start + count
                    spans.append(Span(family, channels, type(part) in self.deciding, type(part)))
                    values.append(family.amplitudes / math.sqrt(variance))
        return torch.cat(values).T, spans

    def strangeness(self, measured: Measured) -> Tensor:
        """Return, with shape (windows, rows), how far each row lies beyond everything in the reference."""
        views = (part.strangeness(*tensors) for part, tensors in zip(self.parts, measured, strict=True))
        return torch.stack([view for view in views if view is not None]).amax(0)

    def grossness(self, measured: Measured, usual: float) -> Tensor:
        """Return, for each window, how far its rows exceed the `usual` strangeness if most do, and otherwise 0."""
        strangeness = (self.strangeness(measured) - usual).clamp_min(0)
        most = (strangeness > 0).sum(1) >= strange_rows_needed(strangeness.shape[1])
        return strangeness.mean(1) * most

    def oddness(self, measured: Measured) -> np.ndarray:
        """(windows, rows)"""
        return oddness(self.parts, measured)


def oddness(parts: list[Part], measured: Measured) -> np.ndarray:
    nats = (part.oddness(*tensors) for part, tensors in zip(parts, measured, strict=True))
    return torch.stack([some for some in nats if some is not None]).sum(0).cpu().numpy()
