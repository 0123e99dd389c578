"""Read the rows of a reference, put them in order, and leave out the columns that cannot be monitored."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd

from latentwatch.core.errors import BadInput, option
from latentwatch.data import sampling
from latentwatch.data.chunked import in_time_order, time_parser_of
from latentwatch.data.readers.options import ChunkReader, ReadOptions
from latentwatch.data.schema import Batch, Column, Schema
from latentwatch.data.schema.from_pandas import batch_of_table, columns_of
from latentwatch.data.schema.infer import find_column
from latentwatch.data.schema.infer_contents import with_implied_text
from latentwatch.data.schema.model_columns import infer_schema_with_model
from latentwatch.data.schema.names import normalize_name
from latentwatch.data.schema.shapes import THUMBNAIL
from latentwatch.data.schema.tables import Table, join_tables
from latentwatch.data.schema.unreadable import is_unreadable
from latentwatch.data.sources import open_rows
from latentwatch.detection.calibration.autocorrelation import Order, find_order, only_rises
from latentwatch.detection.inputs import InputKind, input_kind
from latentwatch.fit_options import FitOptions

_MIN_ROWS = 40  # Chosen by hand. Fewer leave too few rows on each side of the split to calibrate anything.
_MAX_ENCODED_ROWS = 20_000  # Chosen by hand. More texts or photos would take longer, and add little.
_INDEPENDENT = Order("shuffle", "neighbouring rows are independent")


@dataclass(frozen=True)
class OrderSoFar(Order):
    """The order that the other columns show before texts and photos are encoded, with the keys that may sort them."""

    keys: dict[str, np.ndarray] = field(default_factory=dict)


class Dataset(NamedTuple):
    """The rows of a reference, with their schema and with whether neighbouring rows depend on each other."""

    schema: Schema
    batch: Batch
    order: Order


def read_reference(rows: Any, options: FitOptions, reading: ReadOptions) -> Dataset:
    """Read the user's rows, or a sample of a large file, and infer their schema and their order."""
    with open_rows(rows, replace(reading, as_photos=options.encodes_images)) as source:
        schema, batch, order = _Reader(source, options, reading).read_all_or_sample()
    resized, notes = schema.resized or source.resized, [*source.notes, *schema.notes]
    if resized:
        notes.append(f"The images were scaled to {THUMBNAIL[0]} × {THUMBNAIL[1]}, and later ones will be too.")
    described = tuple(replace(c, optional=c.monitored and c.name in source.omitted) for c in schema.columns)
    schema = schema.replace(
        columns=described, resized=resized, decimal=reading.decimal, dates=reading.dates, notes=tuple(notes)
    )
    if order.kind == "time":
        schema, batch = _without_rising_columns(schema, batch, [*options.keep, *options.types, *options.prediction])
    return Dataset(schema, _without_ids(batch), order)


def dataset_for_refit(schema: Schema, batch: Batch, options: FitOptions) -> Dataset:
    """Return the dataset of rows that were read already. Their schema stays as it is."""
    if (lost := is_unreadable(schema, batch)).any():
        batch = batch[~lost]
    _require_rows(len(batch))
    return Dataset(schema, _without_ids(batch), _order_of_rows(schema, batch, {}, options))


def cut_into_items(rows: Dataset, options: FitOptions) -> Dataset:
    """Return the items that are tested. For a signal these are its segments, which have an order of their own."""
    kind = input_kind(rows.schema, options.segment)
    if kind.rows_per_item == 1:
        return rows
    items = kind.to_items(rows.batch)
    _require_rows(len(items), kind.unit)
    return Dataset(rows.schema, items, _find_order(kind, items, {}) if options.order == "auto" else rows.order)


def with_own_column_names(options: FitOptions, schema: Schema) -> FitOptions:
    """Return the options with the context and slice columns spelled as in the schema. Refuse unsuitable ones."""
    if schema.image and (options.context or options.slices):
        raise BadInput("images have no columns for " + option("context") + " or " + option("slices"))
    kinds = {column.name: column.kind for column in schema.columns}
    context = tuple(dict.fromkeys(find_column(name, list(kinds), "context") for name in options.context))
    slices = tuple(dict.fromkeys(find_column(name, list(kinds), "slices") for name in options.slices))
    for name in (*context, *slices):
        if held := {"vector": "lists", "text": "text", "image": "photos"}.get(kinds[name]):
            raise BadInput(f"the column {name!r} holds {held}, so it can be neither context nor a slice")
        if kinds[name] not in ("number", "category"):
            raise BadInput(f"the column {name!r} is left out, so it can be neither context nor a slice")
        if name in slices and kinds[name] == "number":
            raise BadInput(
                f"slices are categories, and {name!r} is a number; give " + option("types", {name: "category"})
            )
    if context and not schema.contents and len(context) == len(schema.scalars) + len(schema.categorical):
        raise BadInput("every column of numbers or categories is named as context, so none is left to monitor")
    return msgspec.structs.replace(options, context=context, slices=slices)


@dataclass(frozen=True)
class _Reader:
    """An open source of rows, with the options for reading it."""

    source: ChunkReader
    options: FitOptions
    reading: ReadOptions

    def read_all_or_sample(self) -> Dataset:
        """Read every row if they fit in memory, and otherwise a sample that is spread over the whole file."""
        segment = self.options.segment
        table, total, most = sampling.read_if_small(self.source, segment)
        _require_rows(total)
        if table is not None:
            return self._thinned(self._convert(table, None), total)
        positions = sampling.spread_runs(total, most, sampling.RUNS, segment)
        sample, how = self._sample(positions), f"{sampling.RUNS} contiguous runs"
        if (sample.order.sorted_by or self.options.order == "shuffle") and segment == 1:
            # Runs of a sorted file would miss every value that lies between them.
            positions, how = sampling.spread_runs(total, most, most), "single rows"
            sample = self._sample(positions)._replace(order=sample.order)
        if sample.schema.contents and len(sample.batch) > _MAX_ENCODED_ROWS:
            return self._thinned(sample, total)
        self.source.notes[f"Sampled {len(positions):,} of {total:,} rows, in {how} spread over the whole file."] = None
        return sample

    def _thinned(self, rows: Dataset, total: int) -> Dataset:
        """Keep only as many rows with text or photos as can be encoded in a few minutes."""
        if not rows.schema.contents or len(rows.batch) <= _MAX_ENCODED_ROWS:
            return rows
        runs = _MAX_ENCODED_ROWS if rows.order.sorted_by or self.options.order == "shuffle" else sampling.RUNS
        positions = sampling.spread_runs(len(rows.batch), _MAX_ENCODED_ROWS, runs)
        self.source.notes[f"Sampled {len(positions):,} of {total:,} rows, spread over the whole file."] = None
        if isinstance(order := rows.order, OrderSoFar):
            order = replace(order, keys={name: codes[positions] for name, codes in order.keys.items()})
        return Dataset(rows.schema, rows.batch[positions], order)

    def _sample(self, positions: np.ndarray) -> Dataset:
        return self._convert(join_tables(list(sampling.take(self.source.chunks(), positions))), positions)

    def _convert(self, table: Table, positions: np.ndarray | None) -> Dataset:
        """Convert a table to a dataset in time order. If it is a sample, `positions` are its rows in the file."""
        given = {name: getattr(self.options, name) for name in ("time", "ignore", "keep", "types", "missing")}
        model = self.options.prediction, self.options.label
        given |= {"decimal": self.reading.decimal, "as_photos": self.options.encodes_images}
        schema = _require_columns(with_implied_text(infer_schema_with_model(table, *model, **given), table))
        chunks = iter([table]) if positions is None else self.source.chunks()
        parser = time_parser_of(schema, chunks, self.reading.dates)
        if parser:
            schema = schema.replace(time_format=parser.format)
        if parser and not parser.in_order and positions is not None:
            pieces = sampling.take(in_time_order(schema, self.source, parser), positions)
            batch, ignored = Batch.join([timed.batch for timed in pieces]), {}
        else:
            left_out = [column.name for column in schema.columns if column.kind == "ignored"]
            cells = columns_of(schema, table) if parser or left_out else {}
            by_time = np.argsort(parser.read(cells[parser.name]), kind="stable") if parser else slice(None)
            batch = batch_of_table(schema, table)[by_time]
            ignored = {name: _codes(cells[name])[by_time] for name in left_out}
        return Dataset(schema, batch, _order_of_rows(schema, batch, ignored, self.options))


def _order_of_rows(schema: Schema, batch: Batch, ignored: dict[str, np.ndarray], options: FitOptions) -> Order:
    """Return the order that the user gave, or else find it. The file may be sorted by one of the `ignored` columns."""
    if options.order != "auto":
        return Order("time" if options.order == "time" else "shuffle", "as asked")
    if options.segment > 1:
        return Order("time", "the rows are the samples of a signal")
    order = _find_order(input_kind(schema), batch, ignored)
    return Order("time", f"rows change with {schema.time!r}") if schema.time and order.sorted_by else order


def _find_order(kind: InputKind, items: Batch, ignored: dict[str, np.ndarray]) -> Order:
    numbers = dict(zip(kind.column_names, kind.numeric_columns(items).T, strict=False))
    categories = dict(zip(kind.schema.categorical, map(_codes, items.categories.T), strict=True))
    if not kind.schema.contents:
        return find_order(numbers, categories, ignored)
    order = find_order(numbers, categories, ignored) if kind.column_names else _INDEPENDENT
    return OrderSoFar(order.kind, order.reason, order.sorted_by, categories | ignored)


def _without_rising_columns(schema: Schema, batch: Batch, declared: list[str]) -> tuple[Schema, Batch]:
    """Leave out the columns that only ever rise, as a counter does, unless the user `declared` them."""
    exempt, scalars = set(map(normalize_name, declared)), zip(schema.scalars, batch.numbers.T, strict=False)
    rising = {c.name for c, values in scalars if normalize_name(c.name) not in exempt and only_rises(c.name, values)}
    if not 0 < len(rising) < schema.width:
        return schema, batch
    columns = tuple(Column(c.name, "time", "only ever rises") if c.name in rising else c for c in schema.columns)
    numbers = batch.numbers[:, [name not in rising for name in schema.numeric]]
    return schema.replace(columns=columns), replace(batch, numbers=numbers)


def _without_ids(batch: Batch) -> Batch:
    return replace(batch, numbers=np.ascontiguousarray(batch.numbers), ids=None)


def _codes(values: Any) -> np.ndarray:
    """Number the values in sorted order. In order of appearance, every column would seem to rise."""
    cells = pd.Series(values)
    cells = cells.map(str) if cells.dtype == object else cells  # pandas would decode bytes, such as a photo's.
    return pd.factorize(cells if cells.dtype.kind in "biuf" else cells.astype(str), sort=True)[0]


def _require_rows(count: int, unit: str = "rows") -> None:
    if count < _MIN_ROWS:
        raise BadInput(f"a reference needs at least {_MIN_ROWS} {unit}, but only {count} were given")


def _require_columns(schema: Schema) -> Schema:
    if not schema.width:
        reasons = ", ".join(f"{column.name!r} ({column.note})" for column in schema.columns[:5])
        raise BadInput(f"no column is left to monitor: {reasons}. To monitor one anyway, name it in " + option("keep"))
    return schema
