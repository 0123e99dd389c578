"""Describe a monitor's rows, and match the columns that arrive to them."""

import hashlib
import math
from collections import Counter
from collections.abc import Container, Sequence
from functools import cached_property
from typing import Any, Literal

import msgspec
import numpy as np

from latentwatch.core.errors import BadInput, MissingColumn, option
from latentwatch.data.schema.coerce import as_number, is_number
from latentwatch.data.schema.columns import Column, EncoderInfo, Kind
from latentwatch.data.schema.names import are_positions, compact_name, normalize_name
from latentwatch.data.schema.text_cells import MESSAGES

_CELL_SIZES = {"text": 128, "image": 16_384}  # Chosen by hand: a usual cell takes as much memory as this many numbers.


class Schema(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """The columns of a monitor's rows. It is stored in the manifest.

    Attributes:
        columns: Every column of the reference, in order. Images have none.
        named: False if the reference had no column names, so that its columns are called x0, x1 and so on.
        shape: The shape of one row of the reference as it was given, if it had several axes.
        image: The shape of an image, (H, W) or (H, W, 3), or None if the rows are not images.
        pixel_max: The value of a white pixel, 255 or 1, in images of any type except uint8.
        resized: The reference's images were scaled to `image`, so later images are scaled too.
        dtype: The type in which a batch holds its numbers.
        time: The column that orders the rows.
        time_format: The format of that column in the reference, as `TimeParser.format`. Format 1 lacks it.
        label: The column of the labels of the user's model. It is left out, so traffic need not have it.
        decimal: The decimal mark that `fit` was given. It decides for a later file that is ambiguous.
        dates: The order of day and month that `fit` was given. It is used in the same way.
        notes: Sentences that say how the reference's file was read.
    """

    columns: tuple[Column, ...]
    named: bool = True
    shape: tuple[int, ...] = ()
    image: tuple[int, ...] | None = None
    pixel_max: int = msgspec.field(default=255, name="white")  # "white" is the stored key.
    resized: bool = False
    dtype: Literal["float64", "float32", "uint8"] = "float64"
    time: str | None = None
    time_format: str | None = None
    label: str | None = None
    decimal: str | None = None
    dates: str | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def scalars(self) -> tuple[Column, ...]:
        """Return the columns that hold one number in each cell."""
        return self._of_kind("number")

    @cached_property
    def vectors(self) -> tuple[Column, ...]:
        """Return the columns that hold a list of numbers in each cell."""
        return self._of_kind("vector")

    @cached_property
    def category_columns(self) -> tuple[Column, ...]:
        """Return the columns that hold categories."""
        return self._of_kind("category")

    @cached_property
    def contents(self) -> tuple[Column, ...]:
        """Return the columns that hold text or photos, in the order of `Batch.contents`."""
        return tuple(column for column in self.columns if column.kind in ("text", "image"))

    @cached_property
    def encoders(self) -> tuple[EncoderInfo, ...]:
        """Return the encoders of those columns. Each has one file in the reference's folder."""
        return tuple({one.encoder.sha256: one.encoder for one in self.contents if one.encoder}.values())

    @cached_property
    def only_content(self) -> Column | None:
        """Return the column of text or photos if nothing else is monitored. A row may then be a bare cell."""
        return self.contents[0] if len(self.contents) == self.width == 1 else None

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """Return the names of the scalar columns, followed by those of the elements of each vector."""
        return tuple(name for column in self.scalars + self.vectors for name in column.elements)

    @cached_property
    def categorical(self) -> tuple[str, ...]:
        """Return the names of the category columns."""
        return tuple(column.name for column in self.category_columns)

    @cached_property
    def exact_categories(self) -> tuple[bool, ...]:
        """Return `Column.exact` for each category column."""
        return tuple(column.exact for column in self.category_columns)

    @cached_property
    def monitored(self) -> tuple[str, ...]:
        """Return the names of the monitored numbers and then those of the categories, in the order of a batch."""
        return self.numeric + self.categorical

    @cached_property
    def optional(self) -> tuple[Column, ...]:
        """Return the columns that a row may omit."""
        return tuple(column for column in self.columns if column.optional)

    @cached_property
    def id_column(self) -> str | None:
        """Return the name of the first column of ids, if there is one."""
        return next((column.name for column in self.columns if column.kind == "id"), None)

    @cached_property
    def width(self) -> int:
        """Return the number of monitored values in a row. A text or a photo is one value."""
        return math.prod(self.image) if self.image else len(self.monitored) + len(self.contents)

    @cached_property
    def row_size(self) -> int:
        """Estimate the memory that a row takes, as a count of numbers. Use it to decide how many rows to hold."""
        return self.width + sum(_CELL_SIZES[column.kind] for column in self.contents)

    @cached_property
    def layout(self) -> str:
        """Return a hash that is equal for two schemas if a batch stored under one can be read under the other."""
        # A batch that was stored without such words has null in their place.
        words = [(column.name, column.words) for column in self.category_columns if column.words]
        parts = self.numeric, self.categorical, self.image, *words, *((one.name, one.kind) for one in self.contents)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]

    @cached_property
    def objects(self) -> dict[str, list[str]]:
        """Return the columns, such as "user.age", that may arrive in each nested object, by its compact name."""
        members: dict[str, list[str]] = {}
        for column in self.columns:
            path = compact_name(column.name).split(".")
            for end in range(1, len(path)):
                members.setdefault(".".join(path[:end]), []).append(column.name)
        return members

    @cached_property
    def missing_numbers(self) -> np.ndarray:
        """Return the numbers that mean "missing" as an array (marks, numeric columns), padded with NaN."""
        marks = [[as_number(mark) for mark in column.missing if is_number(mark)] for column in self.scalars]
        table = np.full((max(map(len, marks), default=0), len(self.numeric)), np.nan)
        for position, own in enumerate(marks):
            table[: len(own), position] = own
        return table

    @cached_property
    def accessors(self) -> dict[object, Any]:
        """Return the cache that `row_accessors.accessor_for` fills."""
        return {}

    @cached_property
    def located(self) -> dict[object, dict[str, int]]:
        """Return the cache in which `from_pandas` keeps the positions of the columns for each list of names."""
        return {}

    def replace(self, **changes: Any) -> "Schema":
        """Return a copy of the schema with some fields changed."""
        return msgspec.structs.replace(self, **changes)

    def names_by_position(self, width: int, row: int | None = None) -> list[str]:
        """Return the column names for a row of `width` values that has no names.

        Such a row holds either all of the reference's columns or only the monitored ones. A vector may be one list, or
        one value for each element. `row` is the row's number in an error.
        """
        if width in self._by_position:
            return list(self._by_position[width])
        names = [column.name for column in self.columns if column.monitored]
        everything = f" (or {len(self.columns)}, with the left-out columns)" if len(self.columns) > len(names) else ""
        spread = f" (or {self.width}, with each list spread out)" if self.width > len(names) else ""
        problem = f"expected {len(names)} values{everything}{spread}, got {width}"
        if width >= len(names):
            raise BadInput(f"{problem}: {names[-1]!r} is the last", row=row)
        error = MissingColumn(f"{problem}: it ends before column {names[width]!r}", row=row)
        error.column = names[width]  # The message already names the column.
        raise error

    def locate(self, names: Sequence[object], row: int | None = None) -> dict[str, int]:
        """Return the position of each column in `names`. Every monitored column must be there or be optional."""
        found: dict[str, int] = {}
        names = self._as_own_labels(names)
        exact = self._exact.keys() & map(str, names)
        for position, name in enumerate(names):
            if (ours := self.own_name(name)) is None or (
                ours in exact and normalize_name(ours) != normalize_name(name)
            ):
                continue  # When study_name is present, studyName is a different column.
            if found.setdefault(ours, position) != position:
                raise BadInput("given twice", row=row, column=ours)
        if self.contents and MESSAGES in names and MESSAGES not in found:
            # A chat request stands for the one text column that the row lacks.
            lacking = [column.name for column in self.contents if column.kind == "text" and column.name not in found]
            found |= {lacking[0]: names.index(MESSAGES)} if len(lacking) == 1 else {}
        for column in self.columns:
            if column.monitored and not column.optional and not column.is_among(found):
                problem = "missing from the row. Send null for an unknown value, or if traffic never has it, fit with "
                raise MissingColumn(problem + option("ignore", [column.name]), row=row, column=column.name)
        return found

    def absent(self, found: Container[str]) -> list[str]:
        """Return the optional columns that `locate` did not find. Their values count as missing."""
        return [column.name for column in self.optional if not column.is_among(found)]

    def own_name(self, name: object) -> str | None:
        """Return the schema's name for a label, or None if it has no such column."""
        if (text := str(name)) in self._exact:
            return text
        return self._by_normalized_name.get(normalize_name(text)) or self._by_compact_name.get(compact_name(text))

    def goes_by_name(self, names: Sequence[object]) -> bool:
        """Tell whether columns with these labels are matched by label, and not by position.

        If the reference had no names, or the labels are pandas' defaults 0, 1, 2, they are matched by label only when
        they include every monitored column.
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
        unlabelled = [column for column in self.columns if column.name != self.label]
        spread = [[name for one in some for name in one.elements] for some in (unlabelled, self.columns, monitored)]
        whole = [[column.name for column in some] for some in (unlabelled, monitored, self.columns)]
        return {len(names): names for names in spread + whole}  # Of two with the same length, the later wins.

    @cached_property
    def _exact(self) -> dict[str, None]:
        return dict.fromkeys([*self.numeric, *(column.name for column in self.columns)])

    @cached_property
    def _by_normalized_name(self) -> dict[str, str]:
        return {normalize_name(name): name for name in self._exact}

    @cached_property
    def _by_compact_name(self) -> dict[str, str]:
        """Map compact names to names, except where two names such as x1_1 and x11 have the same one."""
        counts = Counter(map(compact_name, self._exact))
        return {short: name for name in self._exact if counts[short := compact_name(name)] == 1}
