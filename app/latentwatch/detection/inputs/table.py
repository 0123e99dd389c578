"""Describe tables, whose columns are monitored as they are."""

from collections.abc import Collection
from dataclasses import replace

from latentwatch.data.schema import Batch, Schema
from latentwatch.detection.inputs.base import InputKind


class TableInput(InputKind):
    """Rows of numbers and categories. Vectors such as embeddings are tables too."""

    # These are `stored_as` keys, and some differ from the names of their classes.
    default_statistics = (
        *("God2ks", "Distributions", "Ranges", "Shares", "Moments", "Novelty", "Extremes", "Clusters"),
        *("ScoreRelations", "Relations", "Conditionals", "Denoising", "Repeats"),
    )
    novelty_fusion_offset = -0.5  # Chosen by hand. In a table, other statistics see most of what novelty sees.

    @classmethod
    def accepts(cls, schema: Schema, segment: int) -> bool:
        """Accept any rows."""
        return True

    def without_columns(self, names: Collection[str]) -> InputKind:
        """Return the kind whose items are these rows without the named columns."""
        return _PartOfTable(self.schema, names) if names else self


class _PartOfTable(TableInput):
    """A table of which some columns are left out of the items."""

    def __init__(self, schema: Schema, left_out: Collection[str]) -> None:
        super().__init__(schema.replace(columns=tuple(one for one in schema.columns if one.name not in left_out)), 1)
        self._numbers = [position for position, name in enumerate(schema.numeric) if name not in left_out]
        self._categories = [position for position, name in enumerate(schema.categorical) if name not in left_out]

    def to_items(self, rows: Batch) -> Batch:
        """Return the rows without the columns that are left out."""
        return replace(
            rows, numbers=rows.numbers.take(self._numbers, 1), categories=rows.categories[:, self._categories]
        )
