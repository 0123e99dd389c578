"""Drawn rows give the results of the copies that they stand for."""

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

from latentwatch.compute import drawn_rows
from latentwatch.compute.drawn_rows import DrawnRows, Draws, NeedsCopies
from latentwatch.compute.kernels import portable
from latentwatch.stats.ranks import SortedBank

# The rows, the windows and their size. Counts are not used in the second case, and a row's overflow in the third.
# In the fourth, each drawn row is counted again for each series.
SHAPES = [(300, 600, 40), (1000, 5, 3), (2, 4, 900), (1000, 70, 20)]


def draw(rows, windows, size):
    rng = np.random.default_rng(rows)
    values = rng.normal(size=(70, rows)).astype(np.float32)
    values[::2] = values[::2].round()
    return torch.from_numpy(values), Draws(torch.from_numpy(rng.integers(rows, size=(windows, size))), rows)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_ks_distance_is_scipys(shape):
    values, draws = draw(*shape)
    other = torch.cat([values[:, ::2], values[:, ::3] + 0.5], 1)
    bank = SortedBank(other)
    found = bank.ks(*(DrawnRows(ranks, draws) for ranks in bank.rank(values)))
    for series, window in (0, 0), (1, 1), (68, -1), (69, -1):
        expected = ks_2samp(other[series], values[series, draws.windows[window]], method="asymp").statistic
        assert float(found[series, window]) == pytest.approx(expected, abs=1e-6)
    assert torch.equal(found, bank.ks(*(ranks[:, draws.windows] for ranks in bank.rank(values))))


def test_ranks_that_no_single_order_sorts():
    below, upto = torch.randint(50, (2, 3, 200), generator=torch.Generator().manual_seed(0)).int().sort(0).values
    _, draws = draw(200, 30, 20)
    expected = portable.ks_gaps(below[:, draws.windows], upto[:, draws.windows], 50)
    assert torch.equal(DrawnRows(below, draws).ks_gaps(DrawnRows(upto, draws), 50), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_most_repeated_value(shape):
    values, draws = draw(*shape)
    values[values > 0.5], values[5] = torch.nan, torch.nan
    assert torch.equal(DrawnRows(values, draws).most_repeated(), portable.most_repeated(values[:, draws.windows]))


@pytest.mark.parametrize(
    "work",
    [
        lambda x: x.square().mean(-1),
        lambda x: ((x - 1).clamp_min_(0) + x / 4).sum(-1),
        lambda x: (x > 9).view(torch.uint8).sum(-1, dtype=torch.int32),
        lambda x: (x > 0).sum(-1),
        lambda x: x.amax(0, keepdim=True).mean(-1) + x.new_zeros(x.shape[:2]),
        lambda x: torch.stack([some.mean(-1) for some in x[1:].tensor_split(8, -1)]),
    ],
)
def test_sums_need_no_copies(work, monkeypatch):
    monkeypatch.setattr(drawn_rows, "_MOST_COPIED_CELLS", 0)
    values, draws = draw(300, 20, 40)
    torch.testing.assert_close(work(DrawnRows(values, draws)), work(values[:, draws.windows]), atol=1e-4, rtol=0)


def test_other_work_copies_the_rows_unless_they_are_too_many(monkeypatch):
    values, draws = draw(300, 20, 40)
    drawn, copies = DrawnRows(values, draws), values[:, draws.windows]
    assert torch.equal(drawn * copies.amax(-1, keepdim=True), copies * drawn.amax(-1, keepdim=True))
    monkeypatch.setattr(drawn_rows, "_MOST_COPIED_CELLS", 100)
    with pytest.raises(NeedsCopies):
        drawn.amax(-1)
