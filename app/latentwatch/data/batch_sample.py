"""Reduce a batch of any size to a sample that does not depend on the order of its rows.

The rows are sorted by which of their cells are missing, and then by a hash of their values. The sample is every n-th of
them. So repeated rows keep their share, and each pattern of missing cells keeps its share to within one row.

The limits were chosen by hand. A sample fits in one request, and its sampling error is below 0.005 standard deviations.
"""

import hashlib
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import IO

import msgspec
import numpy as np

from latentwatch.core.errors import BadInput, TooLarge, Unavailable
from latentwatch.data.schema import Batch
from latentwatch.data.schema.photo_cells import small_file
from latentwatch.data.task import labels_as_text

SAMPLE_ROWS = 50_000
SAMPLE_BYTES = 20 << 20  # This is the size as JSON.

_SLACK = 1.25  # A batch that exceeds the limits by no more than this factor is kept whole. So is a sample, therefore.
_NUMBER_BYTES, _CELL_BYTES, _ID_BYTES = 24, 7, 16  # A float, any other cell and an id take about this much as JSON.
_SPOOLED_BYTES = 64 << 20  # Beyond this size, the rows wait in a temporary file.
_FILES_AT_ONCE = 2  # The photos of this many rows are read at a time.
_FEWEST_SAMPLED = 16  # A smaller sample of a larger batch would call nearly any batch healthy.


@dataclass(frozen=True, slots=True)
class BatchSample:
    """Hold the rows that stand for a batch. Their order is random, and is decided by their values alone.

    Attributes:
        rows: The sampled rows.
        positions: The position of each in the input.
        total: The number of rows in the whole batch.
    """

    rows: Batch
    positions: np.ndarray
    total: int


def sample_batch(chunks: Iterable[Batch], segment: int = 1) -> BatchSample:
    """Read a batch once, in bounded memory, and return its sample. The sample of a sample is the same sample.

    A signal is sampled in whole segments of `segment` rows, so each chunk but the last must hold whole segments.
    """
    try:
        with closing(sqlite3.connect("")) as database, tempfile.SpooledTemporaryFile(_SPOOLED_BYTES) as spool:
            database.executescript("PRAGMA temp_store = FILE; CREATE TABLE items (key INTEGER)")
            total = size = 0
            for chunk in _with_small_photos(chunks):
                total, size = total + len(chunk), size + _json_size(chunk)
                database.executemany("INSERT INTO items VALUES (?)", zip(_sort_keys(chunk, segment).tolist()))
                labels = None if chunk.labels is None else labels_as_text(chunk).tolist()
                spool.write(len(packed := msgspec.msgpack.encode((chunk.pack(), labels))).to_bytes(8) + packed)
            if not (items := total // segment):
                raise BadInput(f"a batch needs at least {segment:,} rows" if total else "there are no rows")
            most = max(1, min(SAMPLE_ROWS, SAMPLE_BYTES * items // size))
            count = items if items <= _SLACK * most else most
            if count < min(items, _FEWEST_SAMPLED):
                raise TooLarge(
                    f"the rows are too large for a batch, whose sample of {SAMPLE_BYTES >> 20} MiB would hold only "
                    f"{count * segment:,} of them; check or send them as ordinary rows, which are cut into windows"
                )
            is_taken = ((rank * count + items // 2) % items < count for rank in range(items))
            in_order = database.execute("SELECT rowid - 1 FROM items ORDER BY key, rowid")
            taken = np.random.default_rng(0).permutation([item for (item,) in compress(in_order, is_taken)])
            positions = (taken[:, None] * segment + np.arange(segment)).ravel()
            rows = Batch.join(list(_read_back(spool, np.sort(positions))))
    except sqlite3.OperationalError as error:
        raise Unavailable(f"cannot sample the batch in the temporary folder (TMPDIR): {error}") from None
    return BatchSample(rows[positions.argsort().argsort()], positions, total)


def with_places(rows: Batch, positions: np.ndarray) -> Batch:
    """Name rows that have no ids by their positions in the input, as in "row 96"."""
    if rows.ids is not None:
        return rows
    return replace(rows, ids=np.array([f"row {position}" for position in positions.tolist()], object))


def digest_of(sample: BatchSample) -> str:
    """Return a digest that is the same for the same rows in any order, whatever their ids."""
    return hashlib.blake2b(_sort_keys(sample.rows, 1).tobytes() + b"%d" % sample.total, digest_size=16).hexdigest()


def _read_back(spool: IO[bytes], positions: np.ndarray) -> Iterator[Batch]:
    """Yield the spooled rows at these ascending positions."""
    start = spool.seek(0)
    while length := int.from_bytes(spool.read(8)):
        packed, labels = msgspec.msgpack.decode(spool.read(length))
        chunk = replace(Batch.unpack(packed), labels=None if labels is None else np.array(labels, object))
        low, high = np.searchsorted(positions, [start, start + len(chunk)])
        yield chunk[positions[low:high] - start]
        start += len(chunk)


def _with_small_photos(chunks: Iterable[Batch]) -> Iterator[Batch]:
    """Yield the rows with each photo as the bytes of a small file. A chunk that has paths is cut into small pieces."""
    read = np.frompyfunc(lambda cell: small_file(cell) if isinstance(cell, bytes | Path) else cell, 1, 1)
    for chunk in chunks:
        if chunk.contents is None or not len(chunk):
            yield chunk
            continue
        step = _FILES_AT_ONCE if any(isinstance(cell, Path) for cell in chunk.contents.flat) else len(chunk)
        for start in range(0, len(chunk), step):
            piece = chunk[start : start + step]
            yield replace(piece, contents=read(piece.contents))


def _words(chunk: Batch) -> np.ndarray:
    """Return the cells that are not numbers, with shape (rows, columns)."""
    return chunk.categories if chunk.contents is None else np.column_stack([chunk.categories, chunk.contents])


def _json_size(chunk: Batch) -> int:
    """Estimate the size of some rows as JSON."""
    size = chunk.numbers.size * (_NUMBER_BYTES if chunk.numbers.dtype.kind == "f" else _CELL_BYTES)
    words = _words(chunk)
    size += words.size * _CELL_BYTES + len(chunk) * _ID_BYTES + (chunk.times is not None) * 30 * len(chunk)
    # One bracket is left out, so that the total does not depend on the number of chunks.
    return size + (len(msgspec.json.encode(words.ravel().tolist())) - 1 if words.size else 0)


def _sort_keys(chunk: Batch, segment: int) -> np.ndarray:
    """Return an integer for each whole segment. Its first 20 bits depend only on which cells are missing."""
    chunk = chunk[: len(chunk) // segment * segment]
    times = np.full(len(chunk), np.nan) if chunk.times is None else np.floor(chunk.times + 0.0005)
    numbers = np.column_stack([chunk.numbers, times]) + 0.0  # The sum turns −0 into 0.
    numbers[~np.isfinite(numbers)] = np.nan
    cells = (table := _words(chunk)).ravel().tolist()
    codes = {cell: _hash_text(cell) for cell in set(cells)}
    words = np.fromiter(map(codes.__getitem__, cells), np.uint64, len(cells)).reshape(table.shape)
    values = np.column_stack([np.ascontiguousarray(numbers).view(np.uint64), words])
    missing = np.column_stack([np.isnan(numbers), words == 0]).astype(np.uint64)
    shape = len(chunk) // segment, segment * values.shape[1]
    return (_hash_rows(missing.reshape(shape)) << 44 | _hash_rows(values.reshape(shape)) >> 20).view(np.int64)


def _hash_text(cell: str | bytes | None) -> int:
    if cell is None:
        return 0
    content = cell.encode(errors="surrogatepass") if isinstance(cell, str) else cell
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def _hash_rows(cells: np.ndarray) -> np.ndarray:
    """Hash each row of 64-bit cells, with the finaliser of SplitMix64. pandas could, but the API does not load it."""
    mixed = cells + np.arange(1, cells.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> 27) * np.uint64(0x94D049BB133111EB)
    return (mixed ^ mixed >> 31).sum(1, dtype=np.uint64)
