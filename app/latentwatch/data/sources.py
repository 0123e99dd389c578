"""Load rows from any source: a path, or a table in memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentwatch.core.errors import BadInput
from latentwatch.data.readers.formats import open_file
from latentwatch.data.readers.options import ChunkReader, ReadOptions
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.from_numpy import as_rows
from latentwatch.data.schema.from_pandas import batch_of_table
from latentwatch.data.schema.from_records import (
    batch_from_rows,
    own_ids_as_text,
)
from latentwatch.data.schema.json_columns import JsonColumns
from latentwatch.data.schema.photo_cells import is_image_file, is_pillow_image
from latentwatch.data.schema.tables import FOLDER, Table, as_table, join_tables
from latentwatch.data.schema.text_cells import is_conversation


def is_path(rows: Any) -> bool:
    """Tell whether `rows` names a file or a folder."""
    return isinstance(rows, str | os.PathLike)


@contextmanager
def open_rows(rows: Any, options: ReadOptions) -> Iterator[ChunkReader]:
    """Open a path, or anything that `as_table` accepts, as a reader that has at least one chunk."""
    if not is_path(rows):
        table = as_table(rows, keys := JsonColumns(options.schema))
        if isinstance(table, pd.DataFrame):
            table = table.copy(deep=False)
            table.index = pd.RangeIndex(len(table))
            if isinstance(rows, pd.DataFrame):  # No request is ever a DataFrame.
                table.attrs[FOLDER] = Path()
        yield ChunkReader(lambda: iter([table]), keys.notes, keys.omitted, in_memory=True)
        return
    with open_file(os.fspath(rows), options) as source:

        def chunks() -> Iterator[Table]:
            start = 0
            for chunk in map(as_table, source.chunks()):
                if isinstance(chunk, pd.DataFrame):
                    chunk.index = pd.RangeIndex(start, start + len(chunk))
                    chunk.attrs[FOLDER] = Path(rows).parent
                start += len(chunk)
                yield chunk
            if not start:
                raise BadInput("there are no rows")

        yield replace(source, chunks=chunks)


def batch_from(schema: Schema, rows: Any) -> Batch:
    """Convert rows from any source to a batch under `schema`."""
    if isinstance(rows, Batch):
        return rows
    if isinstance(rows, pd.Series) and _is_row(schema, rows):
        rows = [rows.to_dict()]
    if schema.image or schema.only_content:
        rows = [rows] if isinstance(rows, bytes) or is_pillow_image(rows) else rows
        if isinstance(rows, list) and (schema.only_content or any(map(is_image_file, rows))):
            return batch_from_rows(schema, rows)[0]
    are_records = isinstance(rows, list) and rows and isinstance(rows[0], dict | list | tuple)
    # `batch_from_rows` cannot read NumPy's durations.
    if are_records and not any(column.duration for column in schema.scalars):
        return batch_from_rows(schema, rows)[0]
    if not is_path(rows) and not schema.contents:  # Such rows need no reader, and no folder to find photos in.
        return _whole_batch(schema, as_table(rows, JsonColumns(schema)), rows)
    with open_rows(rows, ReadOptions(schema=schema)) as source:
        table = join_tables(list(source.chunks()))
    return with_file_names(_whole_batch(schema, table, rows), source)


def _whole_batch(schema: Schema, table: Table, rows: Any) -> Batch:
    """Convert the table that holds all of `rows`. An array may be one row, without an axis for the rows."""
    if isinstance(table, np.ndarray):
        is_flat = table.shape[1:] == (1,) and not is_path(rows) and np.ndim(rows) == 1
        table = as_rows(schema, table[:, 0] if is_flat else table)
    return batch_of_table(schema, table, 0)


def is_record(schema: Schema, rows: dict[Any, Any]) -> bool:
    """Tell whether a dict is one row, and not a list of cells for each column."""
    if schema.contents:
        own = [cell for key, cell in rows.items() if schema.own_name(key) in {one.name for one in schema.contents}]
        cells = own[0] if own else None
        is_pixels = isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf" and cells.ndim < 4
        return not isinstance(cells, list | tuple | pd.Series | np.ndarray) or is_pixels or is_conversation(cells)
    depths = [np.ndim(cell) for cell in rows.values()]
    return not (all(depths) and (max(depths) > 1 or not schema.vectors))


def with_file_names(batch: Batch, source: ChunkReader, start: int = 0) -> Batch:
    """Give each row its file's name as its id, if the rows are files. `start` is the first row's place in `source`."""
    if source.names is None:
        return batch
    return replace(batch, ids=own_ids_as_text(source.names[start : start + len(batch)]))


def _is_row(schema: Schema, cells: pd.Series) -> bool:
    """Tell whether the series is one of a frame's rows, rather than one of its columns."""
    labels = list(cells.index[: len(schema.columns)])
    return any(map(schema.own_name, labels)) or (not schema.named and schema.width > 1 and schema.goes_by_name(labels))
