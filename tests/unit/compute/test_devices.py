"""`device="auto"` with a GPU that torch can see and cannot use. The GPU is simulated, so these tests need none."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

import latentwatch
from latentwatch.core.errors import BadReference
from latentwatch.service.registry.loader import load_version
from support.serving import SMALL, cheap_reference, gauges

FULL = torch.OutOfMemoryError("CUDA out of memory")
UNSUPPORTED = RuntimeError("CUDA error: no kernel image is available for execution on the device")


class BrokenCard(TorchFunctionMode):
    """The first `allowed` calls that name the GPU run on the CPU, and the others fail."""

    def __init__(self, error, allowed):
        super().__init__()
        self.error, self.allowed = error, allowed

    def __torch_function__(self, function, types, arguments=(), options=None):
        def moved(value):
            if not (isinstance(value, torch.device) and value.type == "cuda"):
                return value
            if (allowed := self.allowed) == 0:
                raise self.error
            self.allowed = allowed - 1
            return torch.device("cpu")

        return function(*map(moved, arguments), **{name: moved(value) for name, value in (options or {}).items()})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    reference = cheap_reference(gauges(500, 0), device="cpu")
    reference.save(folder := tmp_path_factory.mktemp("reference"))
    return reference, folder


@pytest.fixture(params=[(UNSUPPORTED, 0), (FULL, 1)], ids=["unsupported", "full"])
def card(request, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with BrokenCard(*request.param):
        yield


@pytest.mark.parametrize("use", ["load", "fit", "serve"])
def test_the_cpu_takes_over_and_the_log_says_so(saved, card, caplog, use):
    expected, folder = saved
    reference = {
        "load": lambda: latentwatch.load(folder),
        "fit": lambda: cheap_reference(gauges(500, 0)),
        "serve": lambda: load_version(expected.manifest.version, [folder], "auto")[0],
    }[use]()
    assert reference.test(gauges(SMALL, 1)).score == expected.test(gauges(SMALL, 1)).score
    assert caplog.text.count("the CPU is used instead") == 1


def test_a_gpu_that_was_asked_for_by_name_is_not_replaced(saved, card):
    with pytest.raises(BadReference, match="cannot be used"):
        load_version(saved[0].manifest.version, [saved[1]], "cuda")
