"""Rows and samples that are on a GPU, which is simulated where there is none."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import latentwatch
from latentwatch import stats
from support.samples import needs_cuda


class OnSimulatedGpu(torch.Tensor):
    """Like a CUDA tensor, it has no NumPy view, and it does not mix with tensors on the host."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        if function in (torch.Tensor.numpy, torch.Tensor.__array__):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*arguments, **options or {})
            if function is torch.Tensor.cpu:
                stays = False
            elif function is torch.Tensor.to:  # to a dtype, to a real device, or to where another tensor is
                stays = isinstance(tensors[-1], cls) and not isinstance(arguments[-1], torch.device)
            elif any(tensor.ndim and not isinstance(tensor, cls) for tensor in tensors):
                raise RuntimeError("Expected all tensors to be on the same device")
            else:
                stays = True
            kind = cls if stays else torch.Tensor
            return tree_map(lambda leaf: leaf.as_subclass(kind) if isinstance(leaf, torch.Tensor) else leaf, result)


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=needs_cuda)])
def to_gpu(request):
    return torch.Tensor.cuda if request.param == "cuda" else lambda tensor: tensor.as_subclass(OnSimulatedGpu)


def test_a_list_of_gpu_tensors_is_rows(to_gpu):
    rows = torch.tensor(np.random.default_rng(0).normal(size=(400, 3)), requires_grad=True)
    reference = latentwatch.fit(rows, window=8, detector="tytest", flow="whiten", device="cpu")
    assert reference.test([to_gpu(row) for row in rows[:8]]) == reference.test(rows[:8])


def test_a_list_of_gpu_tensors_is_a_sample(to_gpu):
    x, y = np.random.default_rng(1).normal(size=(2, 20, 2))
    listed = [to_gpu(torch.tensor(row)) for row in y]
    assert stats.ddks(x, listed, permutations=0) == stats.ddks(x, y, permutations=0)


@pytest.mark.parametrize("order", [1, -1])
def test_soft_ddks_takes_a_host_array_and_a_gpu_tensor(to_gpu, order):
    target, made = np.random.default_rng(2).normal(size=(2, 12, 2))
    gradients = []
    for place in torch.Tensor.clone, to_gpu:
        rows = torch.tensor(made, requires_grad=True)
        stats.soft_ddks(*(target, place(rows))[::order]).backward()
        gradients.append(rows.grad)
    assert gradients[0].abs().max() > 0
    assert torch.allclose(*gradients)


SWITCHES = """
import torch
from latentwatch.compute.transfers import exact_arithmetic

matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn

def precisions():
    return [backend.fp32_precision for backend in (matmul, cudnn.conv, cudnn.rnn, torch.backends.mkldnn.matmul)]

def older_switches():
    return matmul.allow_tf32, cudnn.allow_tf32, torch.get_float32_matmul_precision()

for setting in "pass", "matmul.allow_tf32 = True", "torch.set_float32_matmul_precision('medium')":
    exec(setting)
    before = precisions(), older_switches()
    with exact_arithmetic(torch.device("cuda")):
        assert (precisions(), older_switches()) == (["ieee"] * 4, (False, False, "highest"))
    assert (precisions(), older_switches()) == before

torch.set_float32_matmul_precision("highest")
matmul.fp32_precision, cudnn.conv.fp32_precision = "tf32", "ieee"  # the newer switches alone
before = precisions()
with exact_arithmetic(torch.device("cuda")):
    assert precisions() == ["ieee"] * 4
assert precisions() == before
"""


def test_allow_tf32_can_be_read_while_scoring_and_is_restored():
    """In a process of its own, since the switches are global."""
    result = subprocess.run([sys.executable, "-c", SWITCHES], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
