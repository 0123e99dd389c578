"""The user's reference rows, read, put in order, and with the columns that cannot be monitored left out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from latentwatch.core.errors import BadInput
from latentwatch.data import sampling
from latentwatch.data.chunked import in_time_order, time_parser_of
from latentwatch.data.readers.options import ChunkReader, ReadOptions
from latentwatch.data.schema import Batch, Column, Schema
from latentwatch.data.schema.from_pandas import batch_of_table, columns_of
from latentwatch.data.schema.infer import infer_schema
from latentwatch.data.schema.names import normalize_name
from latentwatch.data.schema.shapes import THUMBNAIL
from latentwatch.data.schema.tables import Table, join_tables
from latentwatch.data.sources import open_rows
from latentwatch.detection.calibration.autocorrelation import Order, find_order, only_rises
from latentwatch.detection.inputs import input_kind

MIN_ROWS = 40


def read_reference(
    rows: Any,
    *,
    time: str | None,
    order: str,
    ignore: Iterable[str],
    keep: Iterable[str],
    segment: int = 1,
    types: Mapping[str, str] | None = None,
    missing: Iterable[str | float] = (),
    **options: Any,
) -> tuple[Schema, Batch, Order]:
    """`options` are those of `ReadOptions`. `rows` may also be a schema and a batch, and that schema then stands."""
    if isinstance(rows, tuple) and rows and isinstance(rows[0], Schema):
        schema, batch = rows
        _require_rows(len(batch))
        return schema, _bare(batch), _find_order(schema, batch, {}, order, segment)

    keep, reading = _listed(keep), ReadOptions(**options, warns=False)  # the notes go in the summary
    columns = {"time": time, "ignore": _listed(ignore), "keep": keep, "types": types, "missing": _listed(missing)}
    columns["decimal"] = reading.decimal
    with open_rows(rows, reading) as source:
        reader = _Reader(source, reading.dates, columns, order, segment)
        schema, batch, found = reader.read_all_or_sample()
    resized, notes = schema.resized or source.resized, [*source.notes, *schema.notes]
    notes += [f"Scaled the images to {THUMBNAIL[0]} × {THUMBNAIL[1]}, as later ones will be."] * resized
    described = tuple(replace(c, optional=c.monitored and c.name in source.omitted) for c in schema.columns)
    schema = schema.replace(
        columns=described, resized=resized, decimal=reading.decimal, dates=reading.dates, notes=tuple(notes)
    )
    if found.kind == "time":
        schema, batch = _without_clocks(schema, batch, {normalize_name(name) for name in [*keep, *(types or ())]})
    return schema, _bare(batch), found


@dataclass(frozen=True)
class _Reader:
    source: ChunkReader
    dates: str | None
    columns: dict[str, Any]  # what the user said about them
    order: str
    segment: int

    def read_all_or_sample(self) -> tuple[Schema, Batch, Order]:
        table, total, most = sampling.read_if_small(self.source, self.segment)
        _require_rows(total)
        if table is not None:
            return self._read(table, None)
        positions = sampling.spread_runs(total, most, sampling.RUNS, self.segment)
        how = f"{sampling.RUNS} contiguous runs spread over the whole file"
        schema, batch, found = self._read(join_tables(list(sampling.take(self.source.chunks(), positions))), positions)
        if (found.sorted_by or self.order == "shuffle") and self.segment == 1:
            # Runs of a sorted file would be lumps, with nothing in between.
            positions, how = sampling.spread_runs(total, most, most), "single rows spread over the whole file"
            schema, batch, _ = self._read(join_tables(list(sampling.take(self.source.chunks(), positions))), positions)
        self.source.notes[f"Sampled {len(positions):,} of {total:,} rows, in {how}."] = None
        return schema, batch, found

    def _read(self, table: Table, positions: np.ndarray | None) -> tuple[Schema, Batch, Order]:
        """`positions` are those of the table's rows, if it is a sample."""
        schema = _require_columns(infer_schema(table, **self.columns))
        clock = time_parser_of(schema, iter([table]) if positions is None else self.source.chunks(), self.dates)
        if clock and not clock.in_order and positions is not None:
            stretches = sampling.take(in_time_order(schema, self.source, clock), positions)
            batch, keys = Batch.join([stretch.batch for stretch in stretches]), {}
        else:
            left_out = [column.name for column in schema.columns if column.kind == "ignored"]
            cells = columns_of(schema, table) if clock or left_out else {}
            by_time = np.argsort(clock.read(cells[clock.name]), kind="stable") if clock else slice(None)
            batch = batch_of_table(schema, table)[by_time]
            keys = {name: _codes(cells[name])[by_time] for name in left_out}
        return schema, batch, _find_order(schema, batch, keys, self.order, self.segment)


def _find_order(schema: Schema, batch: Batch, ignored: dict[str, np.ndarray], order: str, segment: int) -> Order:
    if order != "auto":
        return Order("time" if order == "time" else "shuffle", "as asked")
    if segment > 1:
        return Order("time", "the rows are the samples of a signal")
    kind = input_kind(schema)
    numbers = dict(zip(kind.column_names, kind.numeric_columns(batch).T, strict=False))
    categories = dict(zip(schema.categorical, map(_codes, batch.categories.T), strict=True))
    found = find_order(numbers, categories, ignored)
    if schema.time and found.sorted_by:
        return Order("time", f"rows change with {schema.time!r}")
    return found


def _without_clocks(schema: Schema, batch: Batch, kept: set[str]) -> tuple[Schema, Batch]:
    scalars = zip(schema.scalars, batch.numbers.T, strict=False)
    clocks = {c.name for c, values in scalars if normalize_name(c.name) not in kept and only_rises(c.name, values)}
    if not 0 < len(clocks) < schema.width:
        return schema, batch
    columns = tuple(Column(c.name, "time", "only ever rises") if c.name in clocks else c for c in schema.columns)
    numbers = batch.numbers[:, [name not in clocks for name in schema.numeric]]
    return schema.replace(columns=columns), Batch(numbers, batch.categories)


def _bare(batch: Batch) -> Batch:
    return Batch(np.ascontiguousarray(batch.numbers), batch.categories)


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | int | float) else list(values)


def _codes(values: Any) -> np.ndarray:
    """Sorted, since numbering values as they first appear would make any column seem to rise."""
    cells = pd.Series(values)
    return pd.factorize(cells if cells.dtype.kind in "biuf" else cells.astype(str), sort=True)[0]


def _require_rows(count: int) -> None:
    if count < MIN_ROWS:
        raise BadInput(f"a reference needs at least {MIN_ROWS} rows, and this has {count}")


def _require_columns(schema: Schema) -> Schema:
    if not schema.width:
        reasons = ", ".join(f"{column.name!r} ({column.note})" for column in schema.columns[:5])
        raise BadInput(f"no column is left to monitor: {reasons}. --keep COLUMN overrides a wrong guess")
    return schema
