"""Stand for the features of windows that are drawn from the same rows, without copying a row into each window.

Calibration draws millions of rows from a bank of a few thousand. Work on single values gives the same result before the
draw as after it, and a sum or a KS distance needs only to know how often each row was drawn. So a statistic's own code
can run on `DrawnRows` at a fraction of the cost. This is for the CPU only.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from latentwatch.compute.kernels import cpu, cpu_counts

aten = torch.ops.aten
_SUMMED = torch.float32, torch.uint8, torch.bool  # Their sums lose nothing by being taken in float32.

# These were chosen by hand, and affect only the speed and the memory.
_MOST_COPIED_CELLS, _CACHED_CELLS = 1 << 22, 1 << 17
_SERIES_AT_ONCE, _WINDOWS_AT_ONCE = 64, 512
_ROWS_PER_DRAW = 160  # Sorting one row of a window costs about as much as counting this many rows of the bank.
_SAMPLED_EVERY = 16  # One row in this many is enough to estimate how many values are distinct.


class NeedsCopies(Exception):
    """An operation needs the drawn rows themselves, and they are too many to copy at once."""


class Draws:
    """Windows that hold numbers below `rows`, with shape (windows, rows of a window)."""

    def __init__(self, windows: Tensor, rows: int) -> None:
        self.windows, self.rows = windows, rows

    @cached_property
    def counts(self) -> list[np.ndarray]:
        """Return the counts of the rows for a few hundred windows at a time, or nothing if they would not help."""
        size = self.windows.shape[1]
        if not self.rows / _ROWS_PER_DRAW <= size <= cpu_counts.MOST_ROWS:
            return []
        parts = np.array_split(self.windows.numpy(), -(-len(self.windows) // _WINDOWS_AT_ONCE))
        counts, fit = zip(*(cpu_counts.count_rows(some, self.rows) for some in parts), strict=True)
        return list(counts) if all(fit) else []


def copy_rows(features: Tensor, windows: Tensor) -> Tensor:
    """Return `features[:, windows]`. On a CPU, NumPy is quicker at this."""
    return torch.from_numpy(features.numpy().take(windows.numpy(), 1)) if features.is_cpu else features[:, windows]


class DrawnRows(Tensor):
    """A tensor that equals `features[:, draws.windows]`. An operation with no shortcut may raise `NeedsCopies`."""

    features: Tensor
    draws: Draws
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, features: Tensor, draws: Draws) -> Self:
        """Wrap features of shape (series, rows)."""
        drawn = Tensor._make_wrapper_subclass(cls, (len(features), *draws.windows.shape), dtype=features.dtype)
        drawn.features, drawn.draws = features, draws
        return drawn

    @classmethod
    def __torch_dispatch__(cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first, kwargs = args[0], kwargs or {}
        if isinstance(first, cls) and (result := first._shortcut(operation, *args[1:], **kwargs)) is not None:
            return result
        if isinstance(first, cls) and operation._schema.is_mutable:
            raise NeedsCopies
        return operation(*map(_copied, args), **kwargs)

    def _shortcut(self, operation: Any, *args: Any, **kwargs: Any) -> Tensor | None:
        """Return the result of an operation on this tensor if it needs no copies, and otherwise None."""
        axis = args[0] if operation is aten.slice.Tensor and args else None
        if torch.Tag.pointwise in operation.tags or operation in (aten.view.dtype, aten.detach.default) or axis == 0:
            if any(isinstance(one, Tensor) and getattr(one, "draws", None) is not self.draws for one in args):
                return None
            result = operation(self.features, *(getattr(one, "features", one) for one in args), **kwargs)
            return self if result is self.features else DrawnRows(result, self.draws)
        if operation is aten.amax.default and args == ([0], True):
            return DrawnRows(self.features.amax(0, keepdim=True), self.draws)
        if operation is aten.new_zeros.default:
            return operation(self.features, *args, **kwargs)
        if axis == 2:
            return DrawnRows(self.features, Draws(operation(self.draws.windows, 1, *args[1:]), self.draws.rows))
        if operation in (aten.sum.dim_IntList, aten.mean.dim) and args == ([-1],) and self.dtype in _SUMMED:
            sums = self._sums().div_(self.shape[2] if operation is aten.mean.dim else 1)
            return sums.to(kwargs.get("dtype") or operation(self.features[:, :1], [-1]).dtype)
        return None

    def _sums(self) -> Tensor:
        sums = torch.zeros(self.shape[:2])
        for some, into in zip(self.features.split(_SERIES_AT_ONCE), sums.split(_SERIES_AT_ONCE), strict=True):
            if (some.numpy() != 0).any():  # Many features count events that never happen.
                into.copy_(embedding_bag(self.draws.windows, some.T.contiguous().float(), mode="sum").T)
        return sums

    def numpy(self, *, force: bool = False) -> np.ndarray:
        """Return a copy of the drawn rows."""
        return _copied(self).numpy()

    def ks_gaps(self, upto: Any, n: int) -> Tensor:
        """Return the same as `portable.ks_gaps`, of which this tensor is the first argument."""
        size, ranks = self.shape[2], (self.features.numpy(), upto.features.numpy())
        ties = ranks[1][:, ::_SAMPLED_EVERY] - ranks[0][:, ::_SAMPLED_EVERY]
        distinct = self.draws.rows * (1 / ties.clip(1)).sum() / max(1, ties.size)
        if distinct / _ROWS_PER_DRAW <= size <= cpu_counts.MOST_ROWS and n * size < 2**31:
            gaps, is_exact = cpu_counts.ks_gaps(*ranks, n, cpu_counts.in_tiles(self.draws.windows.numpy()))
            if is_exact:
                return torch.from_numpy(gaps[:, : self.shape[1]])
        return self._on_copies(lambda below, above: cpu.ks_gaps(below, above, n), self.features, upto.features)

    def most_repeated(self) -> Tensor:
        """Return the same as `portable.most_repeated`."""
        if not self.draws.counts:
            return self._on_copies(cpu.most_repeated, self.features)
        found = []
        for keys in map(Tensor.numpy, self.features.split(_SERIES_AT_ONCE)):
            series, rows = np.divmod(np.flatnonzero(keys == keys), keys.shape[1])  # NaN equals nothing.
            codes = np.unique(keys[series, rows], return_inverse=True)[1]
            order = np.argsort(series * len(codes) + codes)
            cells = series[order], codes[order], rows[order], len(keys)
            found.append(np.hstack([cpu_counts.most_repeated(*cells, some) for some in self.draws.counts]))
        return torch.from_numpy(np.vstack(found)).long()

    def _on_copies(self, kernel: Callable[..., Tensor], *features: Tensor) -> Tensor:
        """Run a kernel on copies of the drawn rows, of so few series at a time that they stay in the cache."""
        windows = self.draws.windows
        parts = zip(*(one.split(max(1, _CACHED_CELLS // windows.numel())) for one in features), strict=True)
        return torch.cat([kernel(*(copy_rows(one, windows) for one in some)) for some in parts])


def _copied(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [_copied(one) for one in argument]
    if not isinstance(argument, DrawnRows):
        return argument
    if argument.numel() > _MOST_COPIED_CELLS:
        raise NeedsCopies
    return copy_rows(argument.features, argument.draws.windows)
