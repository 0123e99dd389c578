"""Choose the device for a piece of work. With "auto", the CPU takes over from a GPU that cannot do it."""

import logging
from collections.abc import Callable
from typing import TypeVar

import torch

from latentwatch.core.errors import BadInput, LatentwatchError
from latentwatch.core.logs import describe_error

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")


def choose_device(name: str | torch.device) -> torch.device:
    """Return the device of that name. "auto" is the GPU if there is one, whether or not it works."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise BadInput(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise BadInput(f"device {name!r} was asked for, but torch finds no such GPU; choose auto or cpu")
    return device


def run_on_device(name: str | torch.device, work: Callable[[torch.device], _Result]) -> _Result:
    """Call `work` with the named device. If "auto" chose a GPU and the work fails there, repeat it on the CPU."""
    device = choose_device(name)
    if name != "auto" or device.type == "cpu":
        return work(device)
    try:
        # A card that this build of torch does not support accepts copies, and fails only when a kernel runs.
        torch.ones(1, device=device).add(1).item()
        return work(device)
    except LatentwatchError:
        raise
    except Exception as error:  # Torch, the driver and Triton have no common type of error.
        cause = describe_error(error)
    # The error referenced the GPU's tensors, so their memory can be released only here.
    torch.cuda.empty_cache()
    result = work(torch.device("cpu"))  # If this fails too, the GPU was not the cause.
    log.warning("The GPU is full or unsupported (%s), so the CPU is used instead.", cause)
    return result
