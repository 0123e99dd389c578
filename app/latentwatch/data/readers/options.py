"""How to read a file where it could be read in two ways, and what a reader hands back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from latentwatch.core.errors import BadInput
from latentwatch.data.schema.schema import Schema
from latentwatch.data.schema.units import DECIMAL_MARKS

DATE_ORDERS = "day-first", "month-first"


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadOptions:
    """An option that is None is worked out from the file."""

    decimal: str | None = None
    dates: str | None = None
    header: int | None = None  # the line that names the columns, from 1; 0 if none does
    sheet: str | None = None
    encoding: str | None = None
    schema: Schema | None = None  # of the monitor that the rows are for
    every_line: bool = False  # below the header, each line of a request is a row: none is taken for units or a note
    warns: bool = True  # logs the notes on how the file was read
    chunk_bytes: int = 1 << 22

    def __post_init__(self) -> None:
        for option, value, choices in ("decimal", self.decimal, DECIMAL_MARKS), ("dates", self.dates, DATE_ORDERS):
            if value is not None and value not in choices:
                raise BadInput(f"--{option} must be {' or '.join(choices)}, not {value!r}")
        if self.header is not None and (not isinstance(self.header, int) or self.header < 0):
            raise BadInput(f"--header must be the number of a line, or 0 for none, not {self.header!r}")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise BadInput(f"--encoding must be a name such as cp1250 or shift_jis, not {self.encoding!r}") from None


@dataclass(slots=True)
class ChunkReader:
    """Rows that can be gone through any number of times, a DataFrame or an array at a time."""

    chunks: Callable[[], Iterator[Any]]
    notes: dict[str, None] = field(default_factory=dict)  # an ordered set; complete after one pass
    omitted: set[str] = field(default_factory=set)  # the columns that some rows have no key for; likewise
    resized: bool = False  # images were scaled
    in_memory: bool = False
