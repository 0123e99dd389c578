"""Read the headers of a request that holds a whole batch."""

from dataclasses import dataclass
from typing import Self

from latentwatch.core.errors import BadInput

PATH = "/v1/monitors/{name}/batches"
HEADERS = {
    "Batch-Rows": "The number of rows in the whole batch, if the body is a random sample of it.",
    "Batch-Id": "A name for the batch, such as its date. A repeat under the same name stores nothing.",
}

_MOST_DIGITS = 12  # Redis's Lua counts in floating point, which is exact up to 15 digits.


@dataclass(slots=True)
class BatchRequest:
    """Hold what a sender has said about its batch.

    Attributes:
        rows: The number of rows in the whole batch, or None if the request has all of them.
        id: The sender's name for the batch. Without one, a batch that equals the one before it is a repeat.
        is_repeat: Whether the monitor had the batch already. It is set when the batch is stored.
    """

    rows: int | None = None
    id: str | None = None
    is_repeat: bool = False

    @classmethod
    def of(cls, headers: dict[str, str]) -> Self:
        """Read the headers, whose names are in lower case."""
        return cls(row_number(headers, "Batch-Rows"), headers.get("batch-id") or None)


def row_number(headers: dict[str, str], name: str) -> int | None:
    """Return the whole number in a header, or None if the header is absent."""
    if (text := headers.get(name.lower())) is None:
        return None
    if not (text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS):
        raise BadInput(f"the header {name} must be a whole number of at most {_MOST_DIGITS} digits")
    return int(text)
