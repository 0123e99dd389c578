"""Describe tables that have content columns, for the whole-row test."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from latentwatch.data.schema import Batch, Column
from latentwatch.detection.content.cells import State, preview
from latentwatch.detection.content.column import ContentColumn, Description
from latentwatch.detection.content.words import SCRIPTS
from latentwatch.detection.inputs import InputKind
from latentwatch.detection.inputs.table import TableInput

_STATES = np.array([state.name.lower() for state in State], object)
_SCRIPTS = np.array(SCRIPTS, object)
# The other statistics look for relations between columns. Among random directions they would only add noise.
_OF_ENCODED = "God2ks", "Distributions", "Ranges", "Shares", "Moments", "Repeats", "Unfamiliar"
LOGARITHMIC = "length", "size"  # An item has the logarithm of these measures.


@dataclass(frozen=True, slots=True)
class DescribedBatch(Batch):
    """A batch with the description of each content column. A part of it is a plain batch again."""

    descriptions: tuple[Description, ...] = field(default=(), repr=False)


@dataclass(frozen=True, slots=True)
class Example:
    """Show one cell of a content column beside the most similar cell of the reference.

    Attributes:
        column: The column's name.
        row: The row's position in its window.
        state: "familiar", "unfamiliar", "foreign", "missing" or "blank".
        shown: The start of its text, or its thumbnail as a JPEG. A vector and a corrupt photo have none.
        nearest: The same of the reference's nearest row.
        nearest_row: That row's position among those that were fitted, or None if there is no embedding.
    """

    column: str
    row: int
    state: str
    shown: str | bytes | None = field(repr=False)
    nearest: str | bytes | None = field(repr=False)
    nearest_row: int | None


class ContentInput(TableInput):
    """A table with content columns. In an item, a few numbers and categories stand for each text or photo.

    A long vector stays as it is. This kind needs fitted columns, so it is not in the registry.

    Attributes:
        contents: The content columns.
        parts: For each of them, the positions of the item's columns that belong to it.
        owners: The content column that each of those belongs to, by name.
        distance_columns: For each column with an encoder, the position of its distance.
        group_columns: The position of its group.
        is_only_encoded: Whether every monitored column has an encoder.
    """

    default_statistics: tuple[str, ...]  # type: ignore[assignment]

    def __init__(self, table: InputKind, contents: Sequence[ContentColumn]) -> None:
        self._table, self.contents = table, contents
        columns = [one for one in table.schema.columns if one not in table.schema.contents]
        members: list[list[str]] = []
        for one in contents:
            name, added = one.source.name, _columns_for(one)
            columns += added
            # A wide array without names has no vector column, and all of its numbers are the elements.
            own = added or [column for column in table.schema.vectors if column.name == name] or table.schema.scalars
            members.append([element for column in own for element in column.elements])
        super().__init__(table.schema.replace(columns=tuple(columns)), 1)
        places = {name: position for position, name in enumerate(self.column_names)}
        self.parts = [np.array([places[name] for name in names]) for names in members]
        self.owners = {name: one.source.name for one, names in zip(contents, members, strict=True) for name in names}
        encoded = [(one, parts) for one, parts in zip(contents, self.parts, strict=True) if one.encoder]
        self.distance_columns = [int(parts[len(one.measures)]) for one, parts in encoded]
        self.group_columns = [int(parts[-1]) for _, parts in encoded]
        self.is_only_encoded = sum(len(parts) for _, parts in encoded) == len(places)
        if len(self.owners) == len(places) and all(one.source.kind != "vector" for one in contents):
            self.default_flow = "whiten"  # The distances and the groups find what a trained flow would.
        if encoded:
            self.default_statistics = _OF_ENCODED if self.is_only_encoded else (*self.default_statistics, "Unfamiliar")

    def to_items(self, rows: Batch) -> DescribedBatch:
        """Describe the content columns, unless that was done, and add their numbers and categories to the rows."""
        if isinstance(rows, DescribedBatch):
            descriptions = rows.descriptions
        else:
            descriptions = tuple(one.describe(rows) for one in self.contents)
        table = self._table.to_items(rows)
        numbers, categories = table.numbers, table.categories
        for column, description in zip(self.contents, descriptions, strict=True):
            if column.source.kind != "vector":
                numbers = np.column_stack([numbers, *_numbers(column, description)])
                categories = np.column_stack([categories, *_categories(column, description)])
        return DescribedBatch(numbers, categories, rows.ids, rows.times, rows.labels, rows.contents, descriptions)

    def examples(self, items: DescribedBatch, rows: Sequence[int]) -> list[Example]:
        """Return the content cells of these rows, each beside its nearest row of the reference."""
        examples = []
        for column, description in zip(self.contents, items.descriptions, strict=True):
            source, neighbours = column.source, column.neighbours
            for row in rows:
                anchor, state = int(description.nearest[row]), _STATES[description.states[row]]
                shown = None if source.kind == "vector" else preview(source.cells(items)[row])
                nearest = column.previews[anchor] if anchor >= 0 and column.previews else None
                place = int(neighbours.rows[anchor]) if neighbours and anchor >= 0 else None
                examples.append(Example(source.name, row, state, shown, nearest, place))
        return examples


def _columns_for(column: ContentColumn) -> list[Column]:
    """Return the columns that stand for a text or a photo. Their names are never shown."""
    if column.source.kind == "vector":
        return []
    name, count = column.source.name, len(column.measures)
    count += 1 + column.learned.directions.shape[1] if column.encoder else 0
    categories = ["state", *["script"] * (column.source.kind == "text"), *["group"] * bool(column.encoder)]
    numbers = Column(f"{name} (described)", "vector", length=count)
    return [numbers, *(Column(f"{name} (its {part})", "category") for part in categories)]


def _numbers(column: ContentColumn, description: Description) -> list[np.ndarray]:
    measures = zip(column.measures, description.measures.T, strict=True)
    numbers = [np.log(values) if name in LOGARITHMIC else values for name, values in measures]
    return [*numbers, description.distances, description.projections] if column.encoder else numbers


def _categories(column: ContentColumn, description: Description) -> list[np.ndarray]:
    categories = [_STATES[description.states]]
    if column.source.kind == "text":
        categories.append(_SCRIPTS[description.scripts])
    if column.encoder:
        categories.append(description.groups.astype(str).astype(object))
    return categories
