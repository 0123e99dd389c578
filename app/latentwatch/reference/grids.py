"""Images, and signals cut into segments: rows whose values lie on a grid, and are told by a few summaries."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from latentwatch.errors import BadInput, TooLarge
from latentwatch.schema import Batch, Schema
from latentwatch.schema.columns import MAX_WIDTH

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
    grids, summarise = (
        batch.numbers.reshape(len(batch), *grid_of(schema) or ()),
        _of_images if schema.image else _of_segments,
    )
    return np.concatenate([summarise(grids[start : start + 1024]) for start in range(0, len(grids), 1024)])


def _of_images(images: np.ndarray) -> np.ndarray:
    images = images.astype(np.float32)
    flat, colours = images.reshape(len(images), -1), np.einsum("nhwc->nc", images) / np.prod(images.shape[1:3])
    steps = sum(np.abs(np.diff(images, axis=axis)).reshape(len(images), -1).sum(1) for axis in (1, 2))
    tints = [colours[:, 0] - colours[:, 1], colours[:, 2] - colours[:, 1]] if images.shape[3] == 3 else []
    return np.stack([flat.mean(1), flat.std(1), steps / (2 * flat.shape[1]), *tints], 1)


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
