"""Notice that a file is sorted by a column, or by something that goes with one. Its windows are then not random."""

import numpy as np

from latentwatch.data.schema import Batch, Schema

# These were chosen by hand. In random order, the rank correlation of 500 rows has a standard deviation of 0.045, and
# a column's share of changes is at its expected value.
_FEWEST_ROWS, _MOST_ROWS = 500, 4096
_CORRELATION = 0.3
_FEWER_CHANGES = 0.3


class OrderCheck:
    """Keep evenly spaced rows of a file as it is read, and find the column that follows their order most closely."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._step, self._seen = schema, 1, 0
        self._numbers = np.empty((0, len(schema.scalars)))
        self._categories = np.empty((0, len(schema.categorical)), object)

    def add(self, rows: Batch) -> None:
        """Take the next rows of the file."""
        some, self._seen = rows[-self._seen % self._step :: self._step], self._seen + len(rows)
        self._numbers = np.concatenate([self._numbers, some.numbers[:, : self._numbers.shape[1]]])
        self._categories = np.concatenate([self._categories, some.categories])
        while len(self._numbers) > _MOST_ROWS:
            self._numbers, self._categories, self._step = self._numbers[::2], self._categories[::2], 2 * self._step

    def column(self) -> str | None:
        """Return the column that the file seems to be sorted by, or None."""
        if len(self._numbers) < _FEWEST_ROWS:
            return None
        scores = dict(zip(self._schema.numeric, map(_trend, self._numbers.T), strict=False))
        scores |= zip(self._schema.categorical, map(_grouping, self._categories.T), strict=True)
        return max((name for name in scores if scores[name]), key=scores.__getitem__, default=None)


def _trend(values: np.ndarray) -> float:
    """Return the size of the rank correlation with the position, or 0 unless both halves of the file show it.

    A fault that begins midway also correlates with the position, but not within each half.
    """
    sizes = []
    for half in np.array_split(values[np.isfinite(values)], 2):
        ordered = np.sort(half)
        if len(half) < _FEWEST_ROWS / 2 or ordered[0] == ordered[-1]:
            sizes.append(0.0)
            continue
        ranks = ordered.searchsorted(half) + ordered.searchsorted(half, "right")
        sizes.append(float(np.corrcoef(ranks, np.arange(len(half)))[0, 1]))
    size = abs(sizes[0] + sizes[1]) / 2
    is_monotonic = len(np.unique(np.sign(steps := np.diff(values[np.isfinite(values)]))[steps != 0])) == 1
    return 1.0 if is_monotonic else size * (min(map(abs, sizes)) > _CORRELATION / 2 and size > _CORRELATION)


def _grouping(cells: np.ndarray) -> float:
    """Return how much more seldom a category changes from row to row than in random order, or 0 if it is not far."""
    counts = np.unique(cells.astype(str), return_counts=True)[1]
    expected = len(cells) - (counts**2).sum() / len(cells)
    share = (cells[1:] != cells[:-1]).sum() / expected if expected > _FEWEST_ROWS / 10 else 1
    return float(1 - share) if share < _FEWER_CHANGES else 0.0
