"""Place a program's values in memory, and run it."""

import threading
from bisect import insort
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.programs.compiler import Compiler, host_compiler
from latentwatch.compute.programs.fusion import fuse
from latentwatch.compute.programs.instructions import Buffer, Call, Instruction, Loop, Product, View, numpy_dtype
from latentwatch.compute.programs.loops import LoopKernel
from latentwatch.compute.programs.products import ProductKernel
from latentwatch.compute.programs.recorder import record

_CACHE_LINE = 64


class _Entries(NamedTuple):
    """Hold the entries of successive compiled instructions, and a mask of the addresses in the working memory."""

    fields: np.ndarray
    is_relative: np.ndarray


class _Bound(NamedTuple):
    """Hold a program with the addresses of one thread's working memory."""

    inputs: list[np.ndarray]
    steps: Sequence[Callable[[], object]]
    results: list[np.ndarray]
    memory: list[np.ndarray]  # The steps hold only the addresses of these.


class _WorkingMemory(threading.local):
    """Hold the memory that all programs of a thread share, so that it stays in the cache."""

    memory = np.empty(0, np.uint8)

    def of_size(self, size: int) -> np.ndarray:
        if len(self.memory) < size:
            memory = np.empty(2 * size + _CACHE_LINE, np.uint8)  # Pages that are never used cost nothing.
            self.memory = memory[-memory.ctypes.data % _CACHE_LINE :]
        return self.memory


_working_memory = _WorkingMemory()


class Program:
    """A function of tensors, recorded for inputs of fixed shapes and types. Several threads may call it at once.

    The function must read no values of tensors that depend on its inputs, and other tensors that it reads must never
    change. Its results equal torch's up to rounding. Sums, products and quotients of two numbers are exactly equal.

    Raises:
        Unrecordable: The function makes a call that a program cannot repeat.
    """

    def __init__(
        self, function: Callable[..., Sequence[Tensor]], inputs: Sequence[np.ndarray], compiler: Compiler | None = None
    ) -> None:
        self._compiler, self._threads = compiler or host_compiler(), threading.local()
        examples = [torch.tensor(np.ascontiguousarray(array)) for array in inputs]
        self._inputs, recorded, self._results = record(function, examples)
        instructions = fuse(recorded, self._results)
        self._size = _place(self._inputs, instructions, self._results)
        self._constants = {
            view.buffer for one in instructions for view in one.reads() if view.buffer.source is not None
        }
        self._steps = self._compile(instructions)

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Return the function's results for these inputs."""
        try:
            bound = self._threads.bound
        except AttributeError:
            bound = self._threads.bound = self._bind()
        for place, array in zip(bound.inputs, inputs, strict=True):
            place[...] = array
        for step in bound.steps:
            step()
        return [result.copy() for result in bound.results]

    def _compile(self, instructions: list[Instruction]) -> list[Call | _Entries]:
        described: dict[Instruction, Any] = {
            one: LoopKernel.of(one) if isinstance(one, Loop) else ProductKernel.of(one, self._compiler.panel_bytes)
            for one in instructions
            if isinstance(one, Loop | Product)
        }
        addresses = self._compiler.addresses(kernel for kernel, _ in described.values())
        steps: list[Any] = []
        for is_compiled, run in groupby(instructions, described.__contains__):
            if not is_compiled:
                steps += run
                continue
            fields = [
                field
                for kernel, entries in map(described.__getitem__, run)
                for entry in entries
                for field in (addresses[kernel], *entry)
            ]
            values = [field.buffer.address + field.offset if isinstance(field, View) else field for field in fields]
            is_relative = [isinstance(field, View) and field.buffer.source is None for field in fields]
            steps.append(_Entries(np.array(values, np.int64), np.array(is_relative)))
        return steps

    def _bind(self) -> _Bound:
        memory = _working_memory.of_size(self._size)
        steps, held = [], [memory]

        def arrays(views: Sequence[View]) -> list[np.ndarray]:
            return [_as_array(view, memory) for view in views]

        for step in self._steps:
            if isinstance(step, Call):
                steps.append(partial(step.function, *arrays(step.inputs + step.outputs)))
            else:
                held.append(fields := step.fields + memory.ctypes.data * step.is_relative)
                steps.append(partial(self._compiler.run, fields.ctypes.data, fields.ctypes.data + fields.nbytes))
        return _Bound(arrays(self._inputs), steps, arrays(self._results), held)


def _as_array(view: View, memory: np.ndarray) -> np.ndarray:
    dtype, source = numpy_dtype(view.dtype), view.buffer.source
    if 0 in view.shape:
        return np.empty(view.shape, dtype)
    if source is not None:
        memory = torch.empty(0, dtype=torch.uint8).set_(source).numpy()
    return np.ndarray(view.shape, dtype, memory, view.offset + view.buffer.address * (source is None), view.strides)


def _place(inputs: list[View], instructions: list[Instruction], results: list[View]) -> int:
    """Give each buffer the lowest address that is free from its first use to its last, and return the size needed."""
    uses = [inputs, *(one.reads() + one.writes() for one in instructions), results]
    buffers = [[view.buffer for view in views if view.buffer.source is None] for views in uses]
    last_use = {buffer: moment for moment, used in enumerate(buffers) for buffer in used}
    in_use: list[Buffer] = []
    size = 0
    for moment, used in enumerate(buffers):
        for buffer in used:
            if buffer not in in_use:
                buffer.address = 0
                for other in in_use:
                    if buffer.address + buffer.size <= other.address:
                        break
                    buffer.address = -(-(other.address + other.size) // _CACHE_LINE) * _CACHE_LINE
                insort(in_use, buffer, key=lambda one: one.address)
                size = max(size, buffer.address + buffer.size)
        in_use = [buffer for buffer in in_use if last_use[buffer] > moment]
    return size
