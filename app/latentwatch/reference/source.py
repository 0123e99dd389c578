"""The user's reference rows, read, put in order, and with the columns that cannot be monitored left out."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from latentwatch.errors import BadInput
from latentwatch.reference.encoding import column_names, numeric_columns
from latentwatch.reference.order import Order, find_order, only_rises
from latentwatch.schema import Batch, Column, Schema
from latentwatch.schema.columns import fold
from latentwatch.schema.frames import as_table, batch_from, columns_of, time_order
from latentwatch.schema.infer import infer_schema

MIN_ROWS = 40


def read_reference(
    rows: Any, *, time: str | None, order: str, ignore: Iterable[str], keep: Iterable[str], segment: int = 1
) -> tuple[Schema, Batch, Order]:
    table = as_table(rows)
    if len(table) < MIN_ROWS:
        raise BadInput(f"a reference needs at least {MIN_ROWS} rows, and this has {len(table)}")
    ignore, keep = ([names] if isinstance(names, str) else list(names) for names in (ignore, keep))
    schema = _require_columns(infer_schema(table, time=time, ignore=ignore, keep=keep))
    by_time, _ = time_order(schema, table)
    batch = batch_from(schema, table)[by_time]
    numbers = dict(zip(column_names(schema), numeric_columns(schema, batch).T, strict=False))
    categories = dict(zip(schema.categorical, map(_codes, batch.categories.T), strict=True))

    if order != "auto":
        found = Order("time" if order == "time" else "shuffle", "as asked")
    elif segment > 1:
        found = Order("time", "the rows are the samples of a signal")
    else:
        left_out = [column.name for column in schema.columns if column.kind == "ignored"]
        cells = columns_of(schema, table) if left_out else {}
        found = find_order(numbers, categories, {name: _codes(cells[name])[by_time] for name in left_out})
        if time and found.reason.startswith("the file is sorted"):
            found = Order("time", f"rows change with {schema.time!r}")

    kept = {fold(name) for name in keep}
    clocks = [
        name for name in (c.name for c in schema.scalars) if fold(name) not in kept and only_rises(name, numbers[name])
    ]
    if found.kind == "time" and 0 < len(clocks) < schema.width:
        columns_now = (Column(c.name, "time", "only ever rises") if c.name in clocks else c for c in schema.columns)
        schema = replace(schema, columns=tuple(columns_now))
        batch = batch_from(schema, table)[by_time]
    return schema, Batch(np.ascontiguousarray(batch.numbers), batch.categories), found


def _codes(values: Any) -> np.ndarray:
    """Sorted, since numbering values as they first appear would make any column seem to rise."""
    cells = pd.Series(values)
    return pd.factorize(cells if cells.dtype.kind in "biuf" else cells.astype(str), sort=True)[0]


def _require_columns(schema: Schema) -> Schema:
    if not schema.width:
        reasons = ", ".join(f"{column.name!r} ({column.note})" for column in schema.columns[:5])
        raise BadInput(f"no column is left to monitor: {reasons}. --keep COLUMN overrides a wrong guess")
    return schema
