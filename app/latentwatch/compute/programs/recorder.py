"""Watch torch code run, and keep track of which tensors depend on its inputs."""

import threading
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from latentwatch.compute.programs.instructions import Buffer, Instruction, View
from latentwatch.compute.programs.operations import COMPOSITES, COPIES, Operations, Unrecordable, map_tensors

# These say nothing about a tensor's values.
_ABOUT_LAYOUT = {"get", "len", "size", "dim", "numel", "stride", "is_contiguous", "is_floating_point"}
_FACTORIES = {"new_zeros", "new_ones", "new_full", "zeros_like", "ones_like", "full_like"}


class _State(threading.local):
    is_recording = False


_state = _State()


def is_recording() -> bool:
    """Say whether this thread's torch calls are being recorded. Code must then not look at its tensors' values."""
    return _state.is_recording


def record(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]
) -> tuple[list[View], list[Instruction], list[View]]:
    """Call the function, and return the views of its inputs, its instructions, and the views of its results."""
    recorder = _Recorder()
    views = list(map(recorder.new_view, inputs))
    try:
        _state.is_recording = True
        with recorder:
            results = function(*inputs)
    except TypeError as error:
        raise Unrecordable(f"a call has arguments that cannot be recorded ({error})") from error
    finally:
        _state.is_recording = False
    return views, recorder.instructions, list(map(recorder.view, results))


class _Recorder(Operations, TorchFunctionMode):
    """Record the calls on *variables*, which depend on the inputs. All other tensors are constants of the program."""

    def __init__(self) -> None:
        super().__init__()
        self._variables: WeakKeyDictionary[torch.UntypedStorage, Buffer] = WeakKeyDictionary()
        self._constants: dict[torch.UntypedStorage, Buffer] = {}

    def is_variable(self, tensor: Tensor) -> bool:
        return tensor.numel() > 0 and tensor.untyped_storage() in self._variables

    def view(self, tensor: Tensor) -> View:
        storage = tensor.untyped_storage()
        if self.is_variable(tensor):
            return View.of(self._variables[storage], tensor)
        constant = Buffer(storage.nbytes(), storage, storage.data_ptr())
        return View.of(self._constants.setdefault(storage, constant), tensor)

    def new_view(self, tensor: Tensor) -> View:
        storage = tensor.untyped_storage()
        self._variables[storage] = Buffer(storage.nbytes())
        return View.of(self._variables[storage], tensor)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, function.__name__.strip("_")
        is_in_place, tensors = function.__name__ == name + "_", _tensors_in((kwargs.get("out"), args, kwargs))
        writes = name == "setitem" or "out" in kwargs
        if (writes or is_in_place) and tensors[0].untyped_storage() in self._constants:
            raise Unrecordable(f"{name} changes a constant that has been read")
        if name in _FACTORIES or not any(map(self.is_variable, tensors)):
            return function(*args, **kwargs)
        if writes:
            raise Unrecordable(f"{name} writes into a tensor")
        if is_in_place:
            return self._in_place(name, args, kwargs)
        if name in COMPOSITES:
            with self:
                return COMPOSITES[name](*args, **kwargs)
        result = function(*args, **kwargs)
        results = _tensors_in(result)
        if not results and name not in _ABOUT_LAYOUT:
            raise Unrecordable(f"{name} looks at values that depend on the inputs")
        if result is tensors[0] and name not in COPIES:
            raise Unrecordable(f"{name} may have changed its argument")
        if all(self.is_variable(tensor) or not tensor.numel() for tensor in results):  # These are views.
            return result
        return self.add(name, function, args, kwargs, result)

    def _in_place(self, name: str, args: Any, kwargs: Any) -> Tensor:
        """Record the call as one that makes a new tensor, and let its target stand for that tensor from now on."""
        target, storage = args[0], args[0].untyped_storage()
        if target.numel() * target.dtype.itemsize != storage.nbytes():
            raise Unrecordable(f"{name}_ changes a part of a tensor")
        source = target if self.is_variable(target) else target.clone()
        with self:
            result = getattr(source, name)(*args[1:], **kwargs)
        view = self.view(result)
        if View.of(view.buffer, target) == view:
            self._variables[storage] = view.buffer
        else:
            self.add_loop(self.new_view(target), view)
        return target.copy_(result)


def _tensors_in(nested: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(nested, found.append)
    return found
