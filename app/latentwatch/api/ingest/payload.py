"""A request's rows, decoded but not yet read under a schema."""

from dataclasses import dataclass
from typing import Any

from latentwatch.schema import Batch, Schema
from latentwatch.schema.cells import batch_from_rows


@dataclass(frozen=True, slots=True)
class Payload:
    rows: list[Any]
    ids: Any = None

    def batch(self, schema: Schema) -> tuple[Batch, list[str]]:
        """The rows, and the names of any columns that the schema lacks."""
        return batch_from_rows(schema, self.rows, self.ids)

    def records(self) -> list[Any]:
        """The rows as plain dicts or lists, for a monitor that has no schema yet."""
        return self.rows
