"""Test that matrix products stay right, whatever becomes of torch's private oneDNN operator."""

import numpy as np
import pytest
import torch

from latentwatch.compute import matmul

OPERATOR = "_linear_pointwise"


@pytest.fixture(autouse=True)
def fresh_check():
    matmul._onednn_works.cache_clear()
    yield
    matmul._onednn_works.cache_clear()


def rejects_the_arguments(*arguments):
    raise RuntimeError("Overloaded torch operator invoked from Python failed to match any schema")


def ignores_the_relu(rows, weight, bias, *options):
    return torch.nn.functional.linear(rows, weight, bias)


@pytest.mark.parametrize("replacement", ["unchanged", None, rejects_the_arguments, ignores_the_relu])
def test_a_large_product_equals_numpys(monkeypatch, replacement):
    if replacement != "unchanged":
        monkeypatch.setattr(torch.ops.mkldnn, OPERATOR, replacement, raising=False)
    rng = np.random.default_rng(0)
    rows, weight, bias = (rng.integers(-4, 5, shape).astype(np.float32) for shape in [(2048, 64), (32, 64), 32])
    with torch.no_grad():
        product = matmul.dense(*map(torch.from_numpy, (rows, weight, bias)), relu=True)
    assert matmul._onednn_works.cache_info().misses == 1
    assert np.array_equal(product, np.maximum(rows @ weight.T + bias, 0))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
def test_this_release_of_torch_still_has_the_fast_operator():
    assert matmul._onednn_works()
