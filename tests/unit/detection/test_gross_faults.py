"""The distance beyond which a window is gross."""

import numpy as np
import pytest
from scipy.stats import betabinom

from latentwatch.detection.detectors import gross_faults


@pytest.mark.parametrize("rows", [2, 20, 256, 5000])
@pytest.mark.parametrize("bank_rows", [30, 2000, 50_000])
def test_the_threshold_is_the_nearest_distance_that_scipy_finds_safe(rows, bank_rows):
    distances = 1e3 * np.arange(bank_rows, 0, -1)
    threshold = gross_faults.support_threshold(distances, bank_rows, rows)
    k = 1 + np.abs(gross_faults._MARGIN * distances - threshold).argmin()
    counts = np.arange(2 * gross_faults.gross_rows_needed(rows), 2 * rows + 1)
    chosen, nearer = (betabinom.pmf(counts, 2 * rows, rank, bank_rows + 1 - rank).sum() for rank in (k, k + 1))
    assert chosen <= gross_faults._CHANCE or k == 1
    assert nearer > gross_faults._CHANCE
