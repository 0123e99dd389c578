"""Describe signals, which are cut into segments. The columns are each channel's level, spread, roughness and gaps."""

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.transfers import upload
from latentwatch.core.errors import BadInput, TooLarge
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.columns import MAX_WIDTH
from latentwatch.detection.inputs.base import LEVELS_PER_UNIT, MIDDLE_LEVEL, GetScales, GridInput

_SUMMARIES = "level", "spread", "roughness", "gaps"
_SEGMENTS_AT_ONCE = 1024  # Chosen by hand, to bound the memory of the float64 copies.
_LARGEST_SAMPLE = 1e30  # Samples are clipped to this, so that their summaries fit in float32.
_LARGEST_DEVIATIONS = 1e3  # Chosen by hand, so that a flow stays finite on a wild sample.


class SignalInput(GridInput):
    """Rows that are successive samples of one or more channels. An item is a segment of `segment` rows."""

    unit = "segments"

    def __init__(self, schema: Schema, segment: int) -> None:
        super().__init__(schema, segment)
        if schema.image or schema.categorical:
            what = "images" if schema.image else f"the categories of {schema.categorical[0]!r}; --ignore them"
            raise BadInput(f"--segment cuts a signal of numbers, not {what}")
        if self.width > MAX_WIDTH:
            raise TooLarge(f"a segment may hold {MAX_WIDTH:,} values, not {segment:,} rows of {schema.width:,} columns")
        self.grid = 1, segment, schema.width
        self.column_names = tuple(f"{channel} {summary}" for summary in _SUMMARIES for channel in schema.numeric)

    @classmethod
    def accepts(cls, schema: Schema, segment: int) -> bool:
        """Accept rows that the user asked to have cut into segments."""
        return segment > 1

    def to_items(self, rows: Batch) -> Batch:
        """Cut the rows into segments, and leave out an incomplete last one. A segment has the id of its first row."""
        length = self.rows_per_item
        count = len(rows) // length
        firsts = rows[: count * length : length]
        return Batch(rows.numbers[: count * length].reshape(count, self.width), firsts.categories, firsts.ids)

    def numeric_columns(self, items: Batch) -> np.ndarray:
        """Return the summaries of each channel in each segment."""
        segments, starts = self._samples(items), range(0, len(items), _SEGMENTS_AT_ONCE)
        return np.concatenate([_summarise(segments[start : start + _SEGMENTS_AT_ONCE]) for start in starts])

    def encode(self, items: Batch, device: torch.device, scales: GetScales | None) -> tuple[Tensor, Tensor | None]:
        """Return the summaries, and the samples standardised by channel and scaled like an image's grey levels."""
        summaries = upload(self.numeric_columns(items), device)
        if scales is None:
            return summaries, None
        centre, scale = (values.reshape(len(_SUMMARIES), -1) for values in scales())
        level, spread = centre[0], np.hypot(centre[1], scale[0])  # The spread within segments and between them.
        standard = (_fill_gaps(self._samples(items), level) - level) / spread
        levels = standard.clip(-_LARGEST_DEVIATIONS, _LARGEST_DEVIATIONS) * LEVELS_PER_UNIT + MIDDLE_LEVEL
        return summaries, upload(levels.astype(np.float32).reshape(len(items), -1), device)

    def _samples(self, items: Batch) -> np.ndarray:
        return items.numbers.reshape(len(items), *self.grid[1:])


def _summarise(segments: np.ndarray) -> np.ndarray:
    """Return the summaries of segments of shape (segments, length, channels)."""
    known, filled = np.isfinite(segments), _fill_gaps(segments, 0)
    summaries = np.stack([filled.mean(1), filled.std(1), np.abs(np.diff(filled, axis=1)).mean(1)])
    return np.concatenate([*np.where(known.any(1), summaries, np.nan), 1 - known.mean(1)], 1)


def _fill_gaps(segments: np.ndarray, blank: np.ndarray | float) -> np.ndarray:
    """Replace each missing sample by the nearest earlier one, or else the first. An empty channel becomes `blank`."""
    known, segments = np.isfinite(segments), segments.astype(float).clip(-_LARGEST_SAMPLE, _LARGEST_SAMPLE)
    if known.all():
        return segments
    source = np.where(known, np.arange(segments.shape[1])[:, None], known.argmax(1, keepdims=True))
    filled = np.take_along_axis(segments, np.maximum.accumulate(source, 1), 1)
    return np.where(known.any(1, keepdims=True), filled, blank)
