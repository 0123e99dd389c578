"""The tuned kernels against their definitions, and the device path. Most of it needs no GPU."""

import os
import subprocess
import sys
import warnings
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest
from torch.overrides import TorchFunctionMode

import latentwatch
from latentwatch.compute.kernels import cpu, exercise, kernels_for, portable
from latentwatch.compute.transfers import exact_arithmetic
from latentwatch.data.sources import batch_from
from latentwatch.detection import Reference
from latentwatch.detection.reference.state import FittedState
from support import ROOT
from support.samples import DEVICES, WINDOW, customers, draw, kinds, needs_cuda, seeds

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is for Linux")


def assert_equal_to_definitions(kernels, device, rng, kind, width, n, m):
    bank, window = (torch.tensor(draw(rng, kind, (width, size)), dtype=torch.float32) for size in (n, m))
    window[:, 0] = bank[:, 0]
    tuned = exercise(kernels, bank.to(device), window.to(device))
    for found, expected in zip(tuned, exercise(portable, bank, window), strict=True):
        assert torch.equal(found.cpu(), expected)


@pytest.mark.parametrize("device", DEVICES)
@given(
    seeds, st.sampled_from([1, 3, 5]), st.sampled_from([1, 7, 64, 1000, 5000]), st.sampled_from([1, 3, 65, 1300]), kinds
)
def test_tuned_kernels_equal_their_definitions(device, seed, width, n, m, kind):
    kernels = kernels_for(torch.zeros(1, device=device))
    assert kernels is not portable
    assert_equal_to_definitions(kernels, device, np.random.default_rng(seed), kind, width, n, m)


@pytest.mark.parametrize("steps", [0.5, 30, 300])
def test_a_rounded_bank_ranks_every_value_as_numpy_does(steps):
    rng = np.random.default_rng(0)
    bank = np.sort(np.round(rng.standard_normal((3, 5000)) * [[0], [0.2], [1]] * steps) / steps)
    values = np.hstack([bank[:, ::7], rng.standard_cauchy((3, 500)), np.tile([np.inf, -np.inf], (3, 1))])
    for ranks, side in zip(cpu.Ranker(torch.tensor(bank))(torch.tensor(values)), ("left", "right"), strict=True):
        assert ranks.tolist() == [np.searchsorted(*pair, side).tolist() for pair in zip(bank, values, strict=True)]


@given(
    seeds,
    st.sampled_from([1, 7, 1000, 20_000]),
    st.sampled_from([1, 3, 256, 1300]),
    kinds,
    st.sampled_from([0, 0.1, 9]),
)
def test_the_distance_of_values_is_that_of_their_ranks(seed, n, m, kind, shift):
    rng = np.random.default_rng(seed)
    bank, values = (torch.tensor(draw(rng, kind, (3, size)), dtype=torch.float32) for size in (n, 2 * m))
    values[1:] += shift
    ranks = portable.Ranker(bank.sort().values)(values)
    expected = portable.ks_gaps(*(some.view(3, 2, m) for some in ranks), n)
    assert torch.equal(cpu.Ranker(bank.sort().values).ks_gaps(values.view(3, 2, m)), expected)


def test_the_noise_is_splitmix64():
    first_outputs = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]  # for seed 0
    assert (cpu.uniform_noise(torch.tensor([0]), 3)[0] * 2**24).tolist() == [word >> 40 for word in first_outputs]
    assert kstest(cpu.uniform_noise(torch.arange(100), 100).flatten(), "uniform").pvalue > 1e-3


def interpret():
    from latentwatch.compute.kernels import gpu

    rng = np.random.default_rng(0)
    cases = [
        ("smooth", 3, 70, 9),
        ("tied", 5, 33, 70),
        ("heavy", 1, 1, 1),
        ("constant", 1, 4200, 2),
        ("mostly zero", 2, 64, 3),
    ]
    for case in cases:
        assert_equal_to_definitions(gpu, "cpu", rng, *case)
    bank, values = torch.tensor(draw(rng, "tied", (2, 50))).sort().values, torch.tensor(draw(rng, "tied", (2, 600)))
    assert all(map(torch.equal, gpu.Ranker(bank)(values), portable.Ranker(bank)(values)))
    points = torch.tensor(draw(rng, "tied", (3, 20, 2)))
    for centres in points[:1], points:
        assert torch.equal(gpu.orthant_counts(points, centres), portable.orthant_counts(points, centres))


@needs_triton
def test_the_triton_kernels_equal_their_definitions_in_the_interpreter():
    """In a process of its own, since Triton settles on its interpreter when it is imported."""
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-m", __name__], cwd=ROOT / "tests", env=environment, check=True)


@needs_triton
def test_the_triton_kernels_compile_for_a_card_in_few_and_small_variants():
    command = [sys.executable, ROOT / "benchmarks" / "triton_kernels.py", "--windows", "4096"]
    printed = subprocess.check_output(command, text=True)
    assert printed.startswith("Variants: 1 of _rank, 5 of _ks_gaps, 6 of _orthant_counts")
    instructions = [int(line.split("|")[3].replace(",", "")) for line in printed.splitlines() if line[:3] == "| _"]
    assert len(instructions) == 3
    assert max(instructions) < 8000


def devices_in(value):
    if isinstance(value, list | tuple):
        return set().union(*map(devices_in, value))
    return {value.device} if isinstance(value, torch.Tensor) and value.ndim else set()


class NoHostTensors(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        assert len(devices_in([*arguments, *(options or {}).values()])) <= 1, f"{function} mixes devices"
        return function(*arguments, **options or {})


def test_an_index_on_the_host_is_noticed():
    with NoHostTensors(), pytest.raises(AssertionError, match="mixes devices"):
        torch.zeros(3, 3, device="meta")[:, torch.tensor([0, 1])]


def test_scoring_reads_nothing_back_from_the_device(churn, brief_training):
    """Tensors on the meta device have no values, so any look at one is an error."""
    rng = np.random.default_rng(1)
    images, numbers = rng.integers(0, 256, (200, 8, 8, 3), np.uint8), rng.normal(size=(300, 8))
    cases = [(churn, customers(WINDOW, seed=1)), (latentwatch.fit(images, window=8, flow="glow"), images[:20])]
    for detector, flow in ("god2ks", "realnvp"), ("god2js", "identity"), ("ddks", "whiten"):
        cases.append((latentwatch.fit(numbers, 8, detector, flow, projections=5), numbers[:20]))
    for reference, rows in cases:
        manifest = reference.manifest
        with warnings.catch_warnings(action="ignore"):  # that weights are not really copied
            blind = Reference(
                manifest, FittedState.from_tensors(manifest, reference.fitted.tensors(), torch.device("meta"))
            )
        batch = batch_from(manifest.schema, rows)
        measurer = blind.measurer
        measurer.on_device(measurer.prepare(batch, 10))  # uploads its constants
        with NoHostTensors():
            results, _ = measurer.on_device(measurer.prepare(batch, 10))
        assert all(len(result) == len(rows) // 10 for result in results)


@needs_cuda
def test_a_healthy_batch_waits_for_the_gpu_once(models):
    reference, windows = latentwatch.load(models / "churn", "cuda"), [customers(WINDOW, seed) for seed in range(8)]
    healthy = [rows for rows, verdict in zip(windows, reference.test_many(windows), strict=True) if not verdict.summary]
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as waits:
            reference.test_many(healthy)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) <= 1


def test_scoring_keeps_full_precision_and_restores_the_callers(churn):
    windows = [customers(WINDOW, seed=2)]
    with torch.autocast("cpu", torch.bfloat16):
        inside = churn.test_many(windows)
    assert inside == churn.test_many(windows)
    before = torch.backends.cudnn.conv.fp32_precision
    with warnings.catch_warnings(action="ignore"), exact_arithmetic(torch.device("cuda")):
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before


def test_all_cores_give_the_verdicts_of_one(churn):
    windows, threads = [customers(rows, seed) for seed in range(30) for rows in (300, 7)], torch.get_num_threads()
    try:
        scores = []
        for count in 1, 3:
            torch.set_num_threads(count)
            scores.append([verdict.score for verdict in churn.test_many(windows)])
            assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(threads)
    assert scores[1] == pytest.approx(scores[0], abs=0.02)


if __name__ == "__main__":
    interpret()
