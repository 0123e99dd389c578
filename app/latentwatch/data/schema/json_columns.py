"""Turn rows that are JSON objects into a table. Their keys may differ, as many writers omit a null value.

A key is rare if few rows have it. Very many rare keys are the entries of a map, and a column for each would take memory
in proportion to the square of the rows. The two limits for this were chosen by hand.
"""

from collections import Counter
from itertools import chain
from typing import Any

import pandas as pd

from latentwatch.core.errors import MissingColumn
from latentwatch.data.schema.from_records import flattened
from latentwatch.data.schema.schema import Schema

_RARE_SHARE = 0.01
_MOST_RARE = 100


class JsonColumns:
    """The columns of the rows that have been read so far.

    Attributes:
        notes: An ordered set of sentences about keys that were left out.
        omitted: The columns that some rows have no key for.
    """

    def __init__(self, schema: Schema | None = None) -> None:
        self.notes: dict[str, None] = {}
        self.omitted: set[str] = set()
        self._schema, self._spare = schema, _MOST_RARE
        self._columns: dict[Any, None] = {}

    def frame(self, objects: list[dict[Any, Any]]) -> pd.DataFrame:
        """Return the rows as a frame that has every column seen so far."""
        rows = self.admit(objects)
        return pd.DataFrame(rows, columns=list(self._columns), dtype=object)

    def admit(self, objects: list[dict[Any, Any]]) -> list[dict[Any, Any]]:
        """Record the columns of the rows, and return the rows flattened."""
        rows = [flattened(row) for row in objects]
        counts = Counter(chain.from_iterable(rows))
        new, common = [key for key in counts if key not in self._columns], max(2, _RARE_SHARE * len(rows))
        rare = dict.fromkeys(key for key in new if counts[key] < min(common, len(rows)) and not self._is_known(key))
        self._spare -= len(rare)
        if rare and self._spare < 0:
            if not self.notes:
                self.notes[f"Left out the many keys that few rows have, such as {next(iter(rare))!r}."] = None
            # The object that holds them stays as an empty column, so that traffic may have it.
            new = [key for key in new if key not in rare] + [str(key).split(".")[0] for key in rare if "." in str(key)]
        late = new if self._columns else []
        self._columns |= dict.fromkeys(new)
        self.omitted.update(str(key).strip() for key in [*late, *(k for k in self._columns if counts[k] < len(rows))])
        return rows

    def lack_a_column(self) -> bool:
        """Tell whether the schema needs a column that no row has had yet."""
        try:
            if self._schema and self._schema.named:
                self._schema.locate(list(self._columns))
        except MissingColumn:
            return True
        return False

    def _is_known(self, key: Any) -> bool:
        return self._schema is not None and self._schema.own_name(key) is not None
