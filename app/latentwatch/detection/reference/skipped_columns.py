"""Keep the reference's values of the calendar and context columns, which only the charts read."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.data.schema import Batch, Schema
from latentwatch.detection.preprocessing.stored import Stored, stored


@dataclass(frozen=True)
class SkippedColumns(Stored):
    """The columns that the whole-row test leaves out, in all rows of the reference."""

    stored_as = "SkippedColumns"
    packed: Tensor = stored("rows")

    @classmethod
    def fit(cls, schema: Schema, rows: Batch, names: Collection[str]) -> Self:
        """Keep the named columns of the reference's rows."""
        numbers, categories = (np.isin(kind, list(names)) for kind in (schema.numeric, schema.categorical))
        packed = Batch(rows.numbers[:, numbers], rows.categories[:, categories]).pack()
        return cls(torch.frombuffer(bytearray(packed), dtype=torch.uint8))

    @cached_property
    def rows(self) -> Batch:
        """Return the rows. The columns of each kind are in the schema's order."""
        return Batch.unpack(self.packed.numpy().tobytes())
