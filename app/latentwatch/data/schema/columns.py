"""Describe one column of a reference, and read its cells."""

import reprlib
from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

from latentwatch.data.schema.coerce import as_category, as_number
from latentwatch.data.schema.units import read_duration, read_quantity

MAX_WIDTH = 8192  # The most values in a row. It was chosen by hand, as the cost of whitening grows with its square.

Kind = Literal["number", "category", "vector", "text", "image", "id", "time", "ignored"]


@dataclass(frozen=True, slots=True)
class EncoderInfo:
    """The name of the model that encodes a text or image column, and the SHA-256 checksum of its file."""

    name: str
    sha256: str

    @property
    def file(self) -> str:
        """Return the name of the encoder's file, which lies beside the manifest."""
        return f"encoder-{self.sha256[:12].replace('/', '')}.safetensors"


@dataclass(frozen=True, slots=True)
class Column:
    """One column of a reference. The names of the fields are stored in the manifest.

    Format 1 lacks the fields from `unit` on. Their defaults read a cell as that format did.

    Attributes:
        name: The column's name in the reference.
        kind: How the column is monitored, or the reason that it is not.
        note: How the column was read, or why it was left out. The summary of `fit` shows it.
        length: The number of values in each cell of a vector.
        missing: Values that mean "missing" in this column, in addition to the usual ones.
        optional: Some rows of the reference had no key for this column, so later rows do not need one.
        unit: The unit that a number may be written with. It is empty if numbers only have thousands separators.
        decimal: The decimal mark of a number that is written with the unit.
        duration: Text such as "0 days 00:14:42" is read as seconds.
        exact: Text such as "NA" is a category's value in a format that has its own null.
        words: The texts of that kind that the reference had as values. They are values in CSV too.
        encoder: The model that encodes a text or image column, if it has one.
    """

    name: str
    kind: Kind
    note: str = ""
    length: int = 0
    missing: tuple[str, ...] = ()
    optional: bool = False
    unit: str | None = None
    decimal: str = "."
    duration: bool = False
    exact: bool = False
    words: tuple[str, ...] = ()
    encoder: EncoderInfo | None = None

    def read_number(self, cell: object) -> float:
        """Return the cell as a float, which is NaN if it is missing. Raise ValueError if it cannot be read."""
        try:
            return as_number(cell, self.missing)
        except ValueError:
            if self.duration:
                number, expected = read_duration(str(cell)), "a duration or a number of seconds"
            elif self.unit is not None:
                number, expected = read_quantity(str(cell), self.unit, self.decimal), self._expected_quantity()
            else:
                raise
        if number is None:
            raise ValueError(f"expected {expected}, got {reprlib.repr(cell)}")
        return number

    def read_category(self, cell: object) -> str | None:
        """Return the cell's canonical text, or None if it is missing. Raise ValueError if it cannot be read."""
        value = as_category(cell, self.exact)
        return None if value in self.missing else value

    def _expected_quantity(self) -> str:
        expected = f"a number in {self.unit!r}" if self.unit else "a number"
        return f"{expected} with a decimal comma" if self.decimal == "," else expected

    @property
    def monitored(self) -> bool:
        """Tell whether the column's values are tested for drift."""
        return self.kind in ("number", "category", "vector", "text", "image")

    @property
    def elements(self) -> list[str]:
        """Return the names under which the column's values are monitored. A vector has one for each element."""
        return [f"{self.name}[{i}]" for i in range(self.length)] if self.kind == "vector" else [self.name]

    def is_among(self, names: Container[str]) -> bool:
        """Tell whether `names` holds the column's name, or the names of all of its elements."""
        return self.name in names or all(element in names for element in self.elements)
