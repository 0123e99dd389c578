"""Numbers that stand side by side have enough digits to differ."""

import re

import numpy as np
import pandas as pd
import pytest

import latentwatch
from latentwatch.core.digits import write_numbers, write_shares


@pytest.fixture(scope="module", params=[(47.6, 0.002), (1e9, 3.0)])
def narrow(request):
    """A reference of one column that varies little for its size, and its centre and spread."""
    rows = pd.DataFrame({"x": np.random.default_rng(0).normal(*request.param, 2000)})
    return latentwatch.fit(rows, window=200, flow="whiten", projections=5, keep=["x"]), *request.param


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda z: np.where(np.arange(200) < 6, 15, z.clip(-2, 2)), r"usual (\S+) to (\S+), as far as (\S+)$"),
        (lambda z: z * 0 + 1, r"stuck at (\S+) \(median was (\S+)\)"),
        (lambda z: z + 1, r"median (\S+) → (\S+)"),
        (lambda z: (z - np.median(z)) / 3, r"middle 90% was (\S+) to (\S+), now (\S+) to (\S+)"),
    ],
)
def test_a_narrow_column_is_described_in_numbers_that_differ(narrow, fault, words):
    reference, centre, spread = narrow
    summary = reference.test(centre + spread * fault(np.random.default_rng(1).normal(size=200))).summary
    found = re.search(words, summary)
    assert found, summary
    numbers = [float(text.replace(",", "")) for text in found.groups()]
    assert len(set(numbers)) == len(numbers), summary
    assert numbers == pytest.approx([centre] * len(numbers), abs=20 * spread)


def test_shares_and_numbers_get_only_the_digits_that_they_need():
    assert write_shares(0.501, 0.504) == ["50.1%", "50.4%"]
    assert write_shares(0, 0.3, 0.0002) == ["0%", "30.00%", "0.02%"]
    assert write_shares(0.01, 0.3, 1) == ["1.0%", "30%", "100%"]
    assert write_numbers(47.594, 47.606) == ["47.59", "47.61"]
    assert write_numbers(40, 2400.2) == ["40", "2,400"]
    assert write_numbers(47.6, 47.599998, tolerance=1e-5) == ["47.6", "47.6"]


def test_a_negative_zero_is_written_as_zero(narrow):
    assert write_numbers(-0.0, np.float32(-0.0), -1e-9) == ["0", "0", "-1e-09"]
    assert "stuck at 0 " in narrow[0].test(np.full(200, -0.0)).summary
