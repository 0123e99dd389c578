"""A sample of a file that is too large to fit on."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from latentwatch.data.readers.options import ChunkReader
from latentwatch.data.schema.tables import Table, join_tables

MAX_ROWS = 500_000
MAX_VALUES = 20_000_000  # pixels count for an eighth
RUNS = 64

_SEGMENTS = 8192


def read_if_small(source: ChunkReader, segment: int) -> tuple[Table | None, int, int]:
    """All of the rows, unless a file has too many; how many there are; and how many a sample may have."""
    held: list[Table] = []
    total = most = 0
    for chunk in source.chunks():
        most = most or max(RUNS * segment, min(max(MAX_ROWS, _SEGMENTS * segment), int(MAX_VALUES / _cost(chunk))))
        total += len(chunk)
        if total <= most or source.in_memory:
            held.append(chunk)
        else:
            held.clear()
    return join_tables(held) if held else None, total, most


def spread_runs(total: int, most: int, runs: int, segment: int = 1) -> np.ndarray:
    """The positions of a run of whole segments in each of `runs` equal parts.

    Where it lies in its part is random, or the runs could all meet the same phase of a daily cycle.
    """
    length = most // segment // runs
    edges = np.arange(runs + 1) * (total // segment) // runs
    starts = np.random.default_rng(0).integers(edges[:-1], edges[1:] - length, endpoint=True)
    return (starts[:, None] * segment + np.arange(length * segment)).ravel()


def take(chunks: Iterable[Any], positions: np.ndarray) -> Iterator[Any]:
    """Copies of the rows at these rising positions, chunk by chunk."""
    start = 0
    for chunk in chunks:
        low, high = np.searchsorted(positions, [start, start + len(chunk)])
        if high > low:
            picked = positions[low:high] - start
            yield _detached(chunk.iloc[picked]) if isinstance(chunk, pd.DataFrame) else chunk[picked]
        start += len(chunk)


def _detached(frame: pd.DataFrame) -> pd.DataFrame:
    """Parquet's lists are views, each of which would keep its whole chunk in memory."""
    for position in np.flatnonzero(frame.dtypes.to_numpy() == np.dtype(object)):
        cells = [cell.copy() if isinstance(cell, np.ndarray) else cell for cell in frame.iloc[:, position]]
        frame.isetitem(position, pd.Series(cells, frame.index, object))
    return frame


def _cost(chunk: Table) -> float:
    """The values in a row. Sixteen characters of text take about as much room as a number does."""
    if isinstance(chunk, np.ndarray):
        return math.prod(chunk.shape[1:]) / (8 if chunk.dtype == np.uint8 else 1)
    cells = chunk.iloc[:10].to_numpy(object)
    return sum(map(_size, cells.ravel())) / len(cells)


def _size(cell: object) -> int:
    if isinstance(cell, str):
        return max(1, len(cell) // 16)
    return max(1, len(cell)) if isinstance(cell, list | np.ndarray) else 1
