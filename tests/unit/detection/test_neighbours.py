"""The search for the nearest rows agrees with sorting."""

import numpy as np
import pytest

from latentwatch.detection.content.neighbours import smallest


@pytest.mark.parametrize(("width", "count"), [(1, 1), (3, 3), (200, 3), (200, 10)])
def test_the_smallest_values_are_those_of_a_stable_sort(width, count):
    values = np.random.default_rng(width).integers(0, 50, (40, width)).astype(np.float32)
    least, positions = smallest(values, count)
    assert np.array_equal(positions, np.argsort(values, kind="stable")[:, :count])
    assert np.array_equal(least, np.sort(values)[:, :count])
