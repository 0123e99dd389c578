"""What every two-sample test shares: checked input, and the permutation p-value."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from latentwatch.errors import BadInput

Sample = ArrayLike | Tensor
Seed = int | np.random.Generator | None

CHUNK_CELLS = 1 << 22


def as_matrix(sample: Sample, name: str) -> Tensor:
    """A finite float64 matrix; a vector is one column."""
    try:
        matrix = sample.detach() if isinstance(sample, Tensor) else torch.from_numpy(np.array(sample, float))
    except (TypeError, ValueError) as error:
        raise BadInput(f"{name} is not an array of numbers: {error}") from None
    if matrix.ndim == 0 or matrix.numel() == 0:
        raise BadInput(f"{name} is empty")
    matrix = matrix.double().reshape(len(matrix), -1)
    if not matrix.isfinite().all():
        row, column = (~matrix.isfinite()).nonzero()[0].tolist()
        raise BadInput(f"{name} holds a value that is not finite, in row {row}, column {column}")
    return matrix


def pool(x: Sample, y: Sample) -> tuple[Tensor, int]:
    """The rows of x, then those of y, and how many belong to x."""
    first, second = as_matrix(x, "x"), as_matrix(y, "y")
    if first.shape[1] != second.shape[1]:
        raise BadInput(f"x has {first.shape[1]} columns and y has {second.shape[1]}")
    return torch.cat([first, second.to(first.device)]), len(first)


def permutation_pvalue(
    statistic: Callable[[Tensor], Tensor],
    observed: Tensor,
    pooled: Tensor,
    permutations: int,
    rng: np.random.Generator,
) -> float | None:
    """(1 + #{permuted >= observed}) / (permutations + 1), or None for no permutations.

    `statistic` maps orders of the pooled rows, (count, rows), to integers, so rounding cannot break a tie.
    """
    if permutations < 0:
        raise BadInput(f"permutations must be 0 or more, not {permutations}")
    if permutations == 0:
        return None
    rows, as_large = len(pooled), 0
    step = max(1, CHUNK_CELLS // 16 // rows)
    for done in range(0, permutations, step):
        orders = np.stack([rng.permutation(rows) for _ in range(min(step, permutations - done))])
        as_large += int((statistic(torch.from_numpy(orders).to(pooled.device)) >= observed).sum())
    return (1 + as_large) / (permutations + 1)
