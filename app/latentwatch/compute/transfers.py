"""Move data between the host and a device. A batch is uploaded once and downloaded once, with no wait in between."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.programs import is_recording

_FEW_VALUES = 4096  # Chosen by hand. For fewer, the calls to torch cost more than its aligned memory saves.


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Return a copy of the array on the device. For a GPU, it goes through pinned memory."""
    if device.type == "cpu" and array.size < _FEW_VALUES:
        return torch.from_numpy(array.copy())
    dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
    staged = torch.empty(array.shape, dtype=dtype, pin_memory=device.type == "cuda")
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=True)


def download(*tensors: Tensor) -> list[np.ndarray]:
    """Return the tensors as arrays on the host, waiting for the device only once."""
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    if tensors[0].is_cuda:
        torch.cuda.current_stream(tensors[0].device).synchronize()
    return [copy.numpy() for copy in copies]


@lru_cache(maxsize=4096)
def constant(values: tuple[int, ...], device: torch.device) -> Tensor:
    """Return these integers as a tensor on the device. It is uploaded once and then cached."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.int64, device=device)


def true_on_cpu(condition: Tensor) -> bool:
    """Return a condition's value if it is on the CPU, and otherwise False.

    Use it to skip needless work. On a GPU it is faster to do the work than to wait for the condition's value, and a
    recorded program must do the work for any input.
    """
    return condition.is_cpu and not is_recording() and bool(condition)


@contextmanager
def exact_arithmetic(device: torch.device) -> Iterator[None]:
    """Turn off TF32 and half precision, whatever the caller has set, because their rounding would change ranks."""
    full_width = torch.autocast(device.type, enabled=False) if torch.is_autocast_enabled(device.type) else nullcontext()
    with _without_tf32() if device.type == "cuda" else nullcontext(), full_width:
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Turn TF32 off in both of torch's sets of switches. Reading `allow_tf32` is an error while they disagree."""
    cudnn: Any = torch.backends.cudnn
    backends = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul, cudnn.conv, cudnn.rnn]  # type: ignore[attr-defined]
    with ExitStack() as restore:
        for backend in backends:
            restore.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        # An older switch cannot be read if the caller has set the newer one differently. It is then left alone.
        with suppress(RuntimeError):
            restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
