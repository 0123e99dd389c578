"""Between the host and the device. A batch goes up once and comes down once, and nothing waits in between."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy, by way of pinned memory for a GPU."""
    kind = torch.from_numpy(np.empty(0, array.dtype)).dtype
    staged = torch.empty(array.shape, dtype=kind, pin_memory=device.type == "cuda")
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=True)


def download(*tensors: Tensor) -> list[np.ndarray]:
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    if tensors[0].is_cuda:
        torch.cuda.current_stream(tensors[0].device).synchronize()
    return [copy.numpy() for copy in copies]


@lru_cache(maxsize=4096)
def constant(values: tuple[int, ...], device: torch.device) -> Tensor:
    """Uploaded once."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.int64, device=device)


def true_on_cpu(condition: Tensor) -> bool:
    """For a shortcut. On a GPU it is quicker to do the work than to wait and learn that it was not needed."""
    return condition.is_cpu and bool(condition)


@contextmanager
def exact_arithmetic(device: torch.device) -> Iterator[None]:
    """No TF32 or half precision, whatever the caller has set: they would move ranks."""
    with _without_tf32() if device.type == "cuda" else nullcontext(), torch.autocast(device.type, enabled=False):
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Turn TF32 off in both of torch's sets of switches. Reading `allow_tf32` is an error while they disagree."""
    cudnn: Any = torch.backends.cudnn
    backends = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul, cudnn.conv, cudnn.rnn]  # type: ignore[attr-defined]
    with ExitStack() as restore:
        for backend in backends:
            restore.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        # An older switch cannot be read, or restored, if the caller has set the newer one against it. It then stays.
        with suppress(RuntimeError):
            restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
