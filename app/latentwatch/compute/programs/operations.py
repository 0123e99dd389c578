"""Turn each torch call into instructions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import wrap_torch_function

from latentwatch.compute.programs.functions import FUNCTIONS, MASK_POSITIONS, OF_FLOAT32, OF_FLOATS, REDUCTIONS
from latentwatch.compute.programs.instructions import (
    Apply,
    Buffer,
    Call,
    Expression,
    Instruction,
    Loop,
    Product,
    View,
    leaves,
)
from latentwatch.compute.programs.products import BLOCK_ROWS, PANEL_BYTES
from latentwatch.compute.programs.vectors import TYPES


class Unrecordable(Exception):
    """The error for torch code that a program cannot repeat. That code must be run as it is."""


@wrap_torch_function(lambda kernel, inputs, outputs: inputs)
def fill(kernel: Callable[..., object], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Call a kernel with the NumPy arrays of the inputs and then of new outputs. A program can repeat this call."""
    kernel(*[tensor.numpy() for tensor in (*inputs, *outputs)])
    return outputs


def _softmax(x: Tensor, dim: int) -> Tensor:
    powers = (x - x.amax(dim, keepdim=True)).exp()
    return powers * (1 / powers.sum(dim, keepdim=True))


def _logsumexp(x: Tensor, dim: int) -> Tensor:
    top = x.amax(dim, keepdim=True)
    return (x - top).exp().sum(dim).log() + top.squeeze(dim)


def _nan_to_num(x: Tensor, nan: float = 0.0, high: float | None = None, low: float | None = None) -> Tensor:
    limits = torch.finfo(x.dtype)  # Unlike `masked_fill`, `where` keeps the layout.
    x = torch.where(x > limits.max, limits.max if high is None else high, torch.where(x != x, nan, x))
    return torch.where(x < limits.min, limits.min if low is None else low, x)


# These are recorded as the calls that they are made of.
COMPOSITES: dict[str, Callable[..., Tensor]] = {
    "mean": lambda x, dim, keepdim=False: x.sum(dim, keepdim=keepdim) / x.shape[dim],
    "linalg_vecdot": lambda x, y: (x * y).sum(-1),
    "softmax": _softmax,
    "logsumexp": _logsumexp,
    "nan_to_num": _nan_to_num,
    "invert": lambda x: x == (False if x.dtype == torch.bool else _refuse("~ of integers")),
    "stack": lambda tensors, dim=0: torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim),
}
COPIES = {"clone", "contiguous", "to", "float", "double", "int", "long", "reshape", "flatten"}
_FLOATS = torch.float32, torch.float64
# A program leaves these to torch. Only calls whose results have a fixed shape may be listed.
_BY_TORCH = {"all", "max", "topk", "scatter_add", "index_add", "special_log_ndtr", "getitem"}


def _refuse(what: str) -> Any:
    raise Unrecordable(f"{what} cannot be recorded")


def map_tensors(nested: Any, function: Callable[[Tensor], Any]) -> Any:
    """Apply the function to each tensor in nested lists, tuples and dictionaries."""
    if isinstance(nested, Tensor):
        return function(nested)
    if isinstance(nested, dict):
        return {key: map_tensors(value, function) for key, value in nested.items()}
    if isinstance(nested, list | tuple):
        return (list if isinstance(nested, list) else tuple)(map_tensors(one, function) for one in nested)
    return nested


class Operations(ABC):
    """Collect the instructions of some torch calls."""

    def __init__(self) -> None:
        super().__init__()
        self.instructions: list[Instruction] = []
        self._weights: dict[View, tuple[View, View]] = {}

    @abstractmethod
    def is_variable(self, tensor: Tensor) -> bool:
        """Say whether the tensor depends on the program's inputs."""

    @abstractmethod
    def view(self, tensor: Tensor) -> View:
        """Return where the tensor's values are."""

    @abstractmethod
    def new_view(self, tensor: Tensor) -> View:
        """Give the tensor a new buffer, which the next instructions write, and return where its values are."""

    def add(self, name: str, function: Callable, args: tuple, kwargs: dict, result: Any) -> Any:
        """Add the instructions of a call that gave `result`. Return that result, perhaps in another layout."""
        if function is fill:
            self.instructions.append(Call(args[0], list(map(self.view, args[1])), list(map(self.new_view, args[2]))))
            return result
        known: dict[str, Callable[..., Tensor | None]] = {
            **dict.fromkeys(COPIES, self._copy),
            **dict.fromkeys(FUNCTIONS, self._elementwise),
            **dict.fromkeys(REDUCTIONS, self._reduction),
            **dict.fromkeys(("matmul", "linear", "addmm", "baddbmm"), self._product),
            **dict.fromkeys(("index_select", "gather"), self._take),
            "cat": self._cat,
        }
        if name not in known and name not in _BY_TORCH:
            _refuse(name)
        map_tensors((args, result), lambda tensor: tensor.dtype in TYPES or _refuse(f"a tensor of {tensor.dtype}"))
        compiled = known[name](name, result, *args, **kwargs) if name in known else None
        return self._by_torch(function, args, kwargs, result) if compiled is None else compiled

    def add_loop(self, out: View, value: Expression, reduction: str | None = None, reduced: int | None = None) -> None:
        """Add a loop. It is vectorised along the axis where most of its operands are adjacent in memory."""
        views = list(leaves(value))

        def merit(axis: int) -> tuple[bool, int, int]:
            adjacent = sum(view.strides[axis] == view.dtype.itemsize for view in views)
            return out.shape[axis] > 1 and (axis == reduced or out.strides[axis] == out.dtype.itemsize), adjacent, axis

        if not out.shape:
            _refuse("a single number")
        self.instructions.append(
            Loop(out, _to(value, out.dtype), max(range(len(out.shape)), key=merit), reduction, reduced)
        )

    # Each of the following returns the result, or None if it has no instructions for these arguments.

    def _copy(self, name: str, result: Tensor, source: Tensor, *_: Any, **__: Any) -> Tensor | None:
        if not result.ndim:
            return None
        self.new_view(result)
        self.add_loop(self.view(result.view(source.shape)), self.view(source))
        return result

    def _elementwise(self, name: str, result: Tensor, *operands: Any, **options: Any) -> Tensor | None:
        if any(options.values()) or not result.ndim or any(operand is None for operand in operands):
            return None
        shape, dtype, mask = tuple(result.shape), result.dtype, MASK_POSITIONS.get(name)
        if dtype == torch.bool and mask is None:
            dtype = torch.result_type(operands[0], operands[-1])
        if (name in OF_FLOATS and dtype not in _FLOATS) or (name in OF_FLOAT32 and dtype != torch.float32):
            return None
        views = (self.view(one) if isinstance(one, Tensor) else View.of_number(one, dtype) for one in operands)
        arguments = (_to(view.broadcast(shape), torch.bool if i == mask else dtype) for i, view in enumerate(views))
        expression = Apply(name, result.dtype, tuple(arguments))
        self.add_loop(self.new_view(result), expression)
        return result

    def _reduction(
        self, name: str, result: Tensor, source: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> Tensor | None:
        if not isinstance(dim, int) or result.dtype == torch.bool:
            return None
        self.new_view(result)
        out = self.view((result if keepdim else result.unsqueeze(dim)).expand(source.shape))
        self.add_loop(out, self.view(source), *((name, dim % source.ndim) if source.shape[dim] > 1 else ()))
        return result

    def _cat(self, name: str, result: Tensor, parts: Sequence[Tensor], dim: int = 0) -> Tensor:
        result, start = self._laid_out_like(parts, result), 0
        self.new_view(result)
        for part in filter(Tensor.numel, parts):
            self.add_loop(self.view(result.narrow(dim, start, part.shape[dim])), self.view(part))
            start += part.shape[dim]
        return result

    def _take(self, name: str, result: Tensor, source: Tensor, dim: int, index: Tensor) -> Tensor:
        result, shape, dim = self._laid_out_like((source, index), result), tuple(result.shape), dim % result.ndim
        if name == "index_select":
            index = index.view(-1, *[1] * (len(shape) - 1 - dim))
        table = self.view(source)
        first = table._replace(shape=shape, strides=tuple(step * (i != dim) for i, step in enumerate(table.strides)))
        dtype = torch.int32 if table.buffer.size < 1 << 31 else torch.int64
        zero, last, step = (
            View.of_number(n, dtype).broadcast(shape) for n in (0, source.shape[dim] - 1, table.strides[dim])
        )
        # Torch would refuse an index that is out of range. Here it must at least not read other memory.
        within = Apply("clamp", dtype, (_to(self.view(index).broadcast(shape), dtype), zero, last))
        self.add_loop(self.new_view(result), Apply("take", result.dtype, (first, Apply("mul", dtype, (within, step)))))
        return result

    def _product(self, name: str, result: Tensor, *operands: Any) -> Tensor | None:
        if name == "linear":
            left, right, bias = operands[0], operands[1].T, (*operands, None)[2]
        else:
            bias, left, right = (None, *operands)[-3:]
        if not 2 <= left.ndim == right.ndim <= 3 or left.shape[:-2] != right.shape[:-2] or result.dtype not in _FLOATS:
            return None
        bias = (result.new_zeros(()) if bias is None else bias).expand(result.shape)
        # The variable's free axis is the vectorised one, so the result is laid out along that axis.
        out = result
        if self.is_variable(left):
            left, right, bias, out = right.mT, left.mT, bias.mT, result.mT.contiguous()
            result = out.mT
        if self.is_variable(left) or self.is_variable(bias) or self.view(bias).strides[-1]:
            return None
        weight, spans = self._weight(left if left.ndim == 3 else left[None])
        target, columns, constant = (
            view.broadcast((len(left) if left.ndim == 3 else 1, *view.shape[-2:]))
            for view in (self.new_view(out), self.view(right), self.view(bias))
        )
        panel = View(Buffer(PANEL_BYTES * left.shape[-1]), result.dtype)
        self.instructions.append(Product(target, weight, columns, constant, spans, panel))
        return result

    def _weight(self, weight: Tensor) -> tuple[View, View]:
        """Return a stack of weights with adjacent columns, and their `Product.spans`."""
        if (key := self.view(weight)) not in self._weights:
            used = np.logical_or.reduceat((weight != 0).any(0).numpy(), range(0, weight.shape[1], BLOCK_ROWS))
            spans = np.stack([used.argmax(1), used.shape[1] - used[:, ::-1].argmax(1)], 1)
            self._weights[key] = self.view(weight.contiguous()), self.view(torch.from_numpy(spans))
        return self._weights[key]

    def _laid_out_like(self, sources: Sequence[Tensor], result: Tensor) -> Tensor:
        """Return the result in column-major order if its variables are. Torch would transpose it, which is slow."""
        variables = filter(self.is_variable, sources)
        is_by_column = result.ndim == 2 and all(one.ndim == 2 and one.stride(0) == 1 < len(one) for one in variables)
        return result.T.contiguous().T if is_by_column else result

    def _by_torch(self, function: Callable, args: tuple, kwargs: dict, result: Any) -> Any:
        """Add a call of torch itself."""
        inputs: list[View] = []

        def place(tensor: Tensor) -> Tensor:
            if not self.is_variable(tensor):
                self.view(tensor)
                return tensor
            if tensor.dtype == torch.bool and function.__name__ == "__getitem__":
                _refuse("indexing with a mask")
            inputs.append(self.view(tensor))
            return _PLACE

        template = map_tensors(args, place), map_tensors(kwargs, place)

        def call(*arrays: np.ndarray) -> None:
            tensors = map(torch.from_numpy, arrays)
            given, options = map_tensors(template, lambda tensor: next(tensors) if tensor is _PLACE else tensor)
            map_tensors(function(*given, **options), lambda tensor: next(tensors).copy_(tensor))

        outputs: list[View] = []
        map_tensors(result, lambda tensor: outputs.append(self.new_view(tensor)))
        self.instructions.append(Call(call, inputs, outputs))
        return result


_PLACE = torch.empty(0)  # It stands for a variable among the arguments of a call.


def _to(expression: Expression, dtype: torch.dtype) -> Expression:
    return expression if expression.dtype == dtype else Apply("to", dtype, (expression,))
