"""Search the anchors for those nearest to each point.

A quick screen estimates every squared distance, in 8 bits if the processor can multiply those. The few anchors that may
be among the nearest are then measured exactly. So the results do not depend on the screen, or on the other points.
"""

from typing import NamedTuple

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros

from latentwatch.compute.kernels.cpu_rows import compiled, summing
from latentwatch.compute.kernels.cpu_vectors import (
    GROUP,
    LANES,
    TILE_COLUMNS,
    TILE_ROWS,
    bits_below,
    can_multiply_bytes,
    multiply_tile,
    put_lane_minima,
)
from latentwatch.compute.matmul import dense

SAME = 0.005  # Within this share of the rows' variance, two embeddings are copies. It allows for reduced precision.
NO_BLOCK = -1
# An anchor is measured if its estimated distance is within this many steps of rounding of the nearest ones. Rounding a
# point and two anchors gives a difference of two distances a standard deviation of at most 0.7 steps, and usually 0.5.
_MARGIN = 3.0
_LARGEST_CODE, _UNSIGNED = 127, 128  # Adding the second to a code makes it positive.
_MAX_BYTE_WIDTH = 1 << 17  # The products of longer rows might not fit in 32 bits.
_INFINITY = np.float32(np.inf)


class Nearest(NamedTuple):
    """The nearest anchors of each point. They are neither its copies nor in its block.

    Attributes:
        squares: Their squared distances in order, with shape (points, count). They are infinite if too few are left.
        anchors: Their positions, or 0 for those that are lacking.
        copies: For each point, the nearest anchor if that is a copy of it, and otherwise -1.
    """

    squares: np.ndarray
    anchors: np.ndarray
    copies: np.ndarray


class Search:
    """The anchors in the forms that are quickest to search. `blocks` is empty, or has a number for each anchor."""

    def __init__(self, anchors: np.ndarray, blocks: np.ndarray) -> None:
        count, width = anchors.shape
        padded = np.pad(anchors.astype(np.float32), ((0, -count % TILE_COLUMNS), (0, 0)))
        codes = np.zeros((len(padded), width + -width % GROUP), np.int8)
        steps, norms = np.empty((2, len(padded)), np.float32)
        _quantise(padded, codes, steps, norms, np.empty(len(padded), np.int32))
        self._anchors, self._blocks, self._step = _aligned(padded), blocks, float(np.quantile(steps[:count], 0.9))
        self._in_bytes = can_multiply_bytes() and width <= _MAX_BYTE_WIDTH
        norms = norms if self._in_bytes else np.square(padded).sum(1)
        norms[count:] = np.inf
        if self._in_bytes:
            tiles = (codes.view(np.uint8) + _UNSIGNED).reshape(-1, TILE_COLUMNS, codes.shape[1] // GROUP, GROUP)
            self._tiles = _aligned(tiles.swapaxes(1, 2)), _aligned(np.stack([-2 * steps, norms]))
        else:
            self._product = torch.from_numpy(-2 * padded), torch.from_numpy(norms)

    def __call__(self, points: np.ndarray, blocks: np.ndarray, count: int) -> Nearest:
        """Find at most `LANES` anchors for each point. A copy with `NO_BLOCK` gets the block of its anchor."""
        rows = len(points)
        found = np.empty((rows, count), np.float32), np.empty((rows, count), np.int64), np.empty(rows, np.int64)
        given = points, blocks, self._anchors, self._blocks, self._step, *found
        if self._in_bytes:
            screen = torch.empty(TILE_ROWS, len(self._anchors), dtype=torch.float32, device="cpu").numpy()
            _screen_and_measure(*self._tiles, screen, *given)
        else:
            with torch.inference_mode():
                screen = dense(torch.from_numpy(points), *self._product).numpy()
            _measure(0, rows, screen, np.zeros(rows, np.float32), np.einsum("ij,ij->i", points, points), *given)
        return Nearest(*found)


def _aligned(array: np.ndarray) -> np.ndarray:
    """Return a contiguous copy that starts at a cache line, as torch's arrays do and NumPy's do not."""
    return torch.from_numpy(array).clone(memory_format=torch.contiguous_format).numpy()


@compiled
def _quantise(points: np.ndarray, codes: np.ndarray, steps: np.ndarray, norms: np.ndarray, starts: np.ndarray) -> None:
    """Round each point to bytes, in steps of its own.

    `norms` gets the squared length of the rounded point. `starts` gets what cancels `_UNSIGNED` in a product with it.
    """
    for row in range(len(points)):
        largest = total = np.int32(0)
        for i in range(points.shape[1]):  # Positive floats order as their bits do, and only this form is vectorised.
            largest = max(largest, np.float32(abs(points[row, i])).view(np.int32))
        step = max(np.int32(largest).view(np.float32), np.float32(1e-20)) / np.float32(_LARGEST_CODE)
        factor, squares = np.float32(1) / step, np.int32(0)
        for i in range(points.shape[1]):
            code = np.int32(np.rint(points[row, i] * factor))
            codes[row, i], total, squares = code, np.int32(total + code), np.int32(squares + code * code)
        steps[row], norms[row], starts[row] = step, squares * step * step, -_UNSIGNED * total


@compiled
def _screen_and_measure(
    tiles: np.ndarray,
    affine: np.ndarray,
    screen: np.ndarray,
    points: np.ndarray,
    blocks: np.ndarray,
    anchors: np.ndarray,
    anchor_blocks: np.ndarray,
    anchor_step: float,
    squares: np.ndarray,
    nearest: np.ndarray,
    copies: np.ndarray,
) -> None:
    """Screen a few points at a time, so that their estimates are still in the cache when they are read."""
    codes, starts = np.zeros((TILE_ROWS, tiles.shape[1] * GROUP), np.int8), np.zeros(TILE_ROWS, np.int32)
    steps, norms = np.zeros(TILE_ROWS, np.float32), np.zeros(TILE_ROWS, np.float32)
    for first in range(0, len(points), TILE_ROWS):
        last = min(first + TILE_ROWS, len(points))
        _quantise(points[first:last], codes, steps, norms, starts)
        for tile in range(len(tiles)):
            multiply_tile(codes, starts, steps, tiles, affine, tile, screen)
        _measure(
            first,
            last,
            screen,
            steps,
            norms,
            points,
            blocks,
            anchors,
            anchor_blocks,
            anchor_step,
            squares,
            nearest,
            copies,
        )


@compiled
def _measure(
    first: int,
    last: int,
    screen: np.ndarray,
    steps: np.ndarray,
    norms: np.ndarray,
    points: np.ndarray,
    blocks: np.ndarray,
    anchors: np.ndarray,
    anchor_blocks: np.ndarray,
    anchor_step: float,
    squares: np.ndarray,
    nearest: np.ndarray,
    copies: np.ndarray,
) -> None:
    """Fill in the fields of `Nearest` for the points from `first` to `last`.

    `screen`, `steps` and `norms` start at the first of them. An estimate is the screen's value plus the point's norm.
    """
    minima, candidates = np.empty(LANES, np.float32), np.empty(screen.shape[1], np.int64)
    for point in range(first, last):
        row, block = point - first, blocks[point]
        step = max(steps[row], anchor_step)
        margin = _MARGIN * step
        for is_repeat in range(2):
            put_lane_minima(screen, row, minima)
            limit = _widened(_ranked(minima, squares.shape[1]) + norms[row], margin) - norms[row]
            listed = _list_below(screen, row, limit, candidates)
            for place in range(squares.shape[1]):
                squares[point, place], nearest[point, place] = _INFINITY, 0
            for k in range(listed):
                _insert(squares, nearest, point, _square(points, point, anchors, candidates[k]), candidates[k])
            if is_repeat:
                break
            copy = copies[point] = nearest[point, 0] if squares[point, 0] < SAME else -1
            if copy < 0 and block == NO_BLOCK:
                break
            # Strike out the point's block and its copies, and search again.
            if block == NO_BLOCK and len(anchor_blocks):
                block = anchor_blocks[copy]
            for anchor in range(len(anchor_blocks)):
                screen[row, anchor] = _INFINITY if anchor_blocks[anchor] == block else screen[row, anchor]
            inflation = points.shape[1] * step**2 / 4  # On average, rounding adds two thirds of this to a square.
            surely, possibly = _widened(SAME, -margin) - norms[row], _widened(SAME + inflation, margin) - norms[row]
            for k in range(_list_below(screen, row, possibly, candidates)):
                if screen[row, candidates[k]] < surely or _square(points, point, anchors, candidates[k]) < SAME:
                    screen[row, candidates[k]] = _INFINITY


@compiled
def _ranked(values: np.ndarray, rank: int) -> np.float32:
    """Return the `rank`-th least value, counting from 1, and reorder the values. No branch depends on them.

    Of the lanes' minima, that is an upper bound on the `rank`-th least of the whole row.
    """
    least = _INFINITY
    for k in range(rank):
        least = values[k]
        for i in range(k + 1, LANES):
            value = values[i]
            least, values[i] = value if value < least else least, least if least > value else value
    return least


@compiled
def _widened(square: float, margin: float) -> float:
    """Add a margin to a distance that is given, and returned, as its square."""
    distance = np.sqrt(max(square, 0.0)) + margin
    return distance * abs(distance) * (1 + 1e-5) + 1e-6  # The constants allow for float32.


@compiled
def _list_below(screen: np.ndarray, row: int, limit: float, positions: np.ndarray) -> int:
    """List the positions of a row's values that are below the limit, and return how many they are."""
    count = 0
    for tile in range(screen.shape[1] // TILE_COLUMNS):
        bits = bits_below(screen, row, tile * TILE_COLUMNS, np.float32(limit))
        while bits:
            positions[count] = tile * TILE_COLUMNS + trailing_zeros(bits)
            bits, count = bits & (bits - 1), count + 1
    return count


@summing
def _square(points: np.ndarray, point: int, anchors: np.ndarray, anchor: int) -> np.float32:
    total = np.float32(0)
    for i in range(points.shape[1]):
        difference = points[point, i] - anchors[anchor, i]
        total += difference * difference
    return total


@compiled
def _insert(squares: np.ndarray, nearest: np.ndarray, point: int, square: np.float32, anchor: int) -> None:
    """Put an anchor in its place among a point's nearest, after any that are as near."""
    place = squares.shape[1] - 1
    if square < squares[point, place]:
        while place and square < squares[point, place - 1]:
            squares[point, place], nearest[point, place] = squares[point, place - 1], nearest[point, place - 1]
            place -= 1
        squares[point, place], nearest[point, place] = square, anchor
