"""Read any number of rows in order of time, one batch at a time and in constant memory."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from latentwatch.core.errors import Unavailable
from latentwatch.data.batch_sample import BatchSample, sample_batch
from latentwatch.data.readers.options import ChunkReader, ReadOptions
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.from_pandas import batch_of_table, columns_of, extra_columns
from latentwatch.data.schema.photo_cells import photo_bytes
from latentwatch.data.schema.tables import Table
from latentwatch.data.schema.times import TimeParser, find_time_parser
from latentwatch.data.sources import open_rows, with_file_names
from latentwatch.data.task import labels_as_text

_SORTED_VALUES = 1 << 17  # Chosen by hand. This many values are fetched from the sorted rows at a time.
_NAMED_COLUMNS = 10  # A note lists at most this many columns.


@dataclass(frozen=True, slots=True)
class OrderedBatch:
    """A batch, with the position of each of its rows in the input."""

    batch: Batch
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | np.ndarray) -> "OrderedBatch":
        return OrderedBatch(self.batch[rows], self.rows[rows])

    @staticmethod
    def join(batches: Sequence["OrderedBatch"]) -> "OrderedBatch":
        """Concatenate batches of one schema."""
        rows = np.concatenate([ordered.rows for ordered in batches])
        return OrderedBatch(Batch.join([ordered.batch for ordered in batches]), rows)


def time_parser_of(schema: Schema, chunks: Iterator[Table], dates: str | None) -> TimeParser | None:
    """Return the parser of the time column, or None unless both the monitor and the rows have one."""
    if schema.time is None or schema.time not in columns_of(schema, first := next(chunks)):
        return None
    times = (columns_of(schema, chunk)[schema.time] for chunk in chain([first], chunks))
    return find_time_parser(times, schema.time, dates, schema.dates)


def in_time_order(schema: Schema, source: ChunkReader, parser: TimeParser | None) -> Iterator[OrderedBatch]:
    """Yield the source's rows in order of time, or in their own order if there is no parser."""
    batches = _as_stored(schema, source, parser)
    if parser and not parser.in_order:
        batches = _sorted_on_disk(schema, batches)
    for ordered in batches:
        # Numbers that only give an order are used as times until the rows are sorted.
        yield (
            replace(ordered, batch=replace(ordered.batch, times=None)) if parser and not parser.tells_time else ordered
        )


def read_timed_batches(schema: Schema, rows: Any, size: int, **read_options: Any) -> Iterator[OrderedBatch]:
    """Yield batches of `size` rows in order of time, and then the remaining rows.

    `read_options` are passed to `ReadOptions`.
    """
    options = ReadOptions(schema=schema, **read_options)
    with open_rows(rows, options) as source:
        held: list[OrderedBatch] = []
        for ordered in in_time_order(schema, source, time_parser_of(schema, source.chunks(), options.dates)):
            held.append(ordered)
            if (count := sum(map(len, held))) >= size:
                joined = OrderedBatch.join(held)
                yield from (joined[start : start + size] for start in range(0, count - size + 1, size))
                held = [joined[count - count % size :]] if count % size else []
        if held:
            yield OrderedBatch.join(held)


def read_sample(schema: Schema, rows: Any, segment: int = 1, **read_options: Any) -> BatchSample:
    """Read rows as one batch, and return its sample. Only the rows of a signal need to be put in order of time."""
    if segment > 1:
        size = segment * max(1, _SORTED_VALUES // (segment * schema.width))
        return sample_batch((one.batch for one in read_timed_batches(schema, rows, size, **read_options)), segment)
    options = ReadOptions(schema=schema, **read_options)
    with open_rows(rows, options) as source:
        parser = time_parser_of(schema, source.chunks(), options.dates)
        batches = (ordered.batch for ordered in _as_stored(schema, source, parser))
        return sample_batch(one if parser and parser.tells_time else replace(one, times=None) for one in batches)


def _as_stored(schema: Schema, source: ChunkReader, parser: TimeParser | None) -> Iterator[OrderedBatch]:
    start = 0
    for chunk in source.chunks():
        if not start and (extra := extra_columns(schema, chunk)):
            shown = ", ".join(map(repr, extra[:_NAMED_COLUMNS])) + (", ..." if len(extra) > _NAMED_COLUMNS else "")
            source.notes[f"Ignored columns that the reference lacks: {shown}."] = None
        times = parser.read(columns_of(schema, chunk)[parser.name]) if parser else None
        batch = with_file_names(batch_of_table(schema, chunk, start, times), source, start)
        yield OrderedBatch(batch, np.arange(start, start + len(chunk)))
        start += len(chunk)


def _sorted_on_disk(schema: Schema, batches: Iterable[OrderedBatch]) -> Iterator[OrderedBatch]:
    """Sort the rows by time with SQLite, which uses temporary files and little memory."""
    encoder, count = msgspec.msgpack.Encoder(enc_hook=photo_bytes), len(schema.categorical)
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript("PRAGMA temp_store = FILE; CREATE TABLE rows (time, position, numbers, words)")
            for ordered in batches:
                batch = ordered.batch
                assert batch.times is not None
                ids = np.full(len(batch), None) if batch.ids is None else batch.ids
                cells = [
                    batch.categories,
                    *([] if batch.contents is None else [batch.contents]),
                    ids,
                    labels_as_text(batch),
                ]
                words = map(encoder.encode, np.column_stack(cells).tolist())
                numbers = (row.tobytes() for row in batch.numbers)
                records = zip(batch.times.tolist(), ordered.rows.tolist(), numbers, words, strict=True)
                database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", records)
            cursor = database.execute("SELECT * FROM rows ORDER BY time, position")
            while found := cursor.fetchmany(max(1, _SORTED_VALUES // (schema.row_size + 16))):
                times, rows, packed, encoded = zip(*found, strict=True)
                values = np.frombuffer(bytearray().join(packed), schema.dtype).reshape(len(found), len(schema.numeric))
                text = np.array([msgspec.msgpack.decode(row) for row in encoded], object)
                named, labels = (one if any(cell is not None for cell in one) else None for one in text[:, -2:].T)
                contents = text[:, count:-2] if schema.contents else None
                batch = Batch(values, text[:, :count], named, np.array(times), contents=contents, labels=labels)
                yield OrderedBatch(batch, np.array(rows))
    except sqlite3.OperationalError as error:
        raise Unavailable(f"cannot sort the rows by time in the temporary folder (TMPDIR): {error}") from None
