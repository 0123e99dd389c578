"""What a monitor's rows look like, and how arriving columns are matched to that."""

import reprlib
from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

from latentwatch.data.schema.coerce import as_category, as_number
from latentwatch.data.schema.units import read_duration, read_quantity

MAX_WIDTH = 8192  # values in a row; whitening grows with its square

Kind = Literal["number", "category", "vector", "id", "time", "ignored"]


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    kind: Kind
    note: str = ""  # how it was read, or why it was left out
    length: int = 0  # of a vector, which holds a list of that many numbers in each cell
    missing: tuple[str, ...] = ()  # values that mean "missing" in this column, beyond the usual ones
    optional: bool = False  # some of the reference's rows had no key for it, and so others need none
    # Format 1 lacks the fields below. Their defaults read a cell as that format did.
    unit: str | None = None  # that a number may be written with; empty if it only has marks between thousands
    decimal: str = "."  # the mark in a number that is written with the unit
    duration: bool = False  # text such as "0 days 00:14:42" is read as seconds
    exact: bool = False  # a category's text, such as "NA", is a value in a format that has a null of its own
    words: tuple[str, ...] = ()  # such texts that the reference had as values, which they then are in CSV too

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
        return "a number" + f" in {self.unit!r}" * bool(self.unit) + " with a decimal comma" * (self.decimal == ",")

    @property
    def monitored(self) -> bool:
        return self.kind in ("number", "category", "vector")

    @property
    def elements(self) -> list[str]:
        """The names under which its values are monitored."""
        return [f"{self.name}[{i}]" for i in range(self.length)] if self.kind == "vector" else [self.name]

    def is_among(self, names: Container[str]) -> bool:
        """Itself, or all of its elements."""
        return self.name in names or all(element in names for element in self.elements)
