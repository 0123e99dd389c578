"""Describe a monitor's rows, and match the columns that arrive to them."""

import hashlib
import math
from collections import Counter
from collections.abc import Container, Sequence
from functools import cached_property
from typing import Any, Literal

import msgspec
import numpy as np

from latentwatch.core.errors import BadInput, MissingColumn
from latentwatch.data.schema.coerce import as_number, is_number
from latentwatch.data.schema.columns import Column, Kind
from latentwatch.data.schema.names import are_positions, compact_name, normalize_name


class Schema(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    columns: tuple[Column, ...]  # every column of the reference, in its order; none for images
    named: bool = True  # False when the names are ours, as for an array
    shape: tuple[int, ...] = ()  # of one of the reference's rows as it was given, if it had several axes
    image: tuple[int, ...] | None = None  # (H, W) or (H, W, 3)
    pixel_max: int = msgspec.field(
        default=255, name="white"
    )  # a white pixel, in images of any type but uint8: 255 or 1
    resized: bool = False  # the reference's images were scaled to that shape, and so others are
    dtype: Literal["float64", "float32", "uint8"] = "float64"
    time: str | None = None  # the column that orders the rows
    # What `fit` was told. It settles a later file that could be read either way.
    decimal: str | None = None
    dates: str | None = None
    notes: tuple[str, ...] = ()  # how the reference's file was read

    @cached_property
    def scalars(self) -> tuple[Column, ...]:
        return self._of_kind("number")

    @cached_property
    def vectors(self) -> tuple[Column, ...]:
        return self._of_kind("vector")

    @cached_property
    def category_columns(self) -> tuple[Column, ...]:
        return self._of_kind("category")

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """Single numbers, then the elements of each vector."""
        return tuple(name for column in self.scalars + self.vectors for name in column.elements)

    @cached_property
    def categorical(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.category_columns)

    @cached_property
    def exact_categories(self) -> tuple[bool, ...]:
        return tuple(column.exact for column in self.category_columns)

    @cached_property
    def monitored(self) -> tuple[str, ...]:
        """In the order of a batch: numbers, then categories."""
        return self.numeric + self.categorical

    @cached_property
    def optional(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.optional)

    @cached_property
    def id_column(self) -> str | None:
        return next((column.name for column in self.columns if column.kind == "id"), None)

    @cached_property
    def width(self) -> int:
        return math.prod(self.image) if self.image else len(self.monitored)

    @cached_property
    def layout(self) -> str:
        """Equal for two schemas when a batch stored under one can be read under the other."""
        # A batch that was stored without such words has null in their place.
        words = [(column.name, column.words) for column in self.category_columns if column.words]
        return hashlib.sha256(repr((self.numeric, self.categorical, self.image, *words)).encode()).hexdigest()[:12]

    @cached_property
    def objects(self) -> dict[str, list[str]]:
        """The columns, like "user.age", that may arrive in each object, by its squeezed name."""
        members: dict[str, list[str]] = {}
        for column in self.columns:
            path = compact_name(column.name).split(".")
            for end in range(1, len(path)):
                members.setdefault(".".join(path[:end]), []).append(column.name)
        return members

    @cached_property
    def missing_numbers(self) -> np.ndarray:
        """(marks, numeric columns): the numbers that mean "missing" in each column, padded with NaN."""
        marks = [[as_number(mark) for mark in column.missing if is_number(mark)] for column in self.scalars]
        table = np.full((max(map(len, marks), default=0), len(self.numeric)), np.nan)
        for position, own in enumerate(marks):
            table[: len(own), position] = own
        return table

    @cached_property
    def accessors(self) -> dict[object, Any]:
        """The cache of `picking`."""
        return {}

    def replace(self, **changes: Any) -> "Schema":
        """Return a copy of the schema with some fields changed."""
        return msgspec.structs.replace(self, **changes)

    def names_by_position(self, width: int, row: int | None = None) -> list[str]:
        """The names of a row without any: every column of the reference, or the monitored; vectors may be spread."""
        if width in self._by_position:
            return list(self._by_position[width])
        names = [column.name for column in self.columns if column.monitored]
        everything = f" (or {len(self.columns)}, with the left-out columns)" * (len(self.columns) > len(names))
        spread = f" (or {self.width}, with each list spread out)" * (self.width > len(names))
        problem = f"expected {len(names)} values{everything}{spread}, got {width}"
        if width >= len(names):
            raise BadInput(f"{problem}: {names[-1]!r} is the last", row=row)
        error = MissingColumn(f"{problem}: it ends before column {names[width]!r}", row=row)
        error.column = names[width]  # the message names it already
        raise error

    def locate(self, names: Sequence[object], row: int | None = None) -> dict[str, int]:
        """Where each of our columns stands among `names`. A monitored one must be there, unless it is optional."""
        found: dict[str, int] = {}
        names = self._as_own_labels(names)
        exact = self._exact.keys() & map(str, names)
        for position, name in enumerate(names):
            if (ours := self.own_name(name)) is None or (
                ours in exact and normalize_name(ours) != normalize_name(name)
            ):
                continue  # studyName beside study_name is another column
            if found.setdefault(ours, position) != position:
                raise BadInput("given twice", row=row, column=ours)
        for column in self.columns:
            if column.monitored and not column.optional and not column.is_among(found):
                advice = f"if traffic never has it, fit with --ignore {column.name!r}"
                raise MissingColumn(f"missing. Send null for an unknown value; {advice}", row=row, column=column.name)
        return found

    def absent(self, found: Container[str]) -> list[str]:
        """The optional columns that `locate` did not find, whose values are missing."""
        return [column.name for column in self.optional if not column.is_among(found)]

    def own_name(self, name: object) -> str | None:
        text = str(name)
        return (
            text
            if text in self._exact
            else self._by_normalized_name.get(normalize_name(text)) or self._by_compact_name.get(compact_name(text))
        )

    def goes_by_name(self, names: Sequence[object]) -> bool:
        """Tell whether columns with these labels are matched by label, and not by position.

        An array has only our names, and a frame may have only pandas' 0, 1, 2. Then every label must match.
        """
        if self.image or (self.named and not are_positions(names)):
            return not self.image
        found = set(map(self.own_name, self._as_own_labels(names)))
        return found.issuperset(column.name for column in self.columns if column.monitored)

    def _as_own_labels(self, names: Sequence[object]) -> Sequence[object]:
        """Turn 2, 0, 1 into x2, x0, x1, for a reference whose columns were only numbered."""
        if self.named:
            return names
        renamed = [f"x{normalize_name(name)}" for name in names]
        return renamed if all(name in self._exact for name in renamed) else names

    def _of_kind(self, kind: Kind) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.kind == kind)

    @cached_property
    def _by_position(self) -> dict[int, list[str]]:
        monitored = [column for column in self.columns if column.monitored]
        spread = [[name for column in some for name in column.elements] for some in (self.columns, monitored)]
        whole = [[column.name for column in some] for some in (monitored, self.columns)]
        return {len(names): names for names in spread + whole}  # of two that are equally long, the later

    @cached_property
    def _exact(self) -> dict[str, None]:
        return dict.fromkeys([*self.numeric, *(column.name for column in self.columns)])

    @cached_property
    def _by_normalized_name(self) -> dict[str, str]:
        return {normalize_name(name): name for name in self._exact}

    @cached_property
    def _by_compact_name(self) -> dict[str, str]:
        """But for names such as x1_1 and x11, which it would confuse."""
        counts = Counter(map(compact_name, self._exact))
        return {short: name for name in self._exact if counts[short := compact_name(name)] == 1}
