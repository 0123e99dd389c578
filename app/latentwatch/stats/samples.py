"""Check the samples and the options that the tests are given."""

from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from latentwatch.core.errors import BadInput

Sample = ArrayLike | Tensor
Seed = int | np.random.Generator | None

CHUNK_CELLS = 1 << 22  # A temporary tensor has about this many elements at most. It was chosen by hand.


def as_matrix(sample: Sample, name: str) -> Tensor:
    """Return a sample as a finite float64 matrix. A vector becomes one column. Errors call the sample `name`."""
    try:
        if isinstance(sample, list | tuple) and sample and all(isinstance(row, Tensor) for row in sample):
            sample = torch.stack(cast(list[Tensor], sample))
        if sample.is_complex() if isinstance(sample, Tensor) else np.iscomplexobj(sample):
            raise TypeError("complex numbers have no order")
        matrix = sample.detach() if isinstance(sample, Tensor) else torch.from_numpy(np.array(sample, float))
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadInput(f"{name} is not an array of numbers: {error}") from None
    if matrix.ndim == 0 or matrix.numel() == 0:
        raise BadInput(f"{name} is empty")
    matrix = matrix.double().reshape(len(matrix), -1)
    if not matrix.isfinite().all():
        row, column = (~matrix.isfinite()).nonzero()[0].tolist()
        raise BadInput(f"{name} holds a value that is not finite, in row {row}, column {column}")
    return matrix


def pool(x: Sample, y: Sample) -> tuple[Tensor, int]:
    """Return the rows of x and then of y, and the number of rows in x. Frames with the same columns match by name."""
    names, others = (list(getattr(sample, "columns", ())) for sample in (x, y))
    if names != others and set(names) == set(others):
        y = cast(Any, y)[names]
    first, second = as_matrix(x, "x"), as_matrix(y, "y")
    if first.shape[1] != second.shape[1]:
        raise BadInput(f"x has {first.shape[1]} columns and y has {second.shape[1]}")
    return torch.cat([first, second.to(first)]), len(first)


def check_count(name: str, value: int, least: int = 1) -> None:
    """Raise `BadInput` unless the option called `name` is a whole number that is at least `least`."""
    if not isinstance(value, int | np.integer) or value < least:
        raise BadInput(f"{name} must be a whole number, {least} or more, not {value!r}")
