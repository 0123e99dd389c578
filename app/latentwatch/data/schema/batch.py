"""Hold rows that have been checked against a schema, and pack them for Redis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

_FORMAT = 1


@dataclass(frozen=True, slots=True)
class Batch:
    """Rows that have been checked against a schema.

    Attributes:
        numbers: Shape (rows, numeric columns), in the schema's dtype. A value that is not finite is missing.
        categories: Shape (rows, categorical columns). Each value is a str, or None if it is missing.
        ids: Shape (rows,). Each value is the caller's id for the row, or None.
    """

    numbers: np.ndarray
    categories: np.ndarray
    ids: np.ndarray | None = None

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> Self:
        """Return a batch that has only numeric columns."""
        return cls(numbers, np.empty((len(numbers), 0), object))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | np.ndarray) -> "Batch":
        return Batch(self.numbers[rows], self.categories[rows], None if self.ids is None else self.ids[rows])

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        """Concatenate batches of one schema."""
        if len(batches) == 1:
            return batches[0]
        ids = None
        if any(batch.ids is not None for batch in batches):
            ids = np.concatenate([np.full(len(b), None) if b.ids is None else b.ids for b in batches])
        numbers = np.concatenate([batch.numbers for batch in batches])
        return Batch(numbers, np.concatenate([batch.categories for batch in batches]), ids)

    def pack(self) -> bytes:
        """Encode the batch as the MessagePack bytes that Redis stores."""
        numbers = self.numbers.dtype.str, self.numbers.tobytes()
        ids = None if self.ids is None else self.ids.tolist()
        return msgspec.msgpack.encode((_FORMAT, len(self), *numbers, self.categories.ravel().tolist(), ids))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Decode the bytes that `pack` returned."""
        version, *fields = msgspec.msgpack.decode(packed)
        if version != _FORMAT:
            raise ValueError(f"stored rows have format {version}, and this release reads format {_FORMAT}")
        rows, dtype, numbers, categories, ids = fields
        return cls(
            np.frombuffer(numbers, dtype).reshape(rows, -1),
            np.array(categories, object).reshape(rows, -1),
            None if ids is None else np.array(ids, object),
        )
