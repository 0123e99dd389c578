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
import torch
from scipy.cluster.vq import kmeans2

from latentwatch.compute.kernels.cpu_rows import compiled
from latentwatch.compute.matmul import dense

_NEIGHBOURS = 3  # The distance is the mean over this many of the nearest rows.
_SURROUNDING = 10  # The spacing around a row is the mean over this many.
_SAME = 0.005  # Within this share of the rows' variance, two embeddings are copies. It allows for reduced precision.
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
            fitted = replace(fitted, spacings=own.distances.clip(_SAME))
        return fitted, fitted.find(embeddings, blocks)

    def scaled(self, embeddings: np.ndarray) -> np.ndarray:
        """Return embeddings on the scale of the anchors, on which the reference has a total variance of 1."""
        return _scaled(embeddings, self.ranges)

    @torch.inference_mode()
    def find(self, embeddings: np.ndarray, blocks: np.ndarray | None = None) -> Found:
        """Find each embedding's neighbours. `blocks` is given for the reference's own rows, if they are in order."""
        found = Found(np.empty(len(embeddings), np.float32), np.empty(len(embeddings), np.int64))
        count = min(_SURROUNDING if len(self.spacings) else _NEIGHBOURS, len(self.anchors))
        for start in range(0, len(embeddings), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            points = torch.from_numpy(self.scaled(embeddings[some]))
            squares = dense(points, *self._product).add_(points.square().sum(1, keepdim=True)).numpy()
            near, which = smallest(squares, count)
            is_copy, closest = near[:, 0] < _SAME, which[:, 0]
            if is_copy.any() or blocks is not None:
                squares[squares < _SAME] = np.inf
                if len(self.blocks):
                    block = np.where(is_copy, self.blocks[closest], -1) if blocks is None else blocks[some]
                    squares[block[:, None] == self.blocks] = np.inf
                near, which = smallest(squares, count)
            is_frequent = is_copy & self.frequent[closest]
            # A reference with very few distinct rows may leave no neighbour. 2 is the distance of two random rows.
            distances = np.where(is_frequent, 0, np.nan_to_num(near[:, :_NEIGHBOURS], posinf=2).mean(1))
            spacing = self.spacings[which].mean(1) if len(self.spacings) else 1
            found.distances[some] = distances / spacing**0.5
            found.nearest[some] = np.where(is_frequent, closest, which[:, 0])
        return found

    @cached_property
    def _product(self) -> tuple[torch.Tensor, torch.Tensor]:
        anchors = torch.from_numpy(self.anchors.astype(np.float32))
        return -2 * anchors, anchors.square().sum(1)


@compiled
def smallest(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` smallest values of each row in order, and their positions. It is faster than `torch.topk`."""
    least, positions = np.full((len(values), count), np.inf, np.float32), np.zeros((len(values), count), np.int64)
    for row in range(len(values)):
        own, limit = values[row], np.float32(np.inf)
        for position in range(len(own)):
            if own[position] < limit:
                place = count - 1
                while place and own[position] < least[row, place - 1]:
                    least[row, place], positions[row, place] = least[row, place - 1], positions[row, place - 1]
                    place -= 1
                least[row, place], positions[row, place] = own[position], position
                limit = least[row, count - 1]
    return least, positions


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
    centre, scale, low, high = ranges
    return np.nan_to_num((embeddings.clip(low, high) - centre) / scale, copy=False)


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
