"""Take labels out of a file, for `send`. The file has either rows with their labels, or only ids and labels."""

import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentwatch.core.errors import BadInput, MissingColumn
from latentwatch.data.chunked import OrderedBatch
from latentwatch.data.label_ids import hash_ids
from latentwatch.data.readers.options import ReadOptions
from latentwatch.data.schema import Schema
from latentwatch.data.schema.from_pandas import columns_of
from latentwatch.data.schema.from_records import own_ids_as_text
from latentwatch.data.schema.names import normalize_name
from latentwatch.data.schema.tables import Table
from latentwatch.data.sources import is_path, open_rows
from latentwatch.data.task import Task

_LABELS_AT_ONCE = 20_000  # Chosen by hand, to stay below the limits on a request.


class Labels(NamedTuple):
    """Hold some labels as they were written, with their ids and their positions in the file."""

    ids: list[str]
    cells: list[Any]
    positions: np.ndarray


def has_only_labels(schema: Schema, rows: Any, **read_options: Any) -> bool:
    """Tell whether a file has ids and labels but not the monitored columns. A pipe is not examined."""
    if is_path(rows) and not Path(rows).is_file():
        return False
    with open_rows(rows, ReadOptions(schema=schema, warns=False, **read_options)) as source:
        table = next(source.chunks())
    if not isinstance(table, pd.DataFrame) or _ids_and_labels(schema, table) is None:
        return False
    try:
        columns_of(schema, table)
    except MissingColumn:  # A file that lacks only some of the columns is a file of rows with a fault.
        return set(map(schema.own_name, table.columns)).isdisjoint(schema.monitored)
    return False


def read_label_file(schema: Schema, task: Task, rows: Any, **read_options: Any) -> Iterator[Labels]:
    """Yield the labels of a file of ids and labels. A row without a label is left out."""
    with open_rows(rows, ReadOptions(schema=schema, **read_options)) as source:
        for table in source.chunks():
            if (found := _ids_and_labels(schema, table)) is None:
                named = dict.fromkeys(filter(None, [schema.id_column, "id"])), dict.fromkeys([schema.label, "label"])
                wanted = (" or ".join(map(repr, names)) for names in named)
                raise BadInput("a file of labels needs a column {} and a column {}".format(*wanted))
            ids, cells = found
            for start in range(0, len(table), _LABELS_AT_ONCE):
                some = slice(start, start + _LABELS_AT_ONCE)
                yield _labels(task, own_ids_as_text(ids[some].tolist()), cells[some], np.asarray(table.index[some]))


def split_labels(task: Task | None, rows: OrderedBatch) -> tuple[OrderedBatch, Labels | None]:
    """Return the rows, each with an id that its label can find, and their labels if they have any.

    A label goes to the latest row with its id. So a row whose id comes again, or that has none, is named by its place.
    """
    if task is None or (cells := rows.batch.labels) is None:
        return rows, None
    ids = np.full(len(rows), None) if rows.batch.ids is None else rows.batch.ids.copy()
    latest = {one: place for place, one in enumerate(hash_ids(map(str, ids)).tolist()) if ids[place]}
    mark = uuid.uuid4().hex[:8]  # This keeps the rows of different files apart.
    for place in set(range(len(rows))) - set(latest.values()):
        ids[place] = f"row {rows.rows[place]} ({mark})"
    labels = _labels(task, ids, cells, rows.rows)
    return (OrderedBatch(replace(rows.batch, ids=ids), rows.rows), labels) if labels.ids else (rows, None)


def _labels(task: Task, ids: np.ndarray | None, cells: np.ndarray, positions: np.ndarray) -> Labels:
    """Check the labels, and return those that are not missing."""
    try:
        present = np.flatnonzero(np.isfinite(task.read_labels(cells)))
    except BadInput as error:
        raise BadInput(error.problem, row=int(positions[error.row or 0]), column=error.column) from None
    named = [None] * len(present) if ids is None else ids[present].tolist()
    if unnamed := [place for place, one in zip(present, named, strict=True) if not one]:
        raise BadInput("a label needs the id of its row", row=int(positions[unnamed[0]]))
    return Labels(list(map(str, named)), cells[present].tolist(), positions[present])


def _ids_and_labels(schema: Schema, table: Table) -> tuple[np.ndarray, np.ndarray] | None:
    ids, cells = _column(schema, table, schema.id_column, "id"), _column(schema, table, schema.label, "label")
    return None if ids is None or cells is None else (ids, cells)


def _column(schema: Schema, table: Table, own: str | None, plain: str) -> np.ndarray | None:
    """Return the cells of the schema's column `own` or, if the table lacks that, of a column that is called `plain`."""
    columns = list(table.items()) if isinstance(table, pd.DataFrame) else []
    found = [cells for name, cells in columns if own and schema.own_name(name) == own]
    found += [cells for name, cells in columns if normalize_name(str(name)) == plain]
    return found[0].to_numpy(object, na_value=None) if found else None
