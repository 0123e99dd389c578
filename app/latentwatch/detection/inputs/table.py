"""Describe tables, whose columns are monitored as they are."""

from latentwatch.data.schema import Schema
from latentwatch.detection.inputs.base import InputKind


class TableInput(InputKind):
    """Rows of numbers and categories. Vectors such as embeddings are tables too."""

    default_statistics = (
        *("God2ks", "Distributions", "Ranges", "Shares", "Moments", "Novelty"),
        *("Overall", "ScoreRelations", "Relations", "Conditionals", "Repeats"),
    )
    novelty_fusion_offset = -0.5  # Chosen by hand. In a table, other statistics see most of what novelty sees.

    @classmethod
    def accepts(cls, schema: Schema, segment: int) -> bool:
        """Accept any rows."""
        return True
