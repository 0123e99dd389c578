"""Define the instructions of a program. Each writes buffers that nothing has read yet, so their values never change."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor


@dataclass(eq=False, slots=True)
class Buffer:
    """Hold the size and the address of some values.

    A constant has a `source`, which owns its memory. Any other buffer's address is relative to the working memory.
    """

    size: int
    source: Any = None
    address: int = 0


class View(NamedTuple):
    """Say where the elements of a tensor lie in a buffer. The offset and the strides are in bytes."""

    buffer: Buffer
    dtype: torch.dtype
    offset: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    @classmethod
    def of(cls, buffer: Buffer, tensor: Tensor) -> "View":
        """Return the view of a buffer that a tensor has of its storage. An axis of length 1 gets a stride of 0."""
        item, shape = tensor.dtype.itemsize, tuple(tensor.shape)
        strides = tuple(stride * item * (size > 1) for size, stride in zip(shape, tensor.stride(), strict=True))
        return cls(buffer, tensor.dtype, int(tensor.storage_offset()) * item, shape, strides)

    @classmethod
    def of_number(cls, number: float, dtype: torch.dtype) -> "View":
        """Return a constant. It is not part of the generated code, so that other values can share that code."""
        array = np.array(number, numpy_dtype(dtype))
        return cls(Buffer(array.nbytes, array, array.ctypes.data), dtype)

    def broadcast(self, shape: tuple[int, ...]) -> "View":
        """Return the view repeated to this shape."""
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides)

    def permute(self, axes: Sequence[int]) -> "View":
        """Return the view with these of its axes, in this order."""
        return self._replace(shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))


class Apply(NamedTuple):
    """Apply an elementwise function to expressions of one shape.

    Besides those in `functions`, "to" converts to `dtype`, and "take" reads a view at further offsets in bytes.
    """

    name: str
    dtype: torch.dtype
    arguments: tuple[Any, ...]


Expression = View | Apply


@dataclass(eq=False, slots=True)
class Loop:
    """Write an expression to `out`, or its reduction along the axis `reduced`, where `out` has a stride of 0."""

    out: View
    expression: Expression
    vectorised: int  # The axis along which values are computed side by side.
    reduction: str | None = None
    reduced: int | None = None

    def reads(self) -> list[View]:
        return list(leaves(self.expression))

    def writes(self) -> list[View]:
        return [self.out]


@dataclass(eq=False, slots=True)
class Product:
    """Write `weight @ columns + bias` for a stack of matrices, or its ReLU, or the least value of each column.

    Attributes:
        spans: For each block of the weight's rows, the first column that is not all zero, and the end of the last.
        panel: Room for the columns that are being multiplied.
    """

    out: View
    weight: View
    columns: View
    bias: View
    spans: View
    panel: View
    finish: Literal["none", "relu", "amin"] = "none"

    def reads(self) -> list[View]:
        return [self.weight, self.columns, self.bias, self.spans]

    def writes(self) -> list[View]:
        return [self.out, self.panel]


@dataclass(eq=False, slots=True)
class Call:
    """Call a Python function with NumPy arrays: first the inputs, and then the outputs that it must fill."""

    function: Callable[..., object]
    inputs: list[View]
    outputs: list[View]

    def reads(self) -> list[View]:
        return self.inputs

    def writes(self) -> list[View]:
        return self.outputs


Instruction = Loop | Product | Call


def leaves(expression: Expression) -> Iterator[View]:
    """Yield the views that an expression reads."""
    if isinstance(expression, View):
        yield expression
    else:
        for argument in expression.arguments:
            yield from leaves(argument)


def substitute(expression: Expression, replace: Callable[[View], Any]) -> Any:
    """Return the expression with each of its views replaced."""
    if isinstance(expression, View):
        return replace(expression)
    return Apply(expression.name, expression.dtype, tuple(substitute(one, replace) for one in expression.arguments))


def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    """Return NumPy's type of the same name."""
    return np.dtype(str(dtype).removeprefix("torch."))
