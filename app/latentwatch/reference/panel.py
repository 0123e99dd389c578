"""A detector's parts, run together."""

import math
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from latentwatch.reference.encoding import Latents, Rows
from latentwatch.reference.parts.base import Family, Part

_FEWEST_GROSS_ROWS = 8

P = TypeVar("P", bound=Part)
Measured = list[tuple[Tensor, ...]]  # one entry per part


@dataclass(frozen=True, slots=True)
class Span:
    """Where one family's channels lie among all channels."""

    family: Family
    channels: slice
    decides: bool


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
            variance = 1 / m + {"traffic": 1 / n, "stretch": -1 / n, "urn": 2 / self.bank_rows - 1 / n}[source]
            for family in part.compare(*tensors):
                if count := len(family.amplitudes):
                    channels, start = slice(start, start + count), start + count
                    decides = type(part) in self.deciding
                    spans.append(Span(family, channels, decides))
                    values.append(family.amplitudes / math.sqrt(variance))
        return torch.cat(values).T, spans

    def grossness(self, measured: Measured) -> Tensor:
        """(windows,): where most rows are like nothing in the reference, how far out they lie; otherwise 0."""
        views = (part.strangeness(*tensors) for part, tensors in zip(self.parts, measured, strict=True))
        strangeness = torch.stack([view for view in views if view is not None]).amax(0)
        rows = strangeness.shape[1]
        most = (strangeness > 0).sum(1) >= max(min(_FEWEST_GROSS_ROWS, rows), rows / 2)
        return strangeness.mean(1) * most

    def oddness(self, measured: Measured) -> np.ndarray:
        """(windows, rows)"""
        return oddness(self.parts, measured)


def oddness(parts: list[Part], measured: Measured) -> np.ndarray:
    nats = (part.oddness(*tensors) for part, tensors in zip(parts, measured, strict=True))
    return torch.stack([some for some in nats if some is not None]).sum(0).cpu().numpy()
