"""Define the options for reading a file, and the object that a reader returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from latentwatch.core.errors import BadInput, option
from latentwatch.data.schema import Schema
from latentwatch.data.schema.units import DECIMAL_MARKS

DATE_ORDERS = "day-first", "month-first"


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadOptions:
    """How to read a file. An option that is None is detected from the file.

    Attributes:
        decimal: The decimal mark, "point" or "comma".
        dates: "day-first" or "month-first".
        header: The line that names the columns, counted from 1, or 0 if there is none.
        sheet: The sheet of a workbook, or the array of a .npz file.
        encoding: The encoding of a text file.
        schema: The schema of the monitor that the rows are for.
        as_photos: A folder's images are read as files, for an encoder, and not as pixels.
        every_line: Every line below the header is a row, as in a request. No line is taken for units or a note.
        warns: Log the notes on how the file was read.
        chunk_bytes: The approximate size of a chunk. The default was chosen by hand, and trades memory for speed.
    """

    decimal: str | None = None
    dates: str | None = None
    header: int | None = None
    sheet: str | None = None
    encoding: str | None = None
    schema: Schema | None = None
    as_photos: bool = False
    every_line: bool = False
    warns: bool = True
    chunk_bytes: int = 1 << 22

    def __post_init__(self) -> None:
        for name, value, choices in ("decimal", self.decimal, DECIMAL_MARKS), ("dates", self.dates, DATE_ORDERS):
            if value is not None and value not in choices:
                raise BadInput(option(name) + f" must be {' or '.join(choices)}, not {value!r}")
        if self.header is not None and (not isinstance(self.header, int) or self.header < 0):
            raise BadInput(option("header") + f" must be the number of a line, or 0 for none, not {self.header!r}")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            problem = f" must be a name such as cp1250 or shift_jis, not {self.encoding!r}"
            raise BadInput(option("encoding") + problem) from None


@dataclass(slots=True)
class ChunkReader:
    """Rows that can be read any number of times, one DataFrame or array at a time.

    Attributes:
        chunks: Starts a pass over the rows.
        notes: An ordered set of sentences on how the rows were read. It is complete after one pass.
        omitted: The columns that some rows have no key for. It is complete after one pass.
        resized: The rows are images that were scaled.
        in_memory: The rows are already in memory, so sampling them would save nothing.
        names: The name of each row, if each is a file.
    """

    chunks: Callable[[], Iterator[Any]]
    notes: dict[str, None] = field(default_factory=dict)
    omitted: set[str] = field(default_factory=set)
    resized: bool = False
    in_memory: bool = False
    names: list[str] | None = None
