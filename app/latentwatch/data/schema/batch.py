"""Hold rows that have been checked against a schema, and pack them for Redis."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import msgspec
import numpy as np

from latentwatch.data.schema.photo_cells import photo_bytes

_FORMAT, _FORMAT_WITH_TIMES, _FORMAT_WITH_CONTENTS = 1, 2, 3


@dataclass(frozen=True, slots=True)
class Batch:
    """Rows that have been checked against a schema.

    Attributes:
        numbers: Shape (rows, numeric columns), in the schema's dtype. A value that is not finite is missing.
        categories: Shape (rows, categorical columns). Each value is a str, or None if it is missing.
        ids: Shape (rows,). Each value is the caller's id for the row, or None.
        times: Shape (rows,). Each value is the row's time in Unix seconds, or NaN if it is unknown. A time that was
            written without a zone is read as UTC. The whole array is None if the rows came without times.
        labels: Shape (rows,). Each value is the cell of the label's column, or None. Only a table that has that column
            gives them, and `pack` leaves them out.
        contents: Shape (rows, text and image columns), or None if the schema has none. A text is a str. A photo is the
            bytes of its file or, until the batch is packed, the file's path. A missing cell is None.
    """

    numbers: np.ndarray
    categories: np.ndarray
    ids: np.ndarray | None = None
    times: np.ndarray | None = None
    labels: np.ndarray | None = None
    contents: np.ndarray | None = field(default=None, repr=False)

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> Self:
        """Return a batch that has only numeric columns."""
        return cls(numbers, np.empty((len(numbers), 0), object))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | np.ndarray) -> "Batch":
        ids = None if self.ids is None else self.ids[rows]
        times = None if self.times is None else self.times[rows]
        labels = None if self.labels is None else self.labels[rows]
        contents = None if self.contents is None else self.contents[rows]
        return Batch(self.numbers[rows], self.categories[rows], ids, times, labels, contents)

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        """Concatenate batches of one schema."""
        if len(batches) == 1:
            return batches[0]
        ids = times = labels = contents = None
        if any(batch.times is not None for batch in batches):
            times = np.concatenate([np.full(len(b), np.nan) if b.times is None else b.times for b in batches])
        if any(batch.ids is not None for batch in batches):
            ids = np.concatenate([np.full(len(b), None) if b.ids is None else b.ids for b in batches])
        if any(batch.labels is not None for batch in batches):
            labels = np.concatenate([np.full(len(b), None) if b.labels is None else b.labels for b in batches])
        if batches[0].contents is not None:
            contents = np.concatenate([batch.contents for batch in batches])
        numbers = np.concatenate([batch.numbers for batch in batches])
        return Batch(numbers, np.concatenate([batch.categories for batch in batches]), ids, times, labels, contents)

    def pack(self) -> bytes:
        """Encode the batch as the MessagePack bytes that Redis stores."""
        numbers = self.numbers.dtype.str, self.numbers.tobytes()
        ids = None if self.ids is None else self.ids.tolist()
        fields = len(self), *numbers, self.categories.ravel().tolist(), ids
        if self.contents is not None:
            times = None if self.times is None else self.times.astype("<f8").tobytes()
            cells = self.contents.ravel().tolist()
            return msgspec.msgpack.encode((_FORMAT_WITH_CONTENTS, *fields, times, cells), enc_hook=photo_bytes)
        if self.times is None:
            return msgspec.msgpack.encode((_FORMAT, *fields))
        return msgspec.msgpack.encode((_FORMAT_WITH_TIMES, *fields, self.times.astype("<f8").tobytes()))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Decode the bytes that `pack` returned."""
        version, *fields = msgspec.msgpack.decode(packed)
        if version not in (_FORMAT, _FORMAT_WITH_TIMES, _FORMAT_WITH_CONTENTS):
            raise ValueError(f"stored rows have format {version}, and this release reads up to {_FORMAT_WITH_CONTENTS}")
        rows, dtype, numbers, categories, ids, *later = fields
        times, contents = (*later, None, None)[:2]
        return cls(
            np.frombuffer(numbers, dtype).reshape(rows, -1),
            np.array(categories, object).reshape(rows, -1),
            None if ids is None else np.array(ids, object),
            None if times is None else np.frombuffer(times, "<f8"),
            contents=None if contents is None else np.array(contents, object).reshape(rows, -1),
        )
