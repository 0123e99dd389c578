"""Images, and signals cut into segments: rows whose values lie on a grid, and are told by a few summaries."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.core.errors import BadInput, TooLarge
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.columns import MAX_WIDTH
from latentwatch.flows.training import in_chunks

_OF_AN_IMAGE = "brightness", "contrast", "roughness", "red - green", "blue - green"
_OF_A_CHANNEL = "level", "spread", "roughness", "gaps"
_LARGEST = 1e30


@dataclass(frozen=True, kw_only=True)
class Segments(Schema):
    """A row holds `length` successive samples of every column."""

    length: int

    @classmethod
    def of(cls, schema: Schema, length: int) -> Self:
        if schema.image or schema.categorical:
            what = "images" if schema.image else f"the categories of {schema.categorical[0]!r}; --ignore them"
            raise BadInput(f"--segment cuts a signal of numbers, not {what}")
        if length * schema.width > MAX_WIDTH:
            raise TooLarge(f"a segment may hold {MAX_WIDTH:,} values, not {length:,} rows of {schema.width:,} columns")
        return cls(**{field.name: getattr(schema, field.name) for field in fields(schema)}, length=length)

    @cached_property
    def width(self) -> int:
        return self.length * len(self.numeric)


def segmented(schema: Schema, length: int) -> Schema:
    return Segments.of(schema, length) if length > 1 else schema


def cut(samples: Batch, length: int) -> Batch:
    """Samples after the last whole segment are left out. A segment has the id of its first."""
    if length == 1:
        return samples
    count, channels = len(samples) // length, samples.numbers.shape[1]
    firsts = samples[: count * length : length]
    return Batch(samples.numbers[: count * length].reshape(count, length * channels), firsts.categories, firsts.ids)


def grid_of(schema: Schema) -> tuple[int, ...] | None:
    """(height, width, channels), or None for a table."""
    if isinstance(schema, Segments):
        return 1, schema.length, len(schema.numeric)
    return (*schema.image, 1)[:3] if schema.image else None


def summary_names(schema: Schema) -> tuple[str, ...]:
    if schema.image:
        return _OF_AN_IMAGE[: 5 if len(schema.image) == 3 else 3]
    return tuple(f"{channel} {summary}" for summary in _OF_A_CHANNEL for channel in schema.numeric)


def summaries(schema: Schema, batch: Batch) -> np.ndarray:
    """(rows, summaries), which say more than any one pixel or sample."""
    grid = grid_of(schema) or ()
    if schema.image:
        return image_summaries(torch.tensor(batch.numbers), grid).numpy()
    segments = batch.numbers.reshape(len(batch), *grid)
    return np.concatenate([_of_segments(segments[start : start + 1024]) for start in range(0, len(batch), 1024)])


def image_summaries(pixels: Tensor, grid: tuple[int, ...]) -> Tensor:
    return torch.cat([_of_images(some.unflatten(1, grid).permute(0, 3, 1, 2)) for some in in_chunks(pixels)])


def _of_images(images: Tensor) -> Tensor:
    images = images.contiguous().float()
    colours, values = images.mean((2, 3)), images[0].numel()
    brightness = colours.mean(1)
    contrast = torch.linalg.vector_norm(images.flatten(1) - brightness[:, None], dim=1) / values**0.5
    steps = images.diff(dim=2).abs_().sum((1, 2, 3)) + images.diff(dim=3).abs_().sum((1, 2, 3))
    tints = [colours[:, 0] - colours[:, 1], colours[:, 2] - colours[:, 1]] if images.shape[1] == 3 else []
    return torch.stack([brightness, contrast, steps / (2 * values), *tints], 1)


def _of_segments(segments: np.ndarray) -> np.ndarray:
    known = np.isfinite(segments[:, 0])
    filled = without_gaps(segments[:, 0], 0)
    figures = np.stack([filled.mean(1), filled.std(1), np.abs(np.diff(filled, axis=1)).mean(1)])
    return np.concatenate([*np.where(known.any(1), figures, np.nan), 1 - known.mean(1)], 1)


def without_gaps(segments: np.ndarray, blank: np.ndarray | float) -> np.ndarray:
    """In (n, length, channels), a missing sample repeats the nearest earlier one, or the first; or is `blank`."""
    known, segments = np.isfinite(segments), segments.astype(float).clip(-_LARGEST, _LARGEST)
    if known.all():
        return segments
    source = np.where(known, np.arange(segments.shape[1])[:, None], known.argmax(1, keepdims=True))
    filled = np.take_along_axis(segments, np.maximum.accumulate(source, 1), 1)
    return np.where(known.any(1, keepdims=True), filled, blank)
