"""Synthetic rows for the tests."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import strategies as st

WINDOW = 100

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def customers(rows, seed):
    rng = np.random.default_rng(seed)
    height = rng.normal(170, 10, rows)
    return pd.DataFrame(
        {
            "request_id": [f"r{seed}-{row}" for row in range(rows)],
            "age": rng.integers(18, 80, rows).astype(float),
            "score": rng.normal(size=rows),
            "height": height.round(1),
            "weight": (height - 100 + rng.normal(0, 3, rows)).round(1),
            "refund": (rng.lognormal(3, 0.5, rows) * (rng.random(rows) < 0.05)).round(2),
            "version": 3.0,
            "plan": rng.choice(["a", "b", "d"], rows, p=[0.5, 0.3, 0.2]),
            "churned": rng.integers(0, 2, rows),
        }
    )


def broken_customers(rows, seed):
    frame = customers(rows, seed)
    return frame.assign(age=frame.age * 12)


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def autoregressive(rows, rng, correlation=0.95, width=3):
    values = rng.normal(size=(rows, width))
    for row in range(1, rows):
        values[row] = correlation * values[row - 1] + np.sqrt(1 - correlation**2) * values[row]
    return values


seeds = st.integers(0, 2**32 - 1)
sizes = st.integers(1, 70)
kinds = st.sampled_from(["smooth", "tied", "mostly zero", "heavy", "constant"])


def draw(rng, kind, shape):
    return {
        "smooth": lambda: rng.normal(size=shape),
        "tied": lambda: rng.integers(0, 3, shape).astype(float),
        "mostly zero": lambda: rng.normal(size=shape) * (rng.random(shape) < 0.1),
        "heavy": lambda: rng.standard_cauchy(shape) ** 3,
        "constant": lambda: np.full(shape, 2.5),
    }[kind]()
