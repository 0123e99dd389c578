"""What a monitor's rows look like, and how arriving columns are matched to that."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from latentwatch.errors import BadInput

MAX_WIDTH = 8192  # values in a row; whitening grows with its square

Kind = Literal["number", "category", "id", "time", "ignored"]


def fold(name: object) -> str:
    """Column names match whatever their letter case or padding."""
    return str(name).strip().casefold()


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    kind: Kind
    note: str = ""  # how it was read, or why it was left out

    @property
    def monitored(self) -> bool:
        return self.kind in ("number", "category")


@dataclass(frozen=True, kw_only=True)
class Schema:
    columns: tuple[Column, ...]  # every column of the reference, in its order; none for images
    named: bool = True  # False when the names are ours, as for an array
    image: tuple[int, ...] | None = None  # (H, W) or (H, W, 3)
    dtype: Literal["float64", "float32", "uint8"] = "float64"
    time: str | None = None  # the column that orders the rows

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if column.kind == "number")

    @cached_property
    def categorical(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if column.kind == "category")

    @cached_property
    def monitored(self) -> tuple[str, ...]:
        """In the order of a batch: numbers, then categories."""
        return self.numeric + self.categorical

    @cached_property
    def id_column(self) -> str | None:
        return next((column.name for column in self.columns if column.kind == "id"), None)

    @cached_property
    def width(self) -> int:
        return math.prod(self.image) if self.image else len(self.monitored)

    @cached_property
    def layout(self) -> str:
        """Equal for two schemas when a batch stored under one can be read under the other."""
        return hashlib.sha256(repr((self.numeric, self.categorical, self.image)).encode()).hexdigest()[:12]

    def names_by_position(self, width: int, row: int | None = None) -> list[str]:
        """The names of a row without any: it holds either every column of the reference, or the monitored."""
        if width == len(self.columns):
            return [column.name for column in self.columns]
        if width == self.width:
            return [column.name for column in self.columns if column.monitored]
        everything = f" (or {len(self.columns)}, with the left-out columns)" * (len(self.columns) > self.width)
        names = self.names_by_position(self.width)
        where = f"it ends before column {names[width]!r}" if width < self.width else f"{names[-1]!r} is the last"
        raise BadInput(f"expected {self.width} values{everything}, got {width}: {where}", row=row)

    def locate(self, names: Sequence[object], row: int | None = None) -> dict[str, int]:
        """Where each of our columns stands among `names`. Every monitored column must be there."""
        found: dict[str, int] = {}
        for position, name in enumerate(names):
            ours = name if name in self._exact else self._folded.get(fold(name))
            if ours is not None and found.setdefault(str(ours), position) != position:
                raise BadInput("given twice", row=row, column=str(ours))
        for name in self.monitored:
            if name not in found:
                hint = f"missing. Send null for an unknown value; if traffic never has it, fit with --ignore {name!r}"
                raise BadInput(hint, row=row, column=name)
        return found

    @cached_property
    def _exact(self) -> frozenset[str]:
        return frozenset(column.name for column in self.columns)

    @cached_property
    def _folded(self) -> dict[str, str]:
        return {fold(column.name): column.name for column in self.columns}
