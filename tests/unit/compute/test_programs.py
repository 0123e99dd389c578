"""Test recorded programs against torch itself, on other inputs than those that they were recorded with."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import linear, silu

from latentwatch.compute.programs import Program, Unrecordable, fill, is_recording
from latentwatch.compute.programs.compiler import Compiler
from latentwatch.compute.programs.functions import OF_FLOAT32

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 1.5, 2.5, 1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan]
# On either side of each width of a vector, and of a product's panel.
lengths = st.sampled_from([1, 2, 4, 7, 16, 23, 64, 70])
seeds = st.integers(0, 2**32)


def assert_as_torch(function, *inputs, compiler=None, **tolerances):
    program = Program(function, [np.zeros_like(array) for array in inputs], compiler)
    expected = function(*map(torch.tensor, inputs))
    for found, wanted in zip(program(*inputs), expected, strict=True):
        torch.testing.assert_close(torch.from_numpy(found), wanted, equal_nan=True, **tolerances)
    return program


def calls_of(program):
    return [step for step in program._steps if hasattr(step, "function")]


def test_arithmetic_is_exactly_torchs():
    def everything(x, y):
        pairs = [torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum, torch.copysign]
        pairs += [torch.lt, torch.le, torch.gt, torch.ge, torch.eq, torch.ne]
        singles = torch.square, torch.neg, torch.relu, abs, torch.round, torch.sign, torch.isfinite, torch.nan_to_num
        masks = x > 0, y < 1
        return [
            *(function(x, y) for function in pairs),
            *(function(x) for function in singles),
            *(3 - x, x.clamp(-1, 0.3), x.clamp_min(0.1), x.clamp_max(0.1), (x * y + x) / 7, x.double(), x.float()),
            *(torch.where(masks[0], x, y), x.masked_fill(masks[1], 3), masks[0] & masks[1], masks[0] | ~masks[1]),
        ]

    values = np.concatenate([SPECIAL, np.random.default_rng(0).normal(size=20)])
    for dtype in np.float32, np.float64:
        inputs = values[:, None].astype(dtype), values.astype(dtype)
        assert not calls_of(assert_as_torch(everything, *inputs, rtol=0, atol=0))


@pytest.mark.parametrize("name", sorted(OF_FLOAT32.keys() | {"sqrt"}))
def test_transcendental_functions_are_within_rounding_of_torchs(name):
    function = silu if name == "silu" else (lambda x: torch.xlogy(x, x)) if name == "xlogy" else getattr(torch, name)
    magnitudes = np.geomspace(1e-20, 80, 3000)
    x = np.concatenate([SPECIAL, magnitudes, -magnitudes, np.linspace(-1, 1, 999), 1 - np.geomspace(1e-7, 1, 99)])
    tolerances = {"rtol": 2e-6, "atol": 3e-7 if name == "tanh" else 1e-30}
    assert not calls_of(assert_as_torch(lambda x: [function(x)], x.astype(np.float32), **tolerances))


@settings(max_examples=12)
@given(seeds, st.sampled_from([1, 3, 17]), st.sampled_from([1, 5]), lengths)
def test_reductions_slices_and_look_ups_equal_torchs(seed, series, windows, rows):
    rng = np.random.default_rng(seed)
    table, order = torch.tensor(rng.normal(size=(series, 9))), torch.tensor(rng.permutation(series))

    def function(x, codes):
        by_window = (x * 2).unflatten(1, (windows, rows))
        shifted = (x + 1)[series // 2 :, 1:].T.clone(memory_format=torch.contiguous_format).mul_(3)
        return [
            *(reduction(by_window + 1, dim) for reduction in (torch.sum, torch.amin) for dim in range(3)),
            *(by_window.softmax(0), (by_window > 0).sum(-1), shifted, torch.stack([x[0], x[-1]], 1)),
            *(table.gather(1, codes), x.index_select(0, order), torch.cat([x.T, x.T[:, :1]], 1)),
            x.new_zeros((series, 9)).scatter_add_(1, codes, x),
        ]

    shape = series, windows * rows
    assert_as_torch(function, rng.normal(size=shape).astype(np.float32), rng.integers(9, size=shape), atol=1e-4, rtol=0)


def products_of(rng, outputs, terms, dtype):
    weight, bias, stack = (
        torch.tensor(rng.integers(-3, 4, shape), dtype=dtype)
        for shape in [(outputs, terms), outputs, (2, outputs, terms)]
    )

    def function(x):
        by_row = x.T.contiguous()
        return [
            *(weight.triu() @ x, weight.tril() @ x, torch.addmm(bias[:, None], weight, x).relu_()),
            *(linear(by_row, weight, bias), linear(x.T, weight, bias).amin(1), stack @ torch.stack([x, -x])),
        ]

    return function


@settings(max_examples=12)
@given(
    seeds,
    st.sampled_from([1, 6, 20]),
    st.sampled_from([1, 15]),
    lengths,
    st.sampled_from([torch.float32, torch.float64]),
)
def test_products_of_small_integers_are_exact(seed, outputs, terms, rows, dtype):
    rng = np.random.default_rng(seed)
    x = torch.tensor(rng.integers(-3, 4, (terms, rows)), dtype=dtype).numpy()
    assert not calls_of(assert_as_torch(products_of(rng, outputs, terms, dtype), x, rtol=0, atol=0))


def test_a_processor_without_wide_vectors_gives_the_same_results():
    rng, plain = np.random.default_rng(0), Compiler("generic", "")
    x = rng.integers(-3, 4, (15, 70)).astype(np.float32)
    assert_as_torch(products_of(rng, 20, 15, torch.float32), x, compiler=plain, rtol=0, atol=0)
    assert_as_torch(lambda x: [(x / 3).round().logsumexp(0)], x, compiler=plain)


def test_a_kernel_runs_between_the_compiled_loops():
    def function(x):
        (ordered,) = fill(lambda values, out: np.copyto(out, np.sort(values)), [x * 2], [torch.empty(x.shape)])
        return [ordered + 1]

    assert (
        len(calls_of(assert_as_torch(function, np.random.default_rng(0).normal(size=(3, 9)).astype(np.float32)))) == 1
    )


def writes_a_part(x):
    x[0].add_(1)
    return x


def changes_a_constant(x):
    constant = torch.ones(3)
    return x + constant + constant.mul_(2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: torch.from_numpy(x.numpy() + 1),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: x.half(),
        lambda x: torch.add(x, 1, out=torch.empty(2, 3)),
        lambda x: silu(x, inplace=True),
        lambda x: x.softmax(0, dtype=torch.float64),
        writes_a_part,
        changes_a_constant,
    ],
)
def test_what_a_program_could_not_repeat_is_refused(function):
    with pytest.raises(Unrecordable):
        Program(lambda x: [function(x)], [np.ones((2, 3), np.float32)])
    assert not is_recording()


def test_threads_and_programs_do_not_disturb_each_other():
    inputs = np.random.default_rng(0).normal(size=(200, 40, 500)).astype(np.float32)
    programs = [Program(lambda x, power=power: [(x * power).amax(0)], inputs[:1]) for power in (1, 2)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: [program(x)[0] for program in programs], inputs))
    assert np.array_equal(results, np.stack([inputs.max(1), 2 * inputs.max(1)], 1))
