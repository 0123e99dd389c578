"""Hold the decoded messages of a range of offsets in one partition."""

from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from latentwatch.data.schema import Batch

# `time` is in Unix seconds, and `size` in bytes. A tombstone and a skipped message have no rows.
HEADER = np.dtype([("offset", "<i8"), ("time", "<f8"), ("size", "<i8"), ("rows", "<i8"), ("skipped", "?")])


@dataclass(frozen=True, slots=True)
class Messages:
    """Every message of one partition from the offset `start` up to `stop`. Offsets may have gaps.

    Attributes:
        start: The first offset of the range.
        stop: The offset after the range.
        headers: One `HEADER` for each message.
        rows: The rows of all the messages, or None if they have none.
        extra_columns: The names in the latest messages that the reference lacks.
        last_skipped: The place and the fault of the latest message that could not be used.
    """

    start: int
    stop: int
    headers: np.ndarray = field(default_factory=lambda: np.zeros(0, HEADER))
    rows: Batch | None = None
    extra_columns: list[str] = field(default_factory=list)
    last_skipped: str | None = None

    def __len__(self) -> int:
        return len(self.headers)

    @property
    def size(self) -> int:
        """Return the number of bytes that the messages had in Kafka."""
        return int(self.headers["size"].sum())

    def then(self, later: "Messages") -> "Messages":
        """Return these messages, followed by those of the next range."""
        parts = [one for one in (self.rows, later.rows) if one is not None]
        return Messages(
            self.start,
            later.stop,
            np.concatenate([self.headers, later.headers]),
            Batch.join(parts) if parts else None,
            later.extra_columns if len(later) else self.extra_columns,
            later.last_skipped or self.last_skipped,
        )

    def from_offset(self, offset: int) -> "Messages":
        """Return the messages from an offset on, which must not be before `start`."""
        if offset == self.start:
            return self
        first = int(np.searchsorted(self.headers["offset"], offset))
        return self._part(first, len(self), offset, max(offset, self.stop))

    def first(self, count: int) -> "Messages":
        """Return the first `count` messages. Their range ends where the next message begins."""
        return self if count >= len(self) else self._part(0, count, self.start, int(self.headers["offset"][count]))

    def first_bytes(self, size: float) -> "Messages":
        """Return the fewest first messages that have at least `size` bytes, or all of them."""
        return self.first(int(np.searchsorted(self.headers["size"].cumsum(), size)) + 1)

    def _part(self, first: int, end: int, start: int, stop: int) -> "Messages":
        low, high = (int(self.headers["rows"][:count].sum()) for count in (first, end))
        rows = self.rows[low:high] if self.rows is not None and high > low else None
        return replace(self, start=start, stop=stop, headers=self.headers[first:end], rows=rows)

    def pack(self, tag: str) -> bytes:
        """Encode the messages for another replica. `tag` says under which topic and reference they were read."""
        rows = None if self.rows is None else self.rows.pack()
        fields = self.start, self.stop, self.headers.tobytes(), rows, self.extra_columns, self.last_skipped
        return msgspec.msgpack.encode((tag, *fields))

    @classmethod
    def unpack(cls, packed: bytes, tag: str) -> "Messages | None":
        """Decode what `pack` returned, or return None if it has another tag."""
        found, *fields = msgspec.msgpack.decode(packed)
        if found != tag:
            return None
        start, stop, headers, rows, *notes = fields
        return cls(start, stop, np.frombuffer(headers, HEADER), Batch.unpack(rows) if rows else None, *notes)
