"""The search for the nearest rows agrees with measuring every distance in double precision."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from latentwatch.compute.kernels.cpu_vectors import can_multiply_bytes
from latentwatch.detection.content import search
from latentwatch.detection.content.cells import State, read_vectors
from latentwatch.detection.content.search import NO_BLOCK, SAME, Search

DRAWS = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "long tails": lambda rng, shape: rng.standard_t(2, shape),
    "sparse": lambda rng, shape: rng.random(shape) * (rng.random(shape) < 0.1),
    "a plane": lambda rng, shape: rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1])),
    "near copies": lambda rng, shape: (
        rng.normal(size=(4, shape[1]))[rng.integers(4, size=shape[0])] + 0.05 * rng.normal(size=shape)
    ),
}


@pytest.fixture(params=["bytes", "floats"])
def screen(request, monkeypatch):
    if request.param == "floats":
        monkeypatch.setattr(search, "can_multiply_bytes", lambda: False)
    elif not can_multiply_bytes():
        pytest.skip("this processor has no AVX-512 VNNI")


def draw(kind, anchors, width):
    """Return anchors and points. Ten of the points are copies of anchors, and one is all zeros."""
    rng = np.random.default_rng(anchors)
    rows = (DRAWS[kind](rng, (anchors + 90, width)) / width**0.5).astype(np.float32)
    points = np.concatenate([rows[anchors:], rows[rng.integers(anchors, size=10)], np.zeros((1, width), np.float32)])
    return rows[:anchors], points


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize(("size", "width", "count"), [(1, 33, 1), (5, 64, 3), (700, 67, 3), (700, 384, 10)])
@pytest.mark.parametrize("order", ["none", "live", "reference"])
def test_the_nearest_anchors_are_those_of_a_full_search(screen, kind, size, width, count, order):
    anchors, points = draw(kind, size, width)
    anchor_blocks = np.empty(0, np.int64) if order == "none" else np.arange(size) % 3
    blocks = np.arange(len(points)) % 3 if order == "reference" else np.full(len(points), NO_BLOCK)
    found = Search(anchors, anchor_blocks)(points, blocks, count)

    squares = cdist(points, anchors, "sqeuclidean")
    is_clear = ~np.isclose(squares, SAME, rtol=1e-5, atol=0).any(1)  # Rounding decides at the limit itself.
    assert is_clear.mean() > 0.8
    is_copy, rows = squares.min(1) < SAME, np.arange(len(points))
    assert np.array_equal((found.copies >= 0)[is_clear], is_copy[is_clear])
    np.testing.assert_allclose(
        squares[rows, found.copies][is_copy & is_clear], squares.min(1)[is_copy & is_clear], 1e-5
    )
    if order != "none":
        own = np.where(is_copy & (blocks == NO_BLOCK), anchor_blocks[found.copies], blocks)
        squares[own[:, None] == anchor_blocks] = np.inf
    squares[squares < SAME] = np.inf
    np.testing.assert_allclose(found.squares[is_clear], np.sort(squares)[is_clear, :count], rtol=1e-5)
    exists = np.isfinite(found.squares) & is_clear[:, None]
    np.testing.assert_allclose(squares[rows[:, None], found.anchors][exists], found.squares[exists], rtol=1e-5)


@pytest.mark.parametrize("kind", DRAWS)
def test_a_point_gets_the_same_answer_alone_and_in_a_batch(screen, kind):
    anchors, points = draw(kind, 700, 67)
    find, blocks = Search(anchors, np.arange(700) % 3), np.full(len(points), NO_BLOCK)
    alone = [find(point[None], blocks[:1], 3) for point in points]
    for together, each in zip(find(points, blocks, 3), zip(*alone, strict=True), strict=True):
        assert np.array_equal(together, np.concatenate(each))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_vector_is_missing_if_most_of_it_is_and_huge_values_are_clipped(dtype):
    huge = np.finfo(dtype).max
    values = np.array(
        [[3, 4, np.nan, np.inf], [1, np.nan, np.nan, -np.inf], [0, 0, 0, np.nan], [-huge, 0, 0, 0]], dtype
    )
    cells = read_vectors(values)
    assert cells.states.tolist() == [State.FAMILIAR, State.MISSING, State.BLANK, State.FAMILIAR]
    np.testing.assert_allclose(cells.measures[:, 0], [5, np.nan, np.nan, 1e15], rtol=1e-6)
    np.testing.assert_allclose(cells.embeddings[[0, 3]], [[3, 4, np.nan, np.nan], [-1e15, 0, 0, 0]], rtol=1e-6)
