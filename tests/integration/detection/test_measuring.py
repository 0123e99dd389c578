"""Test that a recorded program measures windows as torch does, and that rounding cannot change a verdict."""

import numpy as np
import pandas as pd
import pytest
import torch

import latentwatch
from latentwatch.data.schema import Batch
from latentwatch.data.sources import batch_from
from latentwatch.detection import Reference
from latentwatch.detection.reference.state import FittedState
from support.samples import WINDOW, autoregressive, customers


def measured_both_ways(reference, windows):
    measurer, schema = reference.measurer, reference.manifest.schema
    items = Batch.join([reference._kind.to_items(batch_from(schema, window)) for window in windows])
    with torch.inference_mode():
        by_program = measurer._by_programs(items, len(windows[0]))[0]()
        by_torch, _ = measurer.on_device(measurer.prepare(items, len(windows[0])))
    return by_program, type(by_program)(*(tensor.numpy() for tensor in by_torch))


def assert_measured_alike(reference, windows):
    by_program, by_torch = measured_both_ways(reference, windows)
    assert np.array_equal(by_program.hashes, by_torch.hashes)
    # A value that rounds past its neighbour in the bank moves by one rank, which counts most in the far tail.
    np.testing.assert_allclose(by_program.statistics, by_torch.statistics, atol=0.1, rtol=1e-3)
    np.testing.assert_allclose(by_program.gross_fault_score, by_torch.gross_fault_score, rtol=1e-5)
    np.testing.assert_allclose(by_program.shifts, by_torch.shifts, atol=1e-5)
    assert np.quantile(np.abs(by_program.outlier_scores - by_torch.outlier_scores), 0.98) < 0.05


@pytest.mark.parametrize("rows", [WINDOW, 7])
def test_a_program_measures_healthy_and_broken_tables_as_torch_does(churn, rows):
    healthy = [customers(rows, seed) for seed in range(12)]
    one = healthy[0]
    broken = [
        one.assign(age=one.age * 12),
        one.assign(score=np.nan, plan=None),
        one.assign(plan="new", version=4.0),
        one.assign(height=1e300, weight=-1e300),
        one.iloc[[0] * rows],
    ]
    assert_measured_alike(churn, healthy + broken)


CASES = {
    "in time order": lambda rng, rows: autoregressive(rows, rng, 0.8),
    "one column": lambda rng, rows: rng.normal(size=(rows, 1)).astype(np.float32),
    "only categories": lambda rng, rows: pd.DataFrame(rng.choice(list("abc"), (rows, 2)), columns=["first", "second"]),
    "a long vector": lambda rng, rows: rng.normal(size=(rows, 70)).astype(np.float32),
}


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_table_gets_a_program(case, brief_training):
    rows = CASES[case](np.random.default_rng(0), 2400)
    reference = latentwatch.fit(rows[:2000], window=40, flow="realnvp")
    assert_measured_alike(reference, [rows[start : start + 40] for start in range(2000, 2400, 40)])


def test_what_cannot_be_recorded_is_scored_by_torch():
    rows = np.random.default_rng(0).normal(size=(600, 3))
    reference = latentwatch.fit(rows[:500], window=50, detector="ddks", flow="identity")
    assert not reference.measurer._is_recordable
    assert [verdict.drift for verdict in reference.test_many([rows[500:550], rows[550:] + 2])] == [False, True]


def test_only_sizes_that_recur_are_recorded(churn):
    reference = Reference(churn.manifest, churn.fitted)
    reference.test_many([customers(size, seed=1) for size in (WINDOW, 31, *[32] * 70)])
    assert reference.measurer._recorded_sizes == {WINDOW, 32}


def test_rounding_on_another_processor_does_not_make_discrete_rows_drift(brief_training):
    def flags(rows, rng):
        first, second = rng.integers(0, 2, (2, rows)).astype(float)
        return pd.DataFrame(
            {"first": first, "second": second, "total": first + second, "kind": np.where(first, "a", "b")}
        )

    rng = np.random.default_rng(0)
    reference = latentwatch.fit(flags(3000, rng))
    tensors = reference.fitted.tensors()
    for key in [key for key in tensors if key.split("/")[1] in ("bank_residuals", "bank_distances", "bank")]:
        if key.startswith(("Relations", "ScoreRelations", "Conditionals", "Denoising")):
            tensors[key] = tensors[key] + 3e-5 * (tensors[key] * 1e6).sin()  # Equal values move alike.
    elsewhere = Reference(
        reference.manifest, FittedState.from_tensors(reference.manifest, tensors, torch.device("cpu"))
    )
    windows = [flags(256, rng) for _ in range(30)]
    here, there = ([verdict.score for verdict in one.test_many(windows)] for one in (reference, elsewhere))
    assert there == pytest.approx(here, abs=0.2)
