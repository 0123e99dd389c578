"""Take a sample of a file that is too large to fit on.

The limits were chosen by hand. They bound the memory and the time that a fit takes.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from latentwatch.data.readers.options import ChunkReader
from latentwatch.data.schema.tables import Table, join_tables

MAX_ROWS = 500_000
MAX_VALUES = 20_000_000  # A pixel counts as an eighth of a value.
RUNS = 64

_SEGMENTS = 8192


def read_if_small(source: ChunkReader, segment: int) -> tuple[Table | None, int, int]:
    """Return the rows, their number, and the most that a sample may have. The rows are None if there are more."""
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
    """Divide the rows into `runs` equal ranges, and return the positions of one run of whole segments in each.

    A run starts at a random place in its range. Otherwise all runs could fall on the same phase of a daily cycle.
    """
    length = most // segment // runs
    edges = np.arange(runs + 1) * (total // segment) // runs
    starts = np.random.default_rng(0).integers(edges[:-1], edges[1:] - length, endpoint=True)
    return (starts[:, None] * segment + np.arange(length * segment)).ravel()


def take(chunks: Iterable[Any], positions: np.ndarray) -> Iterator[Any]:
    """Yield copies of the rows at these ascending positions, chunk by chunk."""
    start = 0
    for chunk in chunks:
        low, high = np.searchsorted(positions, [start, start + len(chunk)])
        if high > low:
            picked = positions[low:high] - start
            yield _detached(chunk.iloc[picked]) if isinstance(chunk, pd.DataFrame) else chunk[picked]
        start += len(chunk)


def _detached(frame: pd.DataFrame) -> pd.DataFrame:
    """Copy the frame's lists. Parquet's lists are views, and each would keep its whole chunk in memory."""
    for position in np.flatnonzero(frame.dtypes.to_numpy() == np.dtype(object)):
        cells = [cell.copy() if isinstance(cell, np.ndarray) else cell for cell in frame.iloc[:, position]]
        frame.isetitem(position, pd.Series(cells, frame.index, object))
    return frame


def _cost(chunk: Table) -> float:
    """Estimate the number of values in a row. Sixteen characters of text, or 64 bytes of a photo, count as one."""
    if isinstance(chunk, np.ndarray):
        return math.prod(chunk.shape[1:]) / (8 if chunk.dtype == np.uint8 else 1)
    cells = chunk.iloc[:10].to_numpy(object)
    return sum(map(_size, cells.ravel())) / len(cells)


def _size(cell: object) -> int:
    if isinstance(cell, str | bytes):
        return max(1, len(cell) // (16 if isinstance(cell, str) else 64))
    return max(1, len(cell)) if isinstance(cell, list | np.ndarray) else 1
