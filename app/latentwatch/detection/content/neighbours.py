"""Find how far an embedding lies from the reference's rows, and which group of them it belongs to.

A row of the reference must get the answer that a fresh row would get. So no row is compared with its own copy, and in
time order not with its own stretch of rows either. That also keeps a replay of the reference quiet.

The constants were chosen by hand, on Banking77 and CIFAR-10.
"""

import hashlib
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.vq import kmeans2

from latentwatch.compute.kernels.cpu_rows import compiled
from latentwatch.detection.content.search import NO_BLOCK, SAME, Search

_NEIGHBOURS = 3  # The distance is the mean over this many of the nearest rows.
_SURROUNDING = 10  # The spacing around a row is the mean over this many.
_FREQUENT = 5  # A row with this many copies in the reference is familiar, however far it lies from the others.
_BLOCKS = 8  # Rows in time order are cut into this many stretches.
_ROWS_PER_GROUP, _MAX_GROUPS = 80, 48
_ROWS_AT_ONCE = 256


class Found(NamedTuple):
    """The squared distance of each row, as a share of the reference's variance, and its nearest anchor."""

    distances: np.ndarray
    nearest: np.ndarray


@dataclass(frozen=True)
class Neighbours:
    """Some distinct rows of the reference, called anchors. The fields are stored under their names.

    Attributes:
        ranges: The centre, the scale, the least and the greatest value of each element, with shape (4, width).
        anchors: The anchors after scaling, in float16.
        rows: The position of each anchor in the reference.
        blocks: Each anchor's stretch of time. It is empty if the rows are independent.
        frequent: Marks the anchors that have many copies.
        groups: Each anchor's group. The largest group is 0.
        spacings: Each anchor's own distance, if distances are measured against the spacing around them. Photos of some
            subjects lie much closer together than others, whereas for texts this hid off-topic ones.
    """

    ranges: np.ndarray
    anchors: np.ndarray
    rows: np.ndarray
    blocks: np.ndarray
    frequent: np.ndarray
    groups: np.ndarray
    spacings: np.ndarray

    @classmethod
    def fit(
        cls,
        embeddings: np.ndarray,
        rows: np.ndarray,
        most: int,
        rng: np.random.Generator,
        *,
        ordered: bool,
        local: bool,
    ) -> tuple[Self, Found]:
        """Choose at most `most` anchors, and describe the reference's own embeddings, which are at `rows`."""
        ranges = _ranges(embeddings)
        _, firsts, copies = np.unique(_row_keys(embeddings), return_index=True, return_counts=True)
        chosen = np.lexsort((rng.random(len(firsts)), copies < _FREQUENT))[:most]
        anchors = _scaled(embeddings[firsts[chosen]], ranges)
        blocks = np.arange(len(rows)) * _BLOCKS // len(rows) if ordered else None
        fitted = cls(
            ranges,
            anchors.astype(np.float16),
            rows[firsts[chosen]],
            np.empty(0, np.int64) if blocks is None else blocks[firsts[chosen]],
            (copies[chosen] >= _FREQUENT) & (not ordered),  # In time order, the copies may be one burst.
            _groups(anchors, rng),
            np.empty(0, np.float32),
        )
        if local:
            own = fitted.find(embeddings[firsts[chosen]], None if blocks is None else fitted.blocks)
            fitted = replace(fitted, spacings=own.distances.clip(SAME))
        return fitted, fitted.find(embeddings, blocks)

    def scaled(self, embeddings: np.ndarray) -> np.ndarray:
        """Return embeddings on the scale of the anchors, on which the reference has a total variance of 1."""
        return _scaled(embeddings, self.ranges)

    def find(self, embeddings: np.ndarray, blocks: np.ndarray | None = None) -> Found:
        """Find each embedding's neighbours. `blocks` is given for the reference's own rows, if they are in order."""
        found = Found(np.empty(len(embeddings), np.float32), np.empty(len(embeddings), np.int64))
        count = min(_SURROUNDING if len(self.spacings) else _NEIGHBOURS, len(self.anchors))
        blocks = np.full(len(embeddings), NO_BLOCK) if blocks is None else blocks
        for start in range(0, len(embeddings), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            nearest = self._search(self.scaled(embeddings[some]), blocks[some], count)
            _summarise(*nearest, self.frequent, self.spacings, found.distances[some], found.nearest[some])
        return found

    @cached_property
    def _search(self) -> Search:
        return Search(self.anchors, self.blocks)


@compiled
def _summarise(
    squares: np.ndarray,
    anchors: np.ndarray,
    copies: np.ndarray,
    frequent: np.ndarray,
    spacings: np.ndarray,
    distances: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Fill in the fields of `Found` from those of `Nearest`."""
    count = squares.shape[1]
    for row in range(len(squares)):
        distance = spacing = 0.0
        for k in range(min(count, _NEIGHBOURS)):
            # A reference with very few distinct rows may leave no neighbour. 2 is the distance of two random rows.
            distance += squares[row, k] if squares[row, k] < np.inf else 2.0
        for k in range(count):
            spacing += spacings[anchors[row, k]] if len(spacings) else 1.0
        distances[row], nearest[row] = distance / min(count, _NEIGHBOURS) / np.sqrt(spacing / count), anchors[row, 0]
        if copies[row] >= 0 and frequent[copies[row]]:
            distances[row], nearest[row] = 0, copies[row]


def _ranges(embeddings: np.ndarray) -> np.ndarray:
    """Return `Neighbours.ranges`. All elements share one scale, except those that are far wider than most."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # An element may have no value at all.
        centre, spread, low, high = (
            np.nan_to_num(summary(embeddings, axis=0)) for summary in (np.nanmean, np.nanstd, np.nanmin, np.nanmax)
        )
    scale = np.maximum(spread, 2 * np.median(spread[spread > 0]) if spread.any() else 1)
    scale *= np.linalg.norm(spread / scale) or 1
    margin = (high - low) / 2
    return np.stack([centre, scale, low - margin, high + margin]).astype(np.float32)


def _scaled(embeddings: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Centre and scale embeddings. They are clipped, so that one wild element does not make a row unfamiliar."""
    _put_scaled(np.ascontiguousarray(embeddings, np.float32), ranges, scaled := np.empty(embeddings.shape, np.float32))
    return scaled


@compiled
def _put_scaled(embeddings: np.ndarray, ranges: np.ndarray, scaled: np.ndarray) -> None:
    for row in range(len(embeddings)):
        for i in range(embeddings.shape[1]):
            value, centre, scale, low, high = embeddings[row, i], ranges[0, i], ranges[1, i], ranges[2, i], ranges[3, i]
            value = low if value < low else value
            value = ((high if value > high else value) - centre) / scale
            scaled[row, i] = np.float32(0) if np.isnan(value) else value


def _row_keys(embeddings: np.ndarray) -> np.ndarray:
    return np.array([hashlib.sha256(row.tobytes()).digest() for row in embeddings])


def _groups(anchors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Divide the anchors into groups by k-means, and number the groups by size."""
    count = min(_MAX_GROUPS, len(anchors) // _ROWS_PER_GROUP)
    if count < 2:
        return np.zeros(len(anchors), np.int64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # A group may become empty, and is then dropped.
        labels = kmeans2(anchors, anchors[rng.permutation(len(anchors))[:count]], iter=20, minit="matrix")[1]
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
